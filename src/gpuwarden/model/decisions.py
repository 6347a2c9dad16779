"""Deny rules as the kernel follows them: a graph of questions that ends in a verdict."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeAlias

from gpuwarden.model.identity import Container

ALLOW = 0  # the index of the node that ends a walk without a verdict
# The kernel's bounds: the bytes of one text, and the questions about one operation.
TEXT_LIMIT = 1024
STEP_LIMIT = 256 * 256 - 1
# A container that the kernel has seen start, and of which it has been told nothing yet.
UNDESCRIBED = Container("")

Answer: TypeAlias = str | int | None


class Question(IntEnum):
    NOTHING = 0
    KIND = 1
    CONTAINER = 2
    ROLE = 3
    ADMIN = 4
    UID = 5
    DEVICE = 6  # the driver's node or, for a mount, the filesystem of its source
    UVM = 7
    NUMBER = 8
    WRAPPED = 9
    UNREADABLE = 10
    CLASS = 11
    CONTROL = 12
    INTERFACE = 13
    ROUTE = 14
    VENDOR = 15
    STAGE = 16
    OPERATION = 17
    ORIGIN = 18
    FILE_TYPE = 19
    SOURCE_ORIGIN = 20
    SOURCE_TYPE = 21
    BYTE = 22  # the next one of the text that was last asked for, and 0 at its end
    # These ask whether there is such a text.
    PATH = 23
    NAME = 24
    FILESYSTEM = 25
    SOURCE_PATH = 26
    SOURCE_NAME = 27
    SOURCE_FILESYSTEM = 28
    REQUESTED = 29
    HOOK_PATH = 30
    COUNT = 31


class Subject(IntEnum):
    IOCTL = 0
    OPEN = 1
    START = 2
    EXEC = 3
    LIBRARY = 4
    WRITE = 5
    MOUNT = 6
    VENDOR = 7  # no operation: a verdict says that a new hook is NVIDIA's


class Unreadable(IntEnum):
    NOTHING = 0
    ARGUMENT = 1
    WRAPPER = 2


@dataclass(frozen=True)
class Ask:
    """Nodes refer to each other by their index in the graph."""

    question: Question
    edges: dict[Answer, int]
    otherwise: int


@dataclass(frozen=True)
class AskContainer:
    """Containers come and go, so this node's edges are made as they do."""

    selects: Callable[[Container | None], bool]
    yes: int
    no: int


@dataclass(frozen=True)
class Conclude:
    rule: str | None


Node: TypeAlias = Ask | AskContainer | Conclude


@dataclass
class Graph:
    nodes: list[Node] = field(default_factory=lambda: [Conclude(None)])
    root: int = ALLOW
    notes: list[str] = field(default_factory=list)
