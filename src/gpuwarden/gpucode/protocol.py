"""What the worker and its caller say to each other.

A job is one message, with the descriptor to read attached. Each reply is a length and a message,
and the last is `Done`.
"""

import struct
from enum import StrEnum

from msgspec import Struct

from gpuwarden.gpucode.results import Image, Problem

LENGTH = struct.Struct("<I")
JOB_BYTES = 1024


class Task(StrEnum):
    INSPECT = "inspect"
    DEMANGLE = "demangle"


class Job(Struct):
    task: Task
    size: int
    cpu_seconds: int


class Found(Struct, tag=True):
    image: Image


class Unreadable(Struct, tag=True):
    problem: Problem


class Progress(Struct, tag=True):
    position: int


class Demangled(Struct, tag=True):
    name: str | None


class Done(Struct, tag=True):
    failure: str | None = None


Reply = Found | Unreadable | Progress | Demangled | Done
