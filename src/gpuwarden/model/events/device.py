"""The code that reaches the GPU, and what a process has it do."""

from typing import Literal

from msgspec import Struct

from gpuwarden.model.events.base import Event
from gpuwarden.model.records import ContextOperation, Provenance

Direction = Literal["to_device", "to_host", "on_device", "fill", "unknown"]


class Suspect(Struct, kw_only=True, forbid_unknown_fields=True, gc=False):
    signal: str = ""
    kernel: str = ""
    demangled: str | None = None


class ModuleLoaded(Event, kw_only=True, tag="gpu.module_load"):
    """A process handed GPU code to libcuda."""

    function: str = ""
    library: str = ""
    sha256: str | None = None
    reason: str | None = None
    read_after_call: bool = False
    format: str | None = None
    size: int | None = None
    path: str | None = None
    kernels: list[str] | None = None
    kernel_count: int | None = None
    targets: list[str] = []
    provenance: Provenance = "unknown"
    source: str | None = None
    analysed: bool = False
    parse_error: str | None = None
    signals: list[str] = []
    suspects: list[Suspect] = []


class ContextCalled(Event, kw_only=True, tag="gpu.libcuda_context"):
    """A process asked libcuda to make or end a context, which may have failed."""

    function: str = ""
    library: str = ""
    operation: ContextOperation = "create"


class CodeUnseen(Event, kw_only=True, tag="gpu.code_unseen"):
    """A process has a GPU context, and no module load of its own was seen."""

    libcuda: bool | None = None


class KernelLaunched(Event, kw_only=True, tag="gpu.kernel_launch"):
    """The launches of one kernel, or of graphs, in the last few seconds."""

    kernel: str | None = None
    graph: bool = False


class MemoryCopied(Event, kw_only=True, tag="gpu.memory_copy"):
    """The copies in one direction in the last few seconds."""

    direction: Direction = "unknown"
    bytes: int = 0


class MemoryScanned(Event, kw_only=True, tag="gpu.memory_scan"):
    """A process reads GPU memory that it has not filled."""

    pattern: Literal["bulk_read", "sweeps"] = "bulk_read"
    allocated_bytes: int = 0
    read_bytes: int = 0
    written_bytes: int = 0
    launches: int = 0
    sweeps: int = 0


TYPES = (ModuleLoaded, ContextCalled, CodeUnseen, KernelLaunched, MemoryCopied, MemoryScanned)
