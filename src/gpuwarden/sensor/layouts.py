"""Python's side of bpf/records.h. btf.py checks all of it against the compiled sensor."""

import struct
from enum import IntEnum

U32 = struct.Struct("I")
U64 = struct.Struct("Q")


class Layout:
    """Some of a C struct's fields, in order. `tail` names the array that follows them."""

    def __init__(self, name: str, fields: dict[str, str], tail: str | None = None) -> None:
        self.name = name
        self.tail = tail
        self.spans: dict[str, tuple[int, int]] = {}
        codes = ""
        for field, code in fields.items():
            codes += code
            size = struct.calcsize(code)
            self.spans[field] = (struct.calcsize(codes) - size, size)
        packer = struct.Struct(codes)
        self.size, self.pack, self.unpack = packer.size, packer.pack, packer.unpack_from


def _nested(prefix: str, fields: dict[str, str]) -> dict[str, str]:
    return {f"{prefix}.{name}": code for name, code in fields.items()}


_HEADER = {"time_ns": "Q", "pid": "I", "kind": "I", "lane": "4x", "place": "4x"}
_NODE = {"node": "I", "minor": "I"}
_LINEAGE = {
    "start_id": "Q",
    "hook_pid": "I",
    "role": "B",
    "stage": "B",
    "followed": "B",
    "unused": "B",
}

SETTINGS = Layout("settings", {"scope": "I", "own_pid": "I", "pid_namespace": "I"})
LINEAGE = Layout("lineage", _LINEAGE)
FILE_ID = Layout("file_id", {"inode": "Q", "device": "Q"})
DRIVER_NODE = Layout("driver_node", _NODE)
HEADER = Layout("header", _HEADER)
SHORT_NAME = Layout("short_name", {"text": "32s"})
OBJECT = Layout(
    "object",
    {"inode": "Q", "parent_inode": "Q", "size": "Q", "device": "I"}
    | {"mode": "H", "origin": "B", "flags": "B"},
)
TEXT = Layout(
    "text_record",
    _nested("header", _HEADER)
    | _nested("lineage", _LINEAGE)
    | {"number": "Q", "sent_ahead": "Q"}
    | {"related_pid": "I", "length": "H", "operation": "B", "flags": "B"}
    | {"objects": f"{5 * OBJECT.size}s"},
    tail="text",
)
OPEN = Layout(
    "open_record",
    _nested("header", _HEADER) | _nested("node", _NODE) | {"file": "Q", "verdict": "Q"},
)
IOCTL = Layout(
    "ioctl_record",
    _nested("header", _HEADER)
    | _nested("node", _NODE)
    | {"file": "Q", "named_file": "Q"}
    | {"request": "I", "number": "I", "size": "I", "result": "i"}
    | {"argument_length": "H", "block_length": "H", "flags": "I", "verdict": "Q", "fold": "Q"},
    tail="data",
)
FOLD_SLOTS = 64
REPEATS = Layout(
    "repeats_record", _nested("header", _HEADER) | {"table": "Q", "counts": f"{FOLD_SLOTS}I"}
)
LOAD = Layout(
    "load_record", _nested("header", _HEADER) | {"address": "Q", "probe": "I", "thread": "I"}
)
CHUNK = Layout("image_chunk", {"time_ns": "Q", "thread": "I", "offset": "I"}, tail="data")

LAYOUTS = (
    *(SETTINGS, LINEAGE, FILE_ID, DRIVER_NODE, HEADER, SHORT_NAME, OBJECT),
    *(TEXT, OPEN, IOCTL, REPEATS, LOAD, CHUNK),
)


class Kind(IntEnum):
    PROCESS = 1
    PROCESS_EXIT = 2
    RUNTIME = 3
    ROOTFS = 4
    HOOK_EXEC = 5
    HOOK_MAP = 6
    HOOK_OPEN = 7
    DRIVER_OPEN = 8
    IOCTL = 9
    LIBCUDA_MAP = 10
    LIBCUDA_FORK = 11
    MODULE_LOAD = 12
    CHANGE = 13
    HOOK_FORK = 14
    HOOK_SOCKET = 15
    HOOK_PTRACE = 16
    DRIVER_CLOSE = 17
    REPEATS = 18
    FLOOD = 19
    IMAGE_SOURCE = 20
    LIBCUDA_CALL = 21
    KERNEL_NAME = 22
    KERNEL_ALIAS = 23


