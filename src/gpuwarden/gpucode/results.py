"""What the parser finds. These cross from the worker to its caller."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct


class Signal(StrEnum):
    UNWRITTEN_SHARED_READ = "unwritten-shared-read"
    UNWRITTEN_LOCAL_READ = "unwritten-local-read"
    HASH_ROUNDS = "hash-rounds"


class Op(StrEnum):
    """The classes of an instruction mix, the same for machine code and PTX."""

    FLOAT = "float"
    TENSOR = "tensor"
    INTEGER = "integer"
    LOGIC = "logic"
    SHIFT = "shift"
    ROTATE = "rotate"
    GLOBAL_LOAD = "global_load"
    GLOBAL_STORE = "global_store"
    SHARED_LOAD = "shared_load"
    SHARED_STORE = "shared_store"
    LOCAL_LOAD = "local_load"
    LOCAL_STORE = "local_store"
    GENERIC_LOAD = "generic_load"
    GENERIC_STORE = "generic_store"
    OTHER = "other"


class Kernel(Struct, kw_only=True):
    name: str
    demangled: str | None = None
    analysed: bool
    signals: list[Signal]
    registers: int | None
    shared_bytes: int
    local_bytes: int
    parameters: list[int]
    instructions: dict[Op, int]


class Image(Struct, kw_only=True):
    kind: Literal["cubin", "ptx", "ir"]
    arch: str
    sha256: str
    size: int
    member: str | None = None
    offset: int = 0
    fatbin_sha256: str | None = None
    compression: Literal["lz4", "zstd"] | None = None
    kernels: list[Kernel]


class Problem(Struct):
    """Something that could not be read. `reason` is a clause that can end a sentence."""

    reason: str
    member: str | None = None
    offset: int = 0


def target_order(arch: str) -> tuple[int, str]:
    """Puts sm_90 before sm_90a, and both before sm_100."""
    return len(arch.rstrip("af")), arch
