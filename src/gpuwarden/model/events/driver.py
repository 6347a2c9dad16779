"""Calls to the driver, and what they do to its objects."""

from typing import Any, Literal

from msgspec import Struct, field

from gpuwarden.model.events.base import Event
from gpuwarden.model.identity import Container, Process

Privilege = Literal["user", "admin", "kernel", "internal"]
Payload = Literal["whole", "partial", "exit_only", "unknown_layout", "unreadable", "not_recorded"]
Anomaly = Literal[
    "odd_magic",
    "odd_direction",
    "wrong_size",
    "wrong_block_size",
    "unreadable_block",
    "serialised",
    "input_changed",
    "copies_differ",
    "handle_in_use",
    "never_returned",
]
# From the nearest to the farthest.
Relation = Literal[
    "same_process",
    "same_container",
    "same_pod",
    "both_on_host",
    "unknown",
    "foreign_before_loss",
    "foreign",
]
Access = Literal[
    "call", "debug", "profile", "registers", "channels", "map", "duplicate", "import", "grant"
]
Route = Literal["gsp_legacy", "binary_api"]
Audience = Literal["everyone", "user", "client", "process", "partition", "gpu", "fabric_manager"]
Right = Literal["duplicate", "nice", "debug", "perfmon"]
Location = Literal["video", "system", "pinned"]
Cause = Literal["freed", "closed", "process_exit", "forgotten"]
Pattern = Literal["handle_guessing", "fuzzing"]


class Party(Struct, kw_only=True, forbid_unknown_fields=True, gc=False):
    """Whoever created something that a call reaches, and what they are to the caller."""

    relation: Relation = "unknown"
    access: Access = "call"
    process: Process | None = None
    container: Container | None = None
    client: int | None = None
    handle: int | None = None
    repeat: bool = False  # the caller has done this to them before, with the same outcome


class Grant(Struct, kw_only=True, forbid_unknown_fields=True, gc=False):
    audience: Audience = "process"
    rights: list[Right] = []


class DriverOpened(Event, kw_only=True, tag="driver.open"):
    """A process opened one of the driver's devices."""

    device: str = ""


class DriverIoctl(Event, kw_only=True, tag="driver.ioctl"):
    """A call to the driver, with its answer."""

    device: str = ""
    request: int = 0
    number: int = 0
    name: str | None = None
    class_: str | None = field(name="class", default=None)
    class_id: int | None = None
    control: str | None = None
    control_id: int | None = None
    privilege: Privilege | None = None
    status: str | None = None
    status_id: int | None = None
    error: str | None = None
    outcome: Literal["succeeded", "failed", "unknown"] = "unknown"
    wrapped: bool = False
    payload: Payload = "not_recorded"
    params: dict[str, Any] | None = None
    results: dict[str, Any] | None = None
    interface: str | None = None
    route: Route | None = None
    anomalies: list[Anomaly] = []
    changed_inputs: list[str] = []
    object_class: str | None = None
    owner: Party | None = None
    target: Party | None = None
    grant: Grant | None = None


class DriverBurst(Event, kw_only=True, tag="driver.burst"):
    """Many different bad calls came in a short time."""

    pattern: Pattern = "fuzzing"
    distinct_calls: int = 0
    window_seconds: int = 0


class ContextEvent(Event, kw_only=True):
    client: int = 0
    handle: int = 0
    class_: str | None = field(name="class", default=None)


class ContextCreated(ContextEvent, kw_only=True, tag="gpu.context_create"):
    """The first compute object was made under a channel group or a lone channel."""

    libcuda: bool | None = None
    graphics: bool = False


class ContextDestroyed(ContextEvent, kw_only=True, tag="gpu.context_destroy"):
    """A context ended."""

    cause: Cause = "freed"


class MemoryEvent(Event, kw_only=True):
    client: int = 0
    handle: int | None = None
    class_: str | None = field(name="class", default=None)
    size: int | None = None


class MemoryAllocated(MemoryEvent, kw_only=True, tag="gpu.memory_alloc"):
    """The driver allocated memory. CUDA sub-allocates, so this is not each cudaMalloc."""

    location: Location | None = None
    reserved: int = 0


class MemoryShared(MemoryEvent, kw_only=True, tag="gpu.memory_share"):
    """An object was duplicated, exported, imported, or opened to others by a grant."""

    operation: Literal["duplicate", "export", "import", "grant"] = "duplicate"
    via: Literal["handle", "fd", "dma_buf", "fabric"] = "handle"
    peer: Party | None = None
    grant: Grant | None = None


TYPES = (
    DriverOpened,
    DriverIoctl,
    DriverBurst,
    ContextCreated,
    ContextDestroyed,
    MemoryAllocated,
    MemoryShared,
)