class Scope(IntEnum):
    TREE = 0
    CGROUP = 1
    NODE = 2


class LossCause(IntEnum):
    RING_FULL = 0
    RING_FULL_CALLS = 1
    OVER_BUDGET = 2
    OVER_BUDGET_CALLS = 3
    NO_MEMORY = 4
    UNRESOLVED = 5
    COUNT = 6


class Topic(IntEnum):
    FIRMWARE_ADMIN = 60
    FORGED = 61
    BLOCKED = 62
    FIRST_LISTED = 64
    COUNT = 1024


class CallSpace(IntEnum):
    ESCAPE = 0
    UVM = 1
    CLASS = 2
    CONTROL = 3


class Role(IntEnum):
    NONE = 0
    LAUNCHER = 1
    RUNTIME = 2
    RUNTIME_CHILD = 3
    BOOTSTRAP = 4
    INIT = 5
    INIT_CHILD = 6
    HOOK = 7
    WORKLOAD = 8


class Launcher(IntEnum):
    NONE = 0
    RUNTIME = 1
    CLI = 2


class Operation(IntEnum):
    NONE = 0
    WRITE = 1
    CREATE = 2
    TRUNCATE = 3
    MKDIR = 4
    MKNOD = 5
    SYMLINK = 6
    LINK = 7
    RENAME = 8
    REMOVE = 9
    CHMOD = 10
    CHOWN = 11
    MOUNT = 12
    BIND = 13
    MOVE_MOUNT = 14
    MOVE = 15
    UNMOUNT = 16
    PIVOT_ROOT = 17
    CHROOT = 18
    SOCKET = 19
    PTRACE = 20
    READ_PROCESS = 21
    WRITE_PROCESS = 22


class Stage(IntEnum):
    RUNTIME = 0
    CREATE_CONTAINER = 1
    START_CONTAINER = 2


class Origin(IntEnum):
    UNKNOWN = 0
    HOST = 1
    CONTAINER = 2
    ANONYMOUS = 3


class Node(IntEnum):
    NONE = 0
    CONTROL = 1
    GPU = 2
    UVM = 3
    UVM_TOOLS = 4


class Tag(IntEnum):
    PATH = 1
    ROOTFS = 2
    CGROUP = 3
    COMM = 4
    REQUESTED = 5
    ARGUMENT = 6
    VARIABLE = 7
    NAME = 8
    OBJECT = 9


class TextFlag(IntEnum):
    KEEPS_LINK = 1
    ARGUMENTS_CUT = 2
    FIRST_EXEC = 4
    SCRIPT = 8
    HOST_NAMESPACE = 16
    PART = 32


class Slot(IntEnum):
    TARGET = 0
    SOURCE = 1
    TARGET_BASE = 2
    SOURCE_BASE = 3
    ROOT = 4
    COUNT = 5


class ObjectFlag(IntEnum):
    PRESENT = 1
    PATH_CUT = 2
    NAMELESS = 4
    SEALED = 8
    BIND_LOST = 16


class IoctlFlag(IntEnum):
    ARGUMENT_BEFORE = 1
    BLOCK_BEFORE = 2
    ARGUMENT_AFTER = 4
    BLOCK_AFTER = 8
    RETURNED = 16
    WRAPPED = 32
    FROM_LIBCUDA = 64
    KERNEL_COPY = 128
    COPIES_DIFFER = 256


# By the C enum's name, with the prefix of its members.
ENUMS: dict[str, tuple[str, type[IntEnum]]] = {
    "record_kind": ("RECORD_", Kind),
    "scope": ("SCOPE_", Scope),
    "loss": ("LOSS_", LossCause),
    "topic": ("TOPIC_", Topic),
    "call_space": ("SPACE_", CallSpace),
    "role": ("ROLE_", Role),
    "launcher": ("LAUNCHER_", Launcher),
    "operation": ("OP_", Operation),
    "slot": ("SLOT_", Slot),
    "object_flag": ("OBJECT_", ObjectFlag),
    "stage": ("STAGE_", Stage),
    "origin": ("ORIGIN_", Origin),
    "node": ("NODE_", Node),
    "text_tag": ("TEXT_", Tag),
    "text_flag": ("FLAG_", TextFlag),
    "ioctl_flag": ("IOCTL_", IoctlFlag),
}
