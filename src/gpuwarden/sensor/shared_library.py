"""Opens the system's libbpf, which gets its security updates, or else a release wheel's copy."""

import ctypes
import platform
from pathlib import Path

from gpuwarden.model.errors import UserError

BUNDLED = Path(__file__).with_name("bundled") / platform.machine()


def open_library(name: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(name, use_errno=True)
    except OSError:
        if not (BUNDLED / name).exists():
            raise
    try:
        return ctypes.CDLL(str(BUNDLED / name), use_errno=True)
    except OSError as error:
        raise UserError(
            f"The bundled libbpf cannot be loaded ({error}); it needs glibc 2.28, zlib and libelf "
            "(Debian, Ubuntu: apt install libelf1)."
        ) from error
