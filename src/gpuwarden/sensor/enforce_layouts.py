"""Python's side of bpf/verdicts.h, which btf.py checks as it does the records."""

from enum import IntEnum

from gpuwarden.model.decisions import Question, Subject, Unreadable
from gpuwarden.sensor.layouts import Layout

QUESTION_BITS = 8
PROBE_REQUEST = 0x67777072

EDGE = Layout("edge", {"node": "I", "is_otherwise": "I", "answer": "I"})
ENFORCEMENT = Layout("enforcement", {"loaded_ns": "Q"})
GUARD_STATE = Layout("guard_state", {"root": "I", "uvm_major": "I"})
JUDGED_TASK = Layout("judged_task", {"verdict": "I", "is_probe": "I"})
LAYOUTS = (EDGE, ENFORCEMENT, GUARD_STATE, JUDGED_TASK)


class KnownContainer(IntEnum):
    NONE = 0
    UNDESCRIBED = 1


class VerdictFlag(IntEnum):
    DENIED = 1
    KILLED = 2
    UNREADABLE = 4


ENUMS: dict[str, tuple[str, type[IntEnum]]] = {
    "question": ("ASK_", Question),
    "subject": ("SUBJECT_", Subject),
    "unreadable": ("UNREADABLE_", Unreadable),
    "known_container": ("CONTAINER_", KnownContainer),
    "verdict_flag": ("VERDICT_", VerdictFlag),
}
