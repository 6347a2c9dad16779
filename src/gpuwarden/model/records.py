"""What every source produces: observations, with nothing interpreted yet.

Captures store these by tag and position. Never reorder, retype or remove a field; add new ones at
the end, with a default. Times are nanoseconds since the Unix epoch.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Time = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Role = Literal["host", "runtime", "hook", "workload"]
Origin = Literal["host", "container", "anonymous", "unknown"]
Stage = Literal[
    "prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop"
]
# How much of each ioctl a source holds: nothing, its argument, or also the block that points to.
Payloads = Literal["none", "envelopes", "full"]

FileType = Literal["file", "directory", "link", "char_device", "block_device", "fifo", "socket"]
# "write" is an open for writing, and "create" an open that made the file.
Change = Literal[
    "write",
    "create",
    "truncate",
    "mkdir",
    "mknod",
    "symlink",
    "link",
    "rename",
    "remove",
    "chmod",
    "chown",
]
MountChange = Literal["mount", "bind", "move", "unmount"]
Tracing = Literal["ptrace", "read_memory", "write_memory"]
ToolkitPart = Literal["program", "config", "cdi_spec", "hooks_d"]
Unseen = Literal["before_watch", "not_recorded", "unknown_runtime"]

CREATING_VERBS = ("create", "run", "restore", "configure")  # the last is nvidia-container-cli's
LOADER_VARIABLES = ("LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH", "GCONV_PATH")
UNKNOWN_ERROR = -4095  # the result of a call that failed, where the source has no errno


class _Record(Struct, array_like=True, gc=False):
    pass


class SourceInfo(_Record, tag="source"):
    """The first record of every stream."""

    kind: Literal["sensor", "strace", "ioctl_log"]
    payloads: Payloads
    node: str | None = None
    scope: str | None = None
    stand_ins: dict[str, str] = {}


class DriverVersion(_Record, tag="driver_version"):
    version: str


class Attachment(_Record, tag="attachment"):
    """How deep a layer's programs are attached, from here on."""

    layer: Literal["hooks", "driver"]
    depth: Literal["tracepoints", "security_hooks", "kprobes"]


class ToolkitInfo(_Record, tag="toolkit"):
    """The paths that the toolkit's configuration gives, and its programs that were found."""

    programs: list[str]
    logs: list[str]


class Gap(_Record, tag="gap"):
    """Something that the source cannot see, in a sentence for the user."""

    note: str


class Loss(_Record, tag="loss"):
    cause: str
    count: Annotated[int, Meta(ge=0)]


class ProcessInfo(_Record, tag="process"):
    """Precedes a process's first record, and comes again after an exec or a change of cgroup."""

    pid: int
    comm: str
    exe: str | None = None
    ppid: int | None = None
    uid: int | None = None
    cgroup: str | None = None
    role: Role = "host"
    start_id: int = 0  # the RuntimeStart that it descends from
    admin: bool | None = None


class ProcessExit(_Record, tag="exit"):
    time: Time | None
    pid: int


class DeclaredHook(Struct, array_like=True, frozen=True):
    stage: Stage
    path: str


class RuntimeStart(_Record, tag="runtime"):
    """One invocation of a container runtime, with what its bundle says."""

    start_id: int
    verb: str
    container_id: str
    bundle: str | None = None
    image: str | None = None
    pod: str | None = None
    namespace: str | None = None
    hooks: list[DeclaredHook] = []
    rootfs: str | None = None
    pod_uid: str | None = None
    variables: list[str] = []  # the container's own loader variables, as NAME=VALUE


class ContainerFound(_Record, tag="container"):
    """Precedes the first process of a container whose start was not seen."""

    container_id: str
    cause: Unseen
    bundle: str | None = None
    image: str | None = None
    pod: str | None = None
    namespace: str | None = None
    rootfs: str | None = None
    pod_uid: str | None = None


class Rootfs(_Record, tag="rootfs"):
    start_id: int
    path: str


