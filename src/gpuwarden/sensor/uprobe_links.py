"""Attaches uprobes in batches where the kernel can, from Linux 6.6.

Removing a link waits for a grace period, and links for one probe wait in turn. With a probe on
every copy function, that comes to many seconds.
"""

import array
import errno
import os
import platform
import resource
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from gpuwarden.host.portable import syscall
from gpuwarden.sensor.objects import BpfObject

RETURN_PROGRAM = "on_look_up_return"
PROGRAMS = (
    *("on_module_load", "on_module_load_resident", "on_context_call", "on_gpu_work"),
    *("on_look_up", RETURN_PROGRAM),
)
SYS_BPF = {"x86_64": 321, "aarch64": 280}
LINK_CREATE = 28
TRACE_UPROBE_MULTI = 48
CLOSING_THREADS = 8
FEW_PROBES = 256

_LINK = struct.Struct("IIIIQQQQIII4x")

Remover = Callable[[], None]


def expect_batches(sensor: BpfObject) -> None:
    """Before the load. A kernel without batches ignores it."""
    for program in PROGRAMS:
        sensor.expect_attach_type(program, TRACE_UPROBE_MULTI)


class UprobeLinks:
    def __init__(self, sensor: BpfObject) -> None:
        self._sensor = sensor
        self._batches: set[int] = set()
        self._closer = ThreadPoolExecutor(CLOSING_THREADS)
        self._singles = 0

    def attach(self, program: str, path: str, cookies: dict[int, int]) -> list[Remover]:
        """`cookies` is by file offset, in the order of attaching."""
        try:
            link = self._attach_batch(program, path, cookies)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.E2BIG):
                raise
            return self._attach_singly(program, path, cookies)
        self._batches.add(link)
        return [partial(self._remove_batch, link)]

    def close(self) -> None:
        """The sensor removes the single ones."""
        for link in list(self._batches):
            self._remove_batch(link)
        self._closer.shutdown()

    def _attach_batch(self, program: str, path: str, cookies: dict[int, int]) -> int:
        name = array.array("B", os.fsencode(path) + b"\0")
        offsets, values = array.array("Q", cookies), array.array("Q", cookies.values())
        name_at, offsets_at, values_at = (a.buffer_info()[0] for a in (name, offsets, values))
        request = _LINK.pack(
            *(self._sensor.program_descriptor(program), 0, TRACE_UPROBE_MULTI, 0),
            *(name_at, offsets_at, 0, values_at, len(cookies), program == RETURN_PROGRAM, 0),
        )
        return syscall(SYS_BPF[platform.machine()], LINK_CREATE, request, len(request))

    def _remove_batch(self, link: int) -> None:
        if link in self._batches:
            self._batches.remove(link)
            self._closer.submit(os.close, link)

    def _attach_singly(self, program: str, path: str, cookies: dict[int, int]) -> list[Remover]:
        # Each holds two descriptors. The limit is raised only at need: `run`'s command inherits it.
        self._singles += len(cookies)
        if self._singles > FEW_PROBES:
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        removers: list[Remover] = []
        at_return = program == RETURN_PROGRAM
        try:
            for offset, cookie in cookies.items():
                link = self._sensor.attach_uprobe(program, path, offset, cookie, at_return)
                removers.append(partial(self._sensor.detach, link))
        except OSError:
            for remove in removers:
                remove()
            raise
        return removers
