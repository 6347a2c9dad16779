"""Collects the kernel's counts of launches and copies, and gives launches their names."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpuwarden.gpucode.summary import shortened
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.records import KernelLaunches, MemoryTraffic, Record, Tally, Traffic
from gpuwarden.sensor.layouts import U32, U64
from gpuwarden.sensor.libcuda_layouts import KERNEL_KEY, TRAFFIC
from gpuwarden.sensor.objects import BpfObject

NAME_LIMIT = 16384
TALLIES = len(Traffic.__struct_fields__)


@dataclass(slots=True)
class _Kernel:
    name: str | None
    reported: int = 0


@dataclass(slots=True)
class _Process:
    """The kernel's tables bound how many there are, and their kernels."""

    key: int  # its id in the host's namespace
    kernels: dict[int, _Kernel] = field(default_factory=dict)
    traffic: Traffic = field(default_factory=Traffic)
    graphs: int = 0
    unnamed: int = 0


class Launches:
    def __init__(self, sensor: BpfObject) -> None:
        self._traffic, self._launches = sensor.map("traffic"), sensor.map("launches")
        self._processes: dict[int, _Process] = {}
        self._names: BoundedCache[tuple[int, int], str] = BoundedCache(NAME_LIMIT)

    def pids(self) -> list[int]:
        return list(self._processes)

    def counter_made(self, pid: int, key: int, handle: int) -> None:
        process = self._processes.setdefault(pid, _Process(key))
        if handle:
            process.kernels[handle] = _Kernel(self._names.get((pid, handle)))

    def named(self, pid: int, handle: int, name: str | None, when: int) -> Iterator[Record]:
        if name is None:
            return
        name = self._names[pid, handle] = sys.intern(shortened(name))
        process = self._processes.get(pid)
        # Once a module is unloaded, libcuda gives its handles to other kernels.
        if process and (kernel := process.kernels.get(handle)) and kernel.name != name:
            if count := self._new_launches(process, handle):
                yield KernelLaunches(when, pid, kernel.name, count)
            kernel.name = name

    def aliased(self, pid: int, handle: int, same_as: int, when: int) -> Iterator[Record]:
        return self.named(pid, handle, self._names.get((pid, same_as)), when)

    def collect(self, pid: int, when: int, is_last: bool = False) -> Iterator[Record]:
        process = self._processes.get(pid)
        if process is None:
            return
        with contextlib.suppress(FileNotFoundError):
            numbers = TRAFFIC.unpack(self._traffic.lookup(U32.pack(process.key), TRAFFIC.size))
            now = Traffic(*(Tally(*numbers[2 * at : 2 * at + 2]) for at in range(TALLIES)))
            if now != process.traffic or is_last:
                yield from self._launches_of(pid, process, when, *numbers[2 * TALLIES :][:2])
            if now != process.traffic:
                yield MemoryTraffic(when, pid, process.traffic, now)
                process.traffic = now
        if is_last:
            self._forget(pid, process)

    def _launches_of(
        self, pid: int, process: _Process, when: int, graphs: int, unnamed: int
    ) -> Iterator[Record]:
        counts: Counter[str | None] = Counter({None: unnamed - process.unnamed})
        for handle, kernel in process.kernels.items():
            counts[kernel.name] += self._new_launches(process, handle)
        yield from (KernelLaunches(when, pid, name, count) for name, count in (+counts).items())
        if graphs > process.graphs:
            yield KernelLaunches(when, pid, None, graphs - process.graphs, graph=True)
        process.graphs, process.unnamed = graphs, unnamed

    def _new_launches(self, process: _Process, handle: int) -> int:
        try:
            value = self._launches.lookup(KERNEL_KEY.pack(handle, process.key), U64.size)
        except FileNotFoundError:
            return 0
        kernel = process.kernels[handle]
        before, (kernel.reported,) = kernel.reported, U64.unpack(value)
        return max(0, kernel.reported - before)

    def _forget(self, pid: int, process: _Process) -> None:
        del self._processes[pid]
        for handle in process.kernels:
            self._names.pop((pid, handle))
            with contextlib.suppress(FileNotFoundError):
                self._launches.delete(KERNEL_KEY.pack(handle, process.key))
        with contextlib.suppress(FileNotFoundError):
            self._traffic.delete(U32.pack(process.key))
