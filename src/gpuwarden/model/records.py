"""What every source produces: observations, with nothing interpreted yet.

Captures store these by tag and position. Never reorder, retype or remove a field; add new ones at
the end, with a default. Times are nanoseconds since the Unix epoch.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Time = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Count = Annotated[int, Meta(ge=0)]
Provenance = Literal["file", "anonymous", "unknown"]
ContextOperation = Literal["create", "retain", "destroy"]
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
Layer = Literal["hooks", "driver", "device"]
Unseen = Literal["before_watch", "not_recorded", "unknown_runtime"]

EnforcementMode = Literal["off", "lsm", "fmod_ret", "kill"]

CREATING_VERBS = ("create", "run", "restore", "configure")  # the last is nvidia-container-cli's
LOADER_VARIABLES = ("LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH", "GCONV_PATH")
UNKNOWN_ERROR = -4095  # the result of a call that failed, where the source has no errno


class _Record(Struct, array_like=True, gc=False):
    pass


class Verdict(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    """What the kernel did about an operation. If it was `denied`, it did not happen."""

    action: Literal["denied", "killed"] = "denied"
    rule: str = ""
    unreadable: bool = False  # the rule might have matched, and the call could not be read


class SourceInfo(_Record, tag="source"):
    """The first record of every stream."""

    kind: Literal["sensor", "strace", "ioctl_log", "kernel_log"]
    payloads: Payloads
    node: str | None = None
    scope: str | None = None
    stand_ins: dict[str, str] = {}
    positional_ids: bool = True  # see policy/positional_ids.py


class DriverVersion(_Record, tag="driver_version"):
    version: str


class Attachment(_Record, tag="attachment"):
    """How deep a layer's programs are attached, from here on."""

    layer: Literal["hooks", "driver", "xids", "uvm"]
    depth: str


class Enforcing(_Record, tag="enforcing"):
    """How rules are enforced from here on, as a probe has shown."""

    mode: EnforcementMode


class Killed(_Record, tag="killed"):
    """gpuwarden killed this process, for the record that comes next."""

    pid: int


class ToolkitInfo(_Record, tag="toolkit"):
    """The paths that the toolkit's configuration gives, and its programs that were found."""

    programs: list[str]
    logs: list[str]


class Gap(_Record, tag="gap"):
    """Something that the source cannot see, in a sentence for the user."""

    note: str


class Loss(_Record, tag="loss"):
    cause: str
    count: Count
    layer: Layer | None = None  # None if the records may have been of any
    time: Time | None = None  # when the sensor noticed; logs have none
    calls: Count = 0  # how many of them were ioctls


class Flood(_Record, tag="flood"):
    """Records of the process's container are being left out. Comes each second while they are."""

    time: Time
    pid: int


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
    verdict: Verdict | None = None


class HookMap(_Record, tag="hook_map"):
    time: Time
    pid: int
    hook_pid: int
    file: FileObject
    verdict: Verdict | None = None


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
    verdict: Verdict | None = None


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
    verdict: Verdict | None = None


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
    verdict: Verdict | None = None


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
    fold: tuple[int, int] | None = None  # the table and slot in which its repeats are counted
    verdict: Verdict | None = None


class Repeats(_Record, tag="repeats"):
    """Calls that were the same, byte for byte, as an Ioctl whose `fold` names this table."""

    time: Time  # of the latest
    pid: int
    table: int
    counts: dict[int, Annotated[int, Meta(ge=1)]]  # by slot, since the table's last record
    is_last: bool


class Suspicion(Struct, array_like=True, frozen=True):
    signal: str
    kernel: str
    demangled: str | None = None


class GpuCode(Struct, array_like=True, frozen=True):
    """What the parser found in one image.

    With a `reason`, the other fields hold what could be read in spite of it. `kernels` and
    `signals` are cut to size; `kernel_count` is not. `analysed` says that every instruction was
    classified, without which an empty `signals` means little.
    """

    sha256: str
    targets: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    kernel_count: int = 0
    signals: tuple[Suspicion, ...] = ()
    analysed: bool = False
    reason: str | None = None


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
    provenance: Provenance = "unknown"
    source: str | None = None  # the file that the image lay in
    code: GpuCode | None = None
    awaits_code: bool = False  # an ImageParsed with this hash follows


