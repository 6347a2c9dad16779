"""What hooks do."""

from typing import Literal

from msgspec import Struct

from gpuwarden.model.events.base import Event
from gpuwarden.model.records import Origin, Stage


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


TYPES = (HookStarted, HookExecuted, HookLoadedLibrary, HookOpenedFile)
