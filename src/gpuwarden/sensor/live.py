"""The live source of records: the kernel's samples, and what must be looked up beside them."""

import os
import select
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from typing import Self

from gpuwarden.host import cgroups, procfs
from gpuwarden.model import records
from gpuwarden.model.errors import UserError, reason
from gpuwarden.model.records import Record
from gpuwarden.model.text import as_text
from gpuwarden.sensor import driver_samples, layouts, loader
from gpuwarden.sensor.attach import Attachments
from gpuwarden.sensor.hook_records import HookRecords
from gpuwarden.sensor.layouts import U32, U64, Kind, LossCause, Scope
from gpuwarden.sensor.modules import ModuleImages
from gpuwarden.sensor.objects import Ring
from gpuwarden.sensor.starts import Starts
from gpuwarden.sensor.survivors import Survivors
from gpuwarden.sensor.tables import KernelTables, SizesFor, Watch
from gpuwarden.sensor.text_samples import TextSample, TextUnpacker, process_info
from gpuwarden.sensor.uprobes import Uprobes

POLL_SECONDS = 0.05
TICK_SECONDS = 1.0
BATCH_BYTES = 1 << 18
SIDE_RING_BYTES = 8 << 20


class LiveSensor:
    def __init__(self, watch: Watch, sizes_for: SizesFor) -> None:
        self._watch = watch
        loaded = loader.load_sensor(watch.scope, watch.may_go_deep)
        self._sensor = loaded.object
        self._records = Ring(self._sensor.map("records"))
        self._chunks = Ring(self._sensor.map("images"))
        self._runtime_records = Ring(self._sensor.map("runtime_records"))
        self._waiter = select.epoll()
        self._waiter.register(self._runtime_records.descriptor, select.EPOLLIN)
        self._waiter.register(self._records.descriptor, select.EPOLLIN)
        self._tables = KernelTables(self._sensor, watch, sizes_for)
        self._uprobes = Uprobes(loaded)
        self._images = ModuleImages()
        # Stand-in devices have no driver to probe.
        self._attachments = Attachments(loaded, watch.may_go_deep and not watch.stand_ins)
        self._texts = TextUnpacker()
        self._starts = Starts()
        self._survivors = Survivors()
        self._hook_records = HookRecords(self._starts, self._tables.guarded, self._survivors)
        self._losses_reported = Counter[str]()
        self._has_backlog = False
        self._next_tick = 0.0
        self._boot_time = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._waiter.close()
        self._records.close()
        self._runtime_records.close()
        self._chunks.close()
        self._sensor.close()

    def start(self) -> list[Record]:
        """Attaches, and returns the records that open the stream."""
        scope, cgroup = self._watch.scope, self._watch.cgroup
        stand_ins = {name: as_text(path) for name, path in self._watch.stand_ins.items()}
        described = f"cgroup {as_text(cgroup)}" if cgroup else scope.name.lower()
        opening: list[Record] = [
            records.SourceInfo("sensor", "full", procfs.node_name(), described, stand_ins)
        ]
        try:
            opening += self._tick()
            opening += self._attachments.start()
        except OSError as error:
            raise loader.refused(error) from error
        self._starts.watch_began()
        opening += self._uprobes.probe_host()
        if scope != Scope.TREE:
            running = cgroups.pids_under(cgroup) if cgroup else procfs.all_pids()
            opening += self._uprobes.probe_running(running)
        return opening

    def launch(self, command: list[str]) -> subprocess.Popen[bytes]:
        """Starts a command that the kernel follows from its first instruction."""
        lineages = self._sensor.map("lineages")
        own_task = os.pidfd_open(os.getpid())
        try:
            launcher = layouts.LINEAGE.pack(0, 0, layouts.Role.LAUNCHER, 0, 0, 0)
            lineages.update(U32.pack(own_task), launcher)
            return subprocess.Popen(command, close_fds=False)
        except OSError as error:
            raise UserError(f"Cannot run {command[0]}: {reason(error)}.") from error
        finally:
            lineages.delete(U32.pack(own_task))
            os.close(own_task)

    def poll(self) -> Iterator[Record]:
        """One batch, after a short wait if there is nothing to read."""
        if not self._has_backlog:
            self._waiter.poll(POLL_SECONDS)
        yield from self._batch()
        yield from self._attachments.follow_driver()
        yield from self._survivors.due()
        # Behind a backlog, a dead process's last records may still be waiting.
        if time.monotonic() >= self._next_tick:
            yield from self._tick()
            if not self._has_backlog:
                self._uprobes.forget_dead_processes()

    def finish(self) -> Iterator[Record]:
        """Stops the programs, and yields all that they left."""
        self._uprobes.stopped = True
        self._sensor.detach_all()
        yield from self._batch()
        while self._has_backlog:
            yield from self._batch()
        yield from self._survivors.due(is_last_call=True)
        yield from self._new_losses()

    def _batch(self) -> Iterator[Record]:
        batch, self._has_backlog = self._records.read(BATCH_BYTES)
        # These come second, so that all which precedes a record of the batch has been read.
        for chunk in self._chunks.read(SIDE_RING_BYTES)[0]:
            self._images.add_chunk(chunk)
        for sample in self._runtime_records.read(SIDE_RING_BYTES)[0] + batch:
            yield from self._records_of(sample)

    def _records_of(self, sample: bytes) -> Iterator[Record]:
        since_boot, pid, kind = layouts.HEADER.unpack(sample)
        when = self._boot_time + since_boot
        if kind == Kind.IOCTL:
            yield driver_samples.ioctl(sample, when)
        elif kind == Kind.DRIVER_OPEN:
            yield driver_samples.driver_open(sample, when)
        elif kind == Kind.DRIVER_CLOSE:
            yield driver_samples.driver_close(sample, when)
        elif kind == Kind.PROCESS_EXIT:
            self._uprobes.exited(pid)
            self._survivors.exited(pid)
            yield records.ProcessExit(when, pid)
        elif kind == Kind.MODULE_LOAD:
            yield self._images.module_load(sample, when, self._uprobes.describe)
        elif text := self._texts.unpack(sample, when):
            yield from self._records_of_text(text)

    def _records_of_text(self, sample: TextSample) -> Iterator[Record]:
        match sample.kind:
            case Kind.PROCESS:
                process = process_info(sample)
                if self._starts.is_query(sample.start_id):
                    process.role = "host"
                self._survivors.announced(sample.pid)
                yield from self._starts.introduce(process)
                yield process
            case Kind.RUNTIME:
                yield from self._starts.began(sample)
            case Kind.ROOTFS:
                yield self._starts.rootfs_found(sample)
            case Kind.LIBCUDA_MAP:
                yield from self._uprobes.probe_mapped(sample.pid, as_text(sample.path()))
            case Kind.LIBCUDA_FORK:
                self._uprobes.forked(sample.pid, sample.related_pid)
            case _:
                yield from self._hook_records.of(sample)

    def _tick(self) -> Iterator[Record]:
        self._next_tick = time.monotonic() + TICK_SECONDS
        self._boot_time = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        yield from self._tables.refresh()
        yield from self._new_losses()

    def _new_losses(self) -> Iterator[Record]:
        counters = self._sensor.map("losses")
        totals = {
            cause.name.lower(): U64.unpack(counters.lookup(U32.pack(cause), U64.size))[0]
            for cause in list(LossCause)[:-1]
        }
        totals["incomplete"] = self._texts.broken
        totals["probe_skipped"] = self._sensor.missed_runs("on_driver_call")
        for cause, total in totals.items():
            if total > self._losses_reported[cause]:
                yield records.Loss(cause, total - self._losses_reported[cause])
                self._losses_reported[cause] = total
