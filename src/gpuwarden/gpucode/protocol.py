"""What the worker and its caller say to each other.

A job is one message, with the descriptor to read attached. Each reply is a length and a message,
and the last is `Done`.
"""

import struct
from enum import StrEnum

from msgspec import Struct

from gpuwarden.gpucode.results import Image, Problem
from gpuwarden.model.records import GpuCode

LENGTH = struct.Struct("<I")
JOB_BYTES = 1024


class Task(StrEnum):
    SUMMARISE = "summarise"
    INSPECT = "inspect"
    DEMANGLE = "demangle"


class Job(Struct):
    task: Task
    size: int
    cpu_seconds: int
    sha256: str = ""


class Found(Struct, tag=True):
    image: Image


class Unreadable(Struct, tag=True):
    problem: Problem


class Progress(Struct, tag=True):
    position: int


class Summarised(Struct, tag=True):
    summary: GpuCode


class Demangled(Struct, tag=True):
    name: str | None


class Done(Struct, tag=True):
    """`lasting` says that the same bytes would fail in the same way again."""

    failure: str | None = None
    lasting: bool = False


Reply = Found | Unreadable | Progress | Summarised | Demangled | Done
