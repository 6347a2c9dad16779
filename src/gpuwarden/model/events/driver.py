"""Calls to the driver, and what they do to its objects."""

from typing import Any, Literal

from msgspec import field

from gpuwarden.model.events.base import Event

Privilege = Literal["user", "admin", "kernel", "internal"]
Payload = Literal["whole", "partial", "exit_only", "unknown_layout", "unreadable", "not_recorded"]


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


TYPES = (DriverOpened, DriverIoctl, ContextCreated, ContextDestroyed)
