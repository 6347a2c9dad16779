"""What the kernel knows of each kind of event, at the moment when it can still say no."""

from typing import NamedTuple, get_args

from gpuwarden.model import devices, records
from gpuwarden.model.decisions import Answer, Question, Subject
from gpuwarden.policy.tree import Compare, Tree, all_of, any_of

SUBJECTS = {
    "driver.ioctl": Subject.IOCTL,
    "driver.open": Subject.OPEN,
    "hook.start": Subject.START,
    "hook.exec": Subject.EXEC,
    "hook.library_load": Subject.LIBRARY,
    "hook.write": Subject.WRITE,
    "hook.mount": Subject.MOUNT,
}
DRIFT, DRIFT_RULE = "profile.drift", "profile-driver-drift"
DRIVER_DRIFT: dict[str, Answer] = {
    "section": "driver",
    "cause": "driver.ioctl",
    "unreadable": False,
}


def _is(field: str, *values: str) -> Tree:
    return Compare(field, "equals", values)


_BY_NVIDIA = _is("hook.vendor", "nvidia")
# These rules report more than they block. A false denial would fail every GPU container's start,
# other vendors' hooks do change the host, and the kernel cannot follow a link's history.
INVARIANTS: dict[str, Tree] = {
    "hook-runs-container-content": _is("origin", "container"),
    "hook-writes-host-file": all_of(
        [_BY_NVIDIA, any_of([_is("origin", "host"), _is("source.origin", "host")])]
    ),
    "hook-mounts-unexpected": all_of(
        [
            _BY_NVIDIA,
            _is("operation", "bind"),
            _is("source.origin", "host"),
            _is("source.file_type", "directory", "block_device"),
        ]
    ),
}


class Choice(NamedTuple):
    """A field with few values. Each answer of the kernel's stands for one of them, or several."""

    question: Question
    values: dict[Answer, tuple[Answer, ...]]


class Text(NamedTuple):
    question: Question


class Group(NamedTuple):
    """Fields that are judged together, by trying the condition on each case."""

    name: str


CONTAINER, CALL, UID, FIXED, LOG, SOURCE = map(
    Group, ("container", "call", "uid", "fixed", "log", "source")
)
CALL_NUMBERS = ("number", "class_id", "control_id")

Knowledge = Choice | Text | Group


def _choice(question: Question, *values: Answer) -> Choice:
    return Choice(question, {value: (value,) for value in values})


_ORIGINS = get_args(records.Origin)
_FILE_TYPES = (None, *get_args(records.FileType))
_GPUS = (f"nvidia{minor}" for minor in range(devices.LAST_GPU_MINOR + 1))
_DEVICE = _choice(Question.DEVICE, *_GPUS, devices.CONTROL, devices.UVM, devices.UVM_TOOLS)
_CONTAINER_PARTS = ("id", "image", "pod", "namespace", "pod_uid", "bundle")

_CALLER: dict[str, Knowledge] = {
    "container": CONTAINER,
    **{f"container.{part}": CONTAINER for part in _CONTAINER_PARTS},
    "process.role": _choice(Question.ROLE, *get_args(records.Role)),
    "process.admin": _choice(Question.ADMIN, False, True),
    "process.uid": UID,
}
_HOOK: dict[str, Knowledge] = _CALLER | {
    "kind": FIXED,
    "hook.vendor": _choice(Question.VENDOR, "other", "nvidia"),
    "hook.stage": Choice(
        Question.STAGE,
        {
            None: (None, "prestart", "createRuntime", "poststart", "poststop"),
            "createContainer": ("createContainer",),
            "startContainer": ("startContainer",),
        },
    ),
    "hook.path": Text(Question.HOOK_PATH),
    "origin": _choice(Question.ORIGIN, *_ORIGINS),
    "file_type": _choice(Question.FILE_TYPE, *_FILE_TYPES),
    "path": Text(Question.PATH),
    "name": Text(Question.NAME),
    "filesystem": Text(Question.FILESYSTEM),
}
_CHANGE: dict[str, Knowledge] = _HOOK | {
    "requested": Text(Question.REQUESTED),
    "source": SOURCE,
    "source.origin": _choice(Question.SOURCE_ORIGIN, *_ORIGINS),
    "source.file_type": _choice(Question.SOURCE_TYPE, *_FILE_TYPES),
    "source.path": Text(Question.SOURCE_PATH),
    "source.name": Text(Question.SOURCE_NAME),
    "source.filesystem": Text(Question.SOURCE_FILESYSTEM),
}
_DRIVER: dict[str, Knowledge] = _CALLER | {"kind": FIXED, "device": _DEVICE}

KNOWN: dict[str, dict[str, Knowledge]] = {
    "driver.open": _DRIVER,
    "driver.ioctl": _DRIVER
    | dict.fromkeys((*CALL_NUMBERS, "name", "class", "control", "privilege"), CALL)
    | {"wrapped": _choice(Question.WRAPPED, False, True)},
    "hook.start": _HOOK,
    "hook.exec": _HOOK,
    "hook.library_load": _HOOK,
    "hook.write": _CHANGE
    | {"operation": _choice(Question.OPERATION, *get_args(records.Change)), "log": LOG},
    "hook.mount": _CHANGE | {"operation": _choice(Question.OPERATION, "mount", "bind")},
    DRIFT: _CALLER
    | dict.fromkeys(("kind", *DRIVER_DRIFT, "profile"), FIXED)
    | dict.fromkeys(("item", "role"), CALL),
}
