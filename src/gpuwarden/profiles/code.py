"""Learns GPU modules, each in the form that is likeliest to hold on the next run."""

import re
from collections import defaultdict
from enum import StrEnum

from gpuwarden.model.events.device import ModuleLoaded
from gpuwarden.profiles import subjects
from gpuwarden.profiles.kernels import family, plain_name
from gpuwarden.profiles.patterns import Patterns, literal
from gpuwarden.profiles.profile import SHA256, Modules

# Files there are made at run time, often under a new name each time.
_TRANSIENT = re.compile(r"^/(tmp|var/tmp|dev|run|proc|memfd:.*)(/|$)|/\.(cache|nv|triton|cupy)/")
# TorchInductor, nvFuser, PyTorch's older fusers, CuPy and Numba.
_GENERATED = re.compile(r"triton_|nvfuser_|CudaCodeGen::|fused_|cupy_|cudapy::")


class Code(StrEnum):
    AUTO = "auto"
    HASHES = "hashes"
    NAMES = "names"


class CodeLearner:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._files: set[str] = set()
        self._kernels: dict[str, frozenset[str]] = {}  # by hash: their families
        self.remarks: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._files) + len(self._kernels)

    def observe(self, event: ModuleLoaded) -> bool:
        """False if nothing identifies the module."""
        file = subjects.file_of(event)
        # A file that holds only the module is better known by its hash.
        is_embedded = file and not event.path and not _TRANSIENT.search(file)
        if file and is_embedded and self._code != Code.HASHES:
            self._files.add(literal(file))
        elif event.sha256 is None or not SHA256.fullmatch(event.sha256):
            return False
        elif event.sha256 not in self._kernels:
            names = event.kernels or []
            # A JIT makes PTX or a cubin. A fatbin was built ahead of time.
            may_be_jit = event.format != "fatbin" or self._code == Code.NAMES
            known = subjects.every_kernel(event) if may_be_jit else []
            self._kernels[event.sha256] = frozenset(map(family, known))
            shown = ", ".join(plain_name(name)[:40] for name in names[:2])
            more = f" and {len(names) - 2} more" if len(names) > 2 else ""
            self.remarks[event.sha256] = shown + more or (file or "")[-80:]
        return True

    def modules(self) -> Modules:
        variants: dict[frozenset[str], list[str]] = defaultdict(list)
        for digest, families in self._kernels.items():
            variants[families].append(digest)
        jit: set[str] = set()
        pinned: set[str] = set()
        for families, digests in variants.items():
            is_generated = len(digests) > 1 or all(map(_GENERATED.match, families))
            by_name = self._code == Code.NAMES or (self._code == Code.AUTO and is_generated)
            if families and by_name:
                jit |= families
            else:
                pinned.update(digests)
        return Modules(Patterns(self._files), Patterns(jit), frozenset(pinned))
