"""What goes wrong on the GPU, and how managed memory behaves."""

from typing import Literal

from gpuwarden.model.events.base import Event

XidCategory = Literal["application", "memory", "firmware", "availability", "notice", "unknown"]


class XidReported(Event, kw_only=True, tag="gpu.xid"):
    """The driver reported an error or a notice, by its Xid number."""

    xid: int = 0
    meaning: str | None = None
    category: XidCategory = "unknown"
    text: str = ""
    source: Literal["kernel_log", "tracepoint", "nvml"] = "kernel_log"
    pci: str | None = None
    host: str | None = None  # as a syslog names it
    address: str | None = None
    fault_type: str | None = None
    access: str | None = None
    caused_by: int | None = None
    repeat: bool = False  # of a trouble that an earlier event has told of


class UvmReported(Event, kw_only=True, tag="gpu.uvm"):
    """Either the sums of a period, or one fatal fault."""

    report: Literal["activity", "fatal_fault"] = "activity"
    seconds: float | None = None
    cpu_faults: int | None = None
    gpu_faults: int | None = None
    migrations: int | None = None
    evictions: int | None = None
    bytes_to_gpu: int | None = None
    bytes_to_cpu: int | None = None
    bytes_between_gpus: int | None = None
    thrashing: int | None = None
    throttles: int | None = None
    dropped: int | None = None
    processor: Literal["cpu", "gpu"] | None = None
    address: str | None = None
    fault_type: str | None = None
    access: str | None = None
    reason: str | None = None
    repeat: bool = False  # it came with an earlier fault, as from the threads of one kernel


class FaultBurst(Event, kw_only=True, tag="gpu.fault_burst"):
    """Faults came at many different addresses in a short time."""

    source: Literal["xid", "uvm"] = "xid"
    pci: str | None = None
    host: str | None = None
    faults: int = 0
    processes: int = 0
    addresses: list[str] = []
    window_seconds: int = 0


TYPES = (XidReported, UvmReported, FaultBurst)
