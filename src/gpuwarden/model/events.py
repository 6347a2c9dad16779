"""What the layers report. These classes are also the schema of JSON output and of rules.

Fields have defaults so that a rule's examples need only name those that matter.
"""

from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from msgspec import Struct, field

from gpuwarden.model.identity import Container, Gpu, Process
from gpuwarden.model.records import Origin, Stage

Privilege = Literal["user", "admin", "kernel", "internal"]
Payload = Literal["whole", "partial", "exit_only", "unknown_layout", "unreadable", "not_recorded"]

_EPOCH = datetime.fromtimestamp(0, UTC)


def moment(time_ns: int | None) -> datetime | None:
    return None if time_ns is None else _EPOCH + timedelta(0, 0, time_ns // 1000)


class Event(Struct, kw_only=True, tag_field="kind", forbid_unknown_fields=True, gc=False):
    time: datetime | None = None
    process: Process = Process()
    container: Container | None = None
    gpu: Gpu | None = None
    count: int = 1

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class Hook(Struct, frozen=True, gc=False):
    """The program that the runtime started. Its descendants act in its name."""

    path: str | None = None
    stage: Stage | None = None
    pid: int | None = None


class HookEvent(Event, kw_only=True):
    hook: Hook = Hook()
    path: str = ""
    origin: Origin = "unknown"
    container_path: str | None = None
    variables: dict[str, str] = {}


class HookStarted(HookEvent, kw_only=True, tag="hook.start"):
    arguments: list[str] = []


class HookExecuted(HookEvent, kw_only=True, tag="hook.exec"):
    arguments: list[str] = []
    script: bool = False


class HookLoadedLibrary(HookEvent, kw_only=True, tag="hook.library_load"):
    pass


class HookOpenedFile(HookEvent, kw_only=True, tag="hook.file_open"):
    requested: str | None = None
    access: Literal["read", "write", "read_write", "path"] = "read"


class DriverOpened(Event, kw_only=True, tag="driver.open"):
    device: str = ""


class DriverIoctl(Event, kw_only=True, tag="driver.ioctl"):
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


class ContextEvent(Event, kw_only=True):
    client: int = 0
    handle: int = 0
    class_: str | None = field(name="class", default=None)


class ContextCreated(ContextEvent, kw_only=True, tag="gpu.context_create"):
    pass


class ContextDestroyed(ContextEvent, kw_only=True, tag="gpu.context_destroy"):
    cause: Literal["freed", "process_exit"] = "freed"


class ModuleLoaded(Event, kw_only=True, tag="gpu.module_load"):
    function: str = ""
    library: str = ""
    sha256: str | None = None
    reason: str | None = None
    read_after_call: bool = False
    format: str | None = None
    size: int | None = None
    path: str | None = None
    kernels: list[str] | None = None


EVENT_TYPES: dict[str, type[Event]] = {
    str(event_type.__struct_config__.tag): event_type
    for event_type in (
        HookStarted,
        HookExecuted,
        HookLoadedLibrary,
        HookOpenedFile,
        DriverOpened,
        DriverIoctl,
        ContextCreated,
        ContextDestroyed,
        ModuleLoaded,
    )
}
