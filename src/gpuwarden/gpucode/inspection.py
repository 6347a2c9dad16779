"""Has the worker list all the GPU code in one file."""

import contextlib
from collections.abc import Callable

from msgspec import Struct

from gpuwarden.gpucode.limits import MIB, TimeLimit
from gpuwarden.gpucode.process import WorkerError, WorkerProcess
from gpuwarden.gpucode.protocol import Found, Job, Progress, Task, Unreadable
from gpuwarden.gpucode.results import Image, Problem

MOST_REPLY_BYTES = 512 * MIB


class Inspection(Struct):
    images: list[Image]
    problems: list[Problem]


def inspect_file(descriptor: int, size: int, on_progress: Callable[[int], None]) -> Inspection:
    """Keeps what was found before a failure, which becomes the last problem."""
    inspection = Inspection([], [])
    limit = TimeLimit.for_size(size)
    job = Job(Task.INSPECT, size, limit.cpu_seconds)
    reply_bytes = min(32 * MIB + 4 * size, MOST_REPLY_BYTES)
    worker = WorkerProcess()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(worker.stop)
        try:
            for reply in worker.run(job, descriptor, limit.wall_seconds, reply_bytes):
                match reply:
                    case Found(image):
                        inspection.images.append(image)
                    case Unreadable(problem):
                        inspection.problems.append(problem)
                    case Progress(position):
                        on_progress(position)
        except WorkerError as error:
            inspection.problems.append(Problem(str(error)))
        kernels = [kernel for image in inspection.images for kernel in image.kernels]
        readable = worker.demangle(list(dict.fromkeys(kernel.name for kernel in kernels)))
    for kernel in kernels:
        kernel.demangled = readable.get(kernel.name)
    return inspection
