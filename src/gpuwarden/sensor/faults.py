"""Adds Xids and UVM's reports to the live records, for the processes in scope and no others."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from gpuwarden.host import cgroups, gpu_users, nvidia, procfs
from gpuwarden.model import devices
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.errors import UserError
from gpuwarden.model.records import Gap, Ioctl, ProcessExit, ProcessInfo, Record, Xid
from gpuwarden.sensor.fault_losses import lost
from gpuwarden.sensor.layouts import Scope
from gpuwarden.sensor.uvm import UvmConsumer
from gpuwarden.sensor.xids import Xids

READ_SECONDS = 0.02
AFTERLIFE_SECONDS = 10  # the driver tears channels down, and says so, after the exit
BACKLOG_SECONDS = 5
ROLL_CALL_SECONDS = 1
EXCEPTION_NS = 10**9
PROCESS_LIMIT = 65536
DEPARTED_LIMIT = 8192
HELD_LIMIT = 4096
GPU_LIMIT = 64

_EXCEPTION, _CHANNEL_STOPPED = 13, 43
_UVM_SETUP = (0x30000001, 37)  # UVM_INITIALIZE, UVM_REGISTER_GPU


class FaultOptions(NamedTuple):
    uvm: bool = False
    nvml: bool = False


class Faults:
    def __init__(
        self,
        scope: Scope,
        cgroup: Path | None,
        options: FaultOptions,
        introduce: Callable[[ProcessInfo], Iterable[Record]],
    ) -> None:
        if options.nvml and scope != Scope.NODE:
            raise UserError(
                "--nvml is for watch on the whole node, since NVML does not say whose an Xid is."
            )
        self._scope, self._cgroup, self._introduce = scope, cgroup, introduce
        self._xids = Xids(scope == Scope.NODE, options.nvml)
        self._uvm = UvmConsumer() if options.uvm else None
        self._living: BoundedCache[int, bool] = BoundedCache(PROCESS_LIMIT)
        self._departed_until: BoundedCache[int, float] = BoundedCache(DEPARTED_LIMIT)
        self._held: deque[tuple[float, Xid]] = deque()
        self._details: BoundedCache[str | None, deque[Xid]] = BoundedCache(GPU_LIMIT)
        self._looked_up: set[int] = set()  # the kernel will not tell of their exits
        self._next_read = self._next_roll_call = 0.0

    def start(self) -> Iterator[Record]:
        if self._uvm and gpu_users.uvm_major() is None:
            yield Gap("nvidia-uvm was not loaded at the start, and --uvm has no events without it.")
        if self._scope != Scope.TREE and nvidia.module_instance("nvidia"):
            # One that dies of its fault can no longer be looked up when its Xid is read.
            running = cgroups.pids_under(self._cgroup) if self._cgroup else procfs.all_pids()
            for process in gpu_users.gpu_users(set(running) - {os.getpid()}):
                yield from self._announce(process)
                if self._uvm:
                    self._uvm.follow(process.pid)
        yield from self.poll(has_backlog=True)

    def passing(self, records: Iterable[Record]) -> Iterator[Record]:
        """Learns from the kernel's records who is in scope, and who sets up UVM."""
        for record in records:
            if type(record) is Ioctl:
                is_setup = record.number in _UVM_SETUP and record.device == devices.UVM
                if is_setup and self._uvm and record.pid:
                    self._uvm.follow(record.pid)
            elif type(record) is ProcessInfo:
                self._living[record.pid] = True
                self._looked_up.discard(record.pid)
            elif type(record) is ProcessExit:
                self._living.pop(record.pid)
                self._departed_until[record.pid] = time.monotonic() + AFTERLIFE_SECONDS
                self._looked_up.discard(record.pid)
            yield record

    def poll(self, has_backlog: bool) -> Iterator[Record]:
        """Call it after each batch of the kernel's records."""
        now = time.monotonic()
        # Those of an earlier read: what the kernel had to say of their processes has passed by now.
        while self._held and (not has_backlog or now - self._held[0][0] > BACKLOG_SECONDS):
            yield from self._in_scope(self._held.popleft()[1])
        if now >= self._next_read:
            self._next_read = now + READ_SECONDS
            yield from self._read(now)
        if now >= self._next_roll_call and not has_backlog:
            self._next_roll_call = now + ROLL_CALL_SECONDS
            gone = [pid for pid in self._looked_up if not os.path.exists(f"/proc/{pid}")]
            yield from self.passing(ProcessExit(time.time_ns(), pid) for pid in gone)

    def finish(self) -> Iterator[Record]:
        if self._uvm:
            self._uvm.close()
        yield from self._read(time.monotonic(), is_last_call=True)
        while self._held:
            yield from self._in_scope(self._held.popleft()[1])

    def close(self) -> None:
        self._xids.close()
        if self._uvm:
            self._uvm.close()

    def _read(self, now: float, is_last_call: bool = False) -> Iterator[Record]:
        for record in self._xids.read(is_last_call):
            if not isinstance(record, Xid):
                yield record
            elif len(self._held) < HELD_LIMIT:
                self._held.append((now, record))
            else:
                yield lost("xids", 1)
        if self._uvm:
            yield from self._uvm.read()

    def _in_scope(self, xid: Xid) -> Iterator[Record]:
        if xid.pid is not None:
            yield from self._look_up(xid.pid)
        if self._scope == Scope.NODE:
            yield xid
        elif xid.pid is not None:
            details = self._details.pop(xid.pci) or ()
            if self._is_known(xid.pid):
                if xid.xid in (_EXCEPTION, _CHANNEL_STOPPED):
                    since = (xid.clock or 0) - EXCEPTION_NS
                    yield from (detail for detail in details if (detail.clock or 0) >= since)
                yield xid
        elif xid.xid == _EXCEPTION:
            # These lines say what went wrong, and the next one with a pid says whose it was.
            kept = self._details[xid.pci] = self._details.get(xid.pci) or deque(maxlen=HELD_LIMIT)
            kept.append(xid)
        else:
            self._details.pop(xid.pci)

    def _is_known(self, pid: int) -> bool:
        return self._living.get(pid) or (self._departed_until.get(pid) or 0) > time.monotonic()

    def _look_up(self, pid: int) -> Iterator[Record]:
        if self._scope == Scope.TREE or self._is_known(pid):
            return
        if self._cgroup is None or pid in cgroups.pids_under(self._cgroup):
            with contextlib.suppress(OSError):
                yield from self._announce(gpu_users.describe(pid))

    def _announce(self, process: ProcessInfo) -> Iterator[Record]:
        self._living[process.pid] = True
        self._looked_up.add(process.pid)
        yield from self._introduce(process)
        yield process
