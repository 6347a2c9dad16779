"""What hooks do, and what is done to the toolkit that supplies them."""

from typing import Literal

from msgspec import Struct

from gpuwarden.model.events.base import Event
from gpuwarden.model.records import (
    Change,
    FileType,
    MountChange,
    Origin,
    Stage,
    ToolkitPart,
    Tracing,
    Unseen,
)

Access = Literal["read", "write", "read_write", "path"]


class Hook(Struct, frozen=True, gc=False):
    """The program that the runtime started. Its descendants act in its name."""

    path: str | None = None
    stage: Stage | None = None
    pid: int | None = None
    vendor: Literal["nvidia", "other"] = "other"


class Source(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    """What was mounted, renamed, linked or copied."""

    path: str = ""
    name: str = ""
    origin: Origin = "unknown"
    container_path: str | None = None
    file_type: FileType | None = None
    filesystem: str | None = None
    inferred: bool = False


class HookEvent(Event, kw_only=True):
    hook: Hook = Hook()
    variables: dict[str, str] = {}


class HookFileEvent(HookEvent, kw_only=True):
    path: str = ""
    name: str = ""
    origin: Origin = "unknown"
    container_path: str | None = None
    file_type: FileType | None = None
    filesystem: str | None = None
    inode: int | None = None
    inferred: bool = False
    source: Source | None = None


class HookStarted(HookFileEvent, kw_only=True, tag="hook.start"):
    """The runtime started a hook."""

    arguments: list[str] = []
    inherited: list[str] = []


class HookExecuted(HookFileEvent, kw_only=True, tag="hook.exec"):
    """A hook or a descendant ran a program."""

    arguments: list[str] = []
    script: bool = False
    sealed: bool = False
    toolkit: bool = False


class HookLoadedLibrary(HookFileEvent, kw_only=True, tag="hook.library_load"):
    """A hook mapped a file executable, or made a mapping so."""


class HookOpenedFile(HookFileEvent, kw_only=True, tag="hook.file_open"):
    """A hook opened a file."""

    requested: str | None = None
    access: Access = "read"


class HookWrote(HookFileEvent, kw_only=True, tag="hook.write"):
    """A hook changed a file, or opened one for writing."""

    operation: Change = "write"
    requested: str | None = None
    link: str | None = None
    log: bool = False


class HookMounted(HookFileEvent, kw_only=True, tag="hook.mount"):
    """A hook mounted, moved or unmounted something."""

    operation: MountChange = "bind"
    requested: str | None = None
    link: str | None = None
    host_namespace: bool = False


class HookOpenedSocket(HookEvent, kw_only=True, tag="hook.socket"):
    """A hook opened a socket."""

    family: str = ""
    socket_type: str = ""
    name_service: bool = False


class HookTraced(HookEvent, kw_only=True, tag="hook.ptrace"):
    """A hook traced a process, or reached into its memory."""

    operation: Tracing = "ptrace"
    request: int | None = None
    target: int = 0


class HookOutlived(HookEvent, kw_only=True, tag="hook.survivor"):
    """One of a hook's processes outlived it."""


class StartUnseen(Event, kw_only=True, tag="hook.unseen"):
    """A container whose start was missed opened the driver."""

    cause: Unseen = "unknown_runtime"


class ToolkitChanged(Event, kw_only=True, tag="toolkit.change"):
    """A process changed one of the toolkit's files."""

    path: str = ""
    part: ToolkitPart = "program"
    operation: Change = "write"
    inferred: bool = False


TYPES = (
    *(HookStarted, HookExecuted, HookLoadedLibrary, HookOpenedFile, HookWrote, HookMounted),
    *(HookOpenedSocket, HookTraced, HookOutlived, StartUnseen, ToolkitChanged),
)