class FileObject(Struct, array_like=True, frozen=True):
    """A file as the kernel resolved it, whatever name was asked for."""

    path: str
    origin: Origin
    container_path: str | None = None
    inferred: bool = False  # resolved from a name afterwards, and not by the kernel
    type: FileType | None = None
    filesystem: str | None = None
    device: int | None = None
    inode: int | None = None
    size: int | None = None
    sealed: bool = False


class HookExec(_Record, tag="hook_exec"):
    time: Time
    pid: int
    hook_pid: int
    file: FileObject
    requested: str
    arguments: list[str]
    variables: dict[str, str]
    first: bool  # this exec made the process a hook
    script: bool  # `file` is the interpreter of `requested`
    stage: Stage | None  # None for the stages that run in the runtime's own namespaces


class HookMap(_Record, tag="hook_map"):
    time: Time
    pid: int
    hook_pid: int
    file: FileObject


class HookOpen(_Record, tag="hook_open"):
    time: Time
    pid: int
    hook_pid: int
    file: FileObject
    requested: str | None
    flags: int


class HookChange(_Record, tag="hook_change"):
    time: Time
    pid: int
    hook_pid: int
    file: FileObject
    operation: Change
    requested: str | None = None
    source: FileObject | None = None  # of a rename or a link
    link: str | None = None  # the container's link that led out of it


class HookMount(_Record, tag="hook_mount"):
    time: Time
    pid: int
    hook_pid: int
    file: FileObject
    operation: MountChange
    requested: str | None = None
    source: FileObject | None = None
    link: str | None = None
    host_namespace: bool = False


class HookSocket(_Record, tag="hook_socket"):
    time: Time
    pid: int
    hook_pid: int
    family: int
    socket_type: int


class HookPtrace(_Record, tag="hook_ptrace"):
    time: Time
    pid: int
    hook_pid: int
    operation: Tracing
    request: int | None
    target: int


class HookSurvivor(_Record, tag="hook_survivor"):
    """A hook's descendant that still ran a while after the hook's exit."""

    time: Time
    pid: int
    hook_pid: int


class ToolkitChange(_Record, tag="toolkit_change"):
    time: Time
    pid: int
    path: str
    part: ToolkitPart
    operation: Change
    inferred: bool


class DriverOpen(_Record, tag="driver_open"):
    time: Time | None
    pid: int | None
    device: str
    file: int | None = None


class DriverClose(_Record, tag="driver_close"):
    """The last reference to an open file went, which frees the clients made through it."""

    time: Time | None
    pid: int | None
    file: int


class Ioctl(_Record, tag="ioctl"):
    """`before` and `after` are the argument at entry and exit; None where it was not read.

    The block is what an allocation or control points to, or the end of an overlong argument.
    """

    time: Time | None
    pid: int | None
    device: str
    request: int
    number: int  # the escape or UVM command, after unwrapping
    size: int
    result: int | None  # 0 or -errno; None if the call was not seen to return
    before: bytes | None = None
    after: bytes | None = None
    block_before: bytes | None = None
    block_after: bytes | None = None
    wrapped: bool = False
    file: int | None = None  # the same for every descriptor of one open file, in any process
    named_file: int | None = None  # that of the descriptor in an export, import or REGISTER_FD
    libcuda: bool | None = None  # whether the process has mapped one
    kernel_copy: bool = False  # an input is the driver's own copy, not the caller's
    copies_differ: bool = False  # and the caller's memory had shown something else


class ModuleLoad(_Record, tag="module_load"):
    time: Time
    pid: int
    function: str
    library: str
    sha256: str | None
    size: int | None = None
    format: str | None = None
    path: str | None = None
    reason: str | None = None
    read_after_call: bool = False


class End(_Record, tag="end"):
    """Closes a capture, so that one cut between two records is known to be cut."""


HookRecord = (
    HookExec | HookMap | HookOpen | HookChange | HookMount | HookSocket | HookPtrace | HookSurvivor
)
Record = (
    SourceInfo
    | Attachment
    | ToolkitInfo
    | DriverVersion
    | Gap
    | Loss
    | ProcessInfo
    | ProcessExit
    | RuntimeStart
    | Rootfs
    | ContainerFound
    | HookRecord
    | ToolkitChange
    | DriverOpen
    | DriverClose
    | Ioctl
    | ModuleLoad
    | End
)
