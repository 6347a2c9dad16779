"""C++ names for people, by the system's libstdc++. Only for the worker: a name can be a bomb."""

import ctypes

from gpuwarden.gpucode.limits import NAME_BYTES
from gpuwarden.model.text import as_text


class Demangler:
    def __init__(self) -> None:
        self._free = ctypes.CDLL(None).free
        self._free.argtypes = [ctypes.c_void_p]
        try:
            self._demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        except OSError:
            self._available = False
        else:
            self._available = True
            self._demangle.restype = ctypes.c_void_p

    def demangle(self, name: str) -> str | None:
        # Without the prefix it would read a kernel named f as the type float.
        if not self._available or not name.startswith("_Z") or "\0" in name:
            return None
        address = self._demangle(name.encode(), None, None, None)
        if not address:
            return None
        try:
            text = ctypes.string_at(address)
        finally:
            self._free(address)
        return as_text(text) if len(text) <= NAME_BYTES else None
