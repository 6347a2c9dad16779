"""Sorts the driver's operations by what they are for, which outlasts GPUs and driver versions."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from gpuwarden.driver.decoder import GSP_LEGACY_ADMIN_BIT, GSP_LEGACY_BIT
from gpuwarden.driver.numbers import Class, Escape, Family
from gpuwarden.model import devices
from gpuwarden.model.events.driver import DriverIoctl, Privilege

Kind = Literal["escape", "class", "control", "uvm"]

ROLES = {
    "query": "open GPUs, and ask what they are and how they fare",
    "firmware": "unprivileged controls that go to the firmware undecoded",
    "compute": "contexts, channels, memory, and reports of their own faults",
    "managed-memory": "migrate and advise on unified memory",
    "sharing": "share memory with other processes, GPUs and devices",
    "process-list": "list the GPU's processes and what they use",
    "graphics": "3D and 2D engines",
    "video": "video and JPEG engines",
    "display": "display engines",
    "core-dump": "suspend a context and read its memory",
    "debugger": "every debugger operation, writes included",
    "profiler": "performance counters and register operations",
}
# These only carry a class or a control, which is what gets judged.
CARRIERS = (*Escape.ALLOCATIONS, Escape.CONTROL)


class Operation(NamedTuple):
    kind: Kind
    number: int
    name: str | None
    privilege: Privilege | None

    @property
    def numeric(self) -> str:
        return f"{self.kind} {self.number:#x}"

    @property
    def label(self) -> str:
        return self.name or self.numeric


def _by_number(numbers: dict[str, tuple[int, ...]]) -> dict[int, str]:
    return {number: role for role, group in numbers.items() for number in group}


# fmt: off
_ESCAPES = _by_number({
    "query": (*CARRIERS, 0x29, 0x4E, 0x4F, 0x52, 0x5E, 0xC8, 0xC9, 0xCE, 0xCF, 0xD1, 0xD2, 0xD4,
              0xD6, 0xD7, 0xDA),
    "compute": (0x41, 0x4A, 0x54, 0x57, 0x58, 0x59),
    "sharing": (0x34, 0x35, 0x5C, 0x5D, 0xD9),
})
_UVM = _by_number({
    "compute": (0x30000001, 0x30000002, 23, 24, 25, 26, 27, 28, 33, 34, 37, 38, 39, 65, 66, 68, 69,
                70, 72, 73, 74, 75),
    "managed-memory": (31, 40, 41, 42, 43, 44, 45, 46, 47, 51, 53, 54, 55, 71, 80),
    "sharing": (29, 30, 78),
    "debugger": (36, 62, 63),
    "profiler": (56, 57, 58, 59, 60, 61, 64, 67, 76, 77),
})
_CLASSES = _by_number({
    "query": (*Class.CLIENTS, 0x05, 0x79, 0x80, 0xDE, 0x2080, 0x208F, 0x90E6, 0x90E7, 0xC637,
              0xC638, 0xCB33),
    "firmware": (Class.BINARY_API,),
    # Every context has a debugger object. The peer objects depend on the node, not on the job.
    "compute": (0x02, 0x3E, 0x40, 0x42, 0x70, 0x71, 0xDA, 0xFE, 0x503B, 0x503C, 0x50A0,
                Class.DEBUGGER, 0x9067, 0x90F1, 0xA06C),
    "sharing": (0xE0, 0xF3, 0xF8, 0xF9, 0xFB, 0xFD, 0x900E),
    "graphics": (0x902D, 0x9072, 0x9074, 0x9096),
    "video": (0xA0BC, 0xA0BD),
    "display": (0x73, 0x5070, 0x9010),
    "profiler": (0x90CC, 0x90CD, 0xB0CC, 0xB1CC, 0xB2CC, 0xCBCA),
})
# From Kepler on, an engine class's high byte is its generation and the low byte its job.
_FIRST_ENGINE = 0xA000
_ENGINES = _by_number({
    "compute": (0x61, 0x6F, 0xA2, 0xB5, Family.COMPUTE),
    "graphics": (0x40, Family.GRAPHICS),
    "video": (0xB0, 0xB7, 0xD0, 0xD1, 0xFA),
    "display": (0x70, 0x71, 0x72, 0x73, 0x7A, 0x7B, 0x7D, 0x7E, 0x7F),
})
_MIG_MONITOR = 0xC640  # ends as the 2D engines do
_CONTROLS = _by_number({
    "query": (0x215, 0x216, 0x289, 0x290, 0xA04, 0x80028B, 0x800293, 0xDE0001, 0x20800185,
              0x20800301, 0x20800513, 0x208F1105),
    "compute": (0xD04, 0x3D02, 0x801108, 0x801909, 0x20800145, 0x20800146, 0x20800407, 0x2080110B,
                0x20801210, 0x20801702, 0x2080200A, 0x2080220C, 0x20802210, 0x503C0102,
                0x83DE0309, 0x83DE030C, 0x83DE0310),
    "sharing": (0xD06, 0xD07, 0xD08, 0x3D05, 0x3D06, 0x3D08, 0x3D0A, 0x3D0B, 0x3D0C),
    "process-list": (0xB03, 0xB04, 0x2080016E, 0x2080017C, 0x2080018D, 0x2080018E, 0x208001AF,
                     0x20801349, 0x20802096),
    "graphics": (0x20801205, 0x20801208, 0x20801211),
    "core-dump": (0x83DE0307, 0x83DE0315, 0x83DE0317, 0x83DE0318, 0x83DE031F),
    "profiler": (0x20800122, 0x20801207, 0x20801209, 0x2080120E, 0x20801212,
                 0x2080130E, 0x2080206F, 0x20802093),
})
_INTERFACES = _by_number({
    "compute": (0x41, 0x906F),
    "sharing": (0x503C,),
    "debugger": (Class.DEBUGGER,),
})
# fmt: on
_QUESTION = re.compile(r"_(GET|QUERY|IS)_")
_NO_MERE_QUESTION = re.compile(r"_(SET|DIAG|NVD|VGPU|COMPBITCOPY)_")


def operation_of(event: DriverIoctl) -> Operation | None:
    """None if the call carries a class or control that is not known."""
    number = event.number & 0xFFFFFFFF  # a capture can hold any
    if devices.is_uvm(event.device):
        return Operation("uvm", number, event.name, event.privilege)
    if event.number not in CARRIERS or event.payload == "not_recorded":
        return Operation("escape", number, event.name, "user")
    if event.control_id is not None:
        return Operation("control", event.control_id, event.control, event.privilege)
    if event.class_id is not None:
        return Operation("class", event.class_id, event.class_, event.privilege)
    return None


@lru_cache(maxsize=4096)
def role_of(operation: Operation) -> str | None:
    """None for what is privileged, rare or unknown: a profile lists those one by one."""
    kind, number, _, privilege = operation
    if kind == "escape":
        return _ESCAPES.get(number)
    if kind == "uvm":
        return _UVM.get(number)
    if kind == "control" and number & GSP_LEGACY_BIT:
        return None if number & GSP_LEGACY_ADMIN_BIT else "firmware"
    if kind == "control" and number >> 16 == Class.BINARY_API:
        return "firmware"
    if privilege not in ("user", None):
        return None
    return _class_role(number) if kind == "class" else _control_role(operation)


def numbers_with_roles() -> set[int]:
    """Those that have a role even where a driver's table lacks them, the firmware's apart."""
    generations = range(_FIRST_ENGINE, 0x10000, 0x100)
    engines = (generation | job for generation in generations for job in _ENGINES)
    return {*_ESCAPES, *_UVM, *_CONTROLS, *_CLASSES, *engines}


def _class_role(number: int) -> str | None:
    is_engine = _FIRST_ENGINE <= number <= 0xFFFF and number != _MIG_MONITOR
    return _CLASSES.get(number) or (_ENGINES.get(number & 0xFF) if is_engine else None)


def _control_role(operation: Operation) -> str | None:
    number, name = operation.number, operation.name
    if role := _CONTROLS.get(number):
        return role
    if name is None or "_INTERNAL_" in name:
        return None
    interface = number >> 16
    role = _INTERFACES.get(interface) or _class_role(interface)
    # Clients and devices take controls of every kind, so only their questions have a role.
    if role == "query" and (not _QUESTION.search(name) or _NO_MERE_QUESTION.search(name)):
        return None
    return role
