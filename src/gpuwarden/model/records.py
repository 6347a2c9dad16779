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


class Rootfs(_Record, tag="rootfs"):
    start_id: int
    path: str


class FileObject(Struct, array_like=True, frozen=True):
    """A file as the kernel resolved it, whatever name was asked for."""

    path: str
    origin: Origin
    container_path: str | None = None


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


Record = (
    SourceInfo
    | DriverVersion
    | Gap
    | Loss
    | ProcessInfo
    | ProcessExit
    | RuntimeStart
    | Rootfs
    | HookExec
    | HookMap
    | HookOpen
    | DriverOpen
    | DriverClose
    | Ioctl
    | ModuleLoad
    | End
)
