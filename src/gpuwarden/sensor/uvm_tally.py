"""Sums up a queue's entries, of which a busy GPU makes too many for a record each."""

import struct
import time
from collections.abc import Callable, Iterator

from gpuwarden.model.records import Record, UvmActivity, UvmFatalFault
from gpuwarden.sensor import uvm_tracker
from gpuwarden.sensor.fault_losses import lost
from gpuwarden.sensor.uvm_tracker import ENTRY_SIZE

# One kernel's threads fault within microseconds, and a new context takes far longer than this.
RUN_GAP_NS = 20 * 10**6
RUN_LIMIT_NS = 10**9
TOLD_OF_A_RUN = 8

_CPU, _EVICTION, _GPU_INDEX_AT = 0, 4, 3
_MIGRATION = struct.Struct("=xBBB12xQ")  # cause, source, destination, bytes
_FATAL_FAULT = struct.Struct("=xBBBB3xQQ")  # type, access, processor, reason, address, time


class Tally:
    def __init__(self, pid: int, uuid_of: Callable[[int], str | None]) -> None:
        self._pid, self._uuid_of = pid, uuid_of
        self._sums = UvmActivity(0, pid)
        self._since = time.monotonic_ns()
        self._processors: set[int] = set()
        self._run_began = self._run_ended = self._run_length = 0

    def add(self, entries: bytes) -> list[UvmFatalFault]:
        sums, types = self._sums, entries[::ENTRY_SIZE]
        sums.cpu_faults += types.count(uvm_tracker.CPU_FAULT)
        sums.gpu_faults += types.count(uvm_tracker.GPU_FAULT)
        sums.thrashing += types.count(uvm_tracker.THRASHING)
        sums.throttles += types.count(uvm_tracker.THROTTLING)
        pairs = set(zip(types, entries[_GPU_INDEX_AT::ENTRY_SIZE], strict=True))
        self._processors |= {gpu for kind, gpu in pairs if kind == uvm_tracker.GPU_FAULT}
        for offset in _offsets(types, uvm_tracker.MIGRATION):
            self._migrated(*_MIGRATION.unpack_from(entries, offset))
        faults: list[UvmFatalFault] = []
        for offset in _offsets(types, uvm_tracker.FATAL_FAULT):
            self._failed(faults, *_FATAL_FAULT.unpack_from(entries, offset))
        return faults

    def close_period(self, dropped: int) -> Iterator[Record]:
        """Nothing, if nothing happened."""
        sums, self._sums = self._sums, UvmActivity(0, self._pid)
        gpus, self._processors = self._processors - {_CPU}, set()
        since, self._since = self._since, time.monotonic_ns()
        sums.dropped = dropped
        if sums != self._sums:
            sums.time, sums.duration = time.time_ns(), self._since - since
            sums.uuid = self._uuid_of(*gpus) if len(gpus) == 1 else None
            yield sums
        if dropped:
            yield lost("uvm_events", dropped)

    def _migrated(self, cause: int, source: int, destination: int, size: int) -> None:
        sums = self._sums
        sums.migrations += 1
        sums.evictions += cause == _EVICTION
        self._processors.update((source, destination))
        if source == _CPU and destination != _CPU:
            sums.bytes_to_gpu += size
        elif source != _CPU and destination == _CPU:
            sums.bytes_to_cpu += size
        elif source != _CPU:
            sums.bytes_between_gpus += size

    def _failed(self, faults: list[UvmFatalFault], *entry: int) -> None:
        fault_type, access, processor, reason, address, at = entry
        if at - self._run_ended > RUN_GAP_NS or at - self._run_began > RUN_LIMIT_NS:
            self._run_began, self._run_length = at, 0
        self._run_ended = at
        self._run_length += 1
        if self._run_length > TOLD_OF_A_RUN and faults:
            faults[-1].count += 1
            return
        age = max(time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW) - at, 0)
        fault = UvmFatalFault(
            time.time_ns() - age, self._pid, address, access, fault_type, reason, processor != _CPU
        )
        fault.uuid, fault.repeat = self._uuid_of(processor), self._run_length > 1
        faults.append(fault)


def _offsets(types: bytes, wanted: int) -> Iterator[int]:
    index = -1
    while (index := types.find(wanted, index + 1)) >= 0:
        yield index * ENTRY_SIZE