class ImageParsed(_Record, tag="image_parsed"):
    code: GpuCode


class ContextCall(_Record, tag="context_call"):
    time: Time
    pid: int
    function: str
    library: str
    operation: ContextOperation


class KernelLaunches(_Record, tag="kernel_launches"):
    """Those of one kernel since its last record. `time` is when they were collected."""

    time: Time
    pid: int
    kernel: str | None
    count: Count
    graph: bool = False


class Tally(Struct, array_like=True, frozen=True):
    calls: Count = 0
    bytes: Count = 0


class Traffic(Struct, array_like=True, frozen=True):
    """A process's calls to libcuda, whether or not they succeeded."""

    allocated: Tally = Tally()
    to_device: Tally = Tally()
    to_host: Tally = Tally()
    on_device: Tally = Tally()
    fill: Tally = Tally()
    unknown: Tally = Tally()  # copies whose direction the function does not tell
    shared: Tally = Tally()  # memory that can be written with no call: managed, or exported
    launched: Tally = Tally()
    swept: Tally = Tally()  # allocated, read and freed, with nothing written or run in between


class MemoryTraffic(_Record, tag="memory_traffic"):
    """Running totals, now and at the process's last such record."""

    time: Time
    pid: int
    before: Traffic
    now: Traffic


class Xid(_Record, tag="xid"):
    time: Time | None
    pid: int | None
    source: Literal["kernel_log", "tracepoint", "nvml"]
    xid: int
    pci: str | None
    text: str = ""
    name: str | None = None  # the process chose it
    uuid: str | None = None
    gpu_instance: int | None = None
    compute_instance: int | None = None
    clock: int | None = None  # nanoseconds from any origin: a log may give uptime and no date
    host: str | None = None


class UvmActivity(_Record, tag="uvm_activity"):
    """The sums of one address space's events, for the `duration` nanoseconds up to `time`."""

    time: Time
    pid: int
    duration: Time = 0
    uuid: str | None = None  # if they all concern one GPU
    cpu_faults: int = 0
    gpu_faults: int = 0
    migrations: int = 0
    evictions: int = 0
    bytes_to_gpu: int = 0
    bytes_to_cpu: int = 0
    bytes_between_gpus: int = 0
    thrashing: int = 0
    throttles: int = 0
    dropped: int = 0


class UvmFatalFault(_Record, tag="uvm_fatal_fault"):
    """The kinds are numbered as in NVIDIA's uvm_types.h."""

    time: Time
    pid: int
    address: int
    access: int
    fault_type: int
    reason: int
    on_gpu: bool
    uuid: str | None = None
    repeat: bool = False  # it came right after another
    count: Annotated[int, Meta(ge=1)] = 1


class Clock(_Record, tag="clock"):
    """The time at which something fell due on a quiet node, so that a replay agrees."""

    time: Time


class Recap(_Record, tag="recap"):
    """The next `count` records preceded this capture. They set the scene, and are not reported."""

    count: Count


class End(_Record, tag="end"):
    """Closes a capture, so that one cut between two records is known to be cut."""


HookRecord = (
    HookExec | HookMap | HookOpen | HookChange | HookMount | HookSocket | HookPtrace | HookSurvivor
)
DeviceRecord = ModuleLoad | ImageParsed | ContextCall | KernelLaunches | MemoryTraffic
FaultRecord = Xid | UvmActivity | UvmFatalFault
Record = (
    SourceInfo
    | Attachment
    | Enforcing
    | Killed
    | ToolkitInfo
    | DriverVersion
    | Gap
    | Clock
    | Loss
    | Flood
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
    | DeviceRecord
    | Repeats
    | FaultRecord
    | Recap
    | End
)
