"""The live source of records: the kernel's samples, and what must be looked up beside them."""

import os
import select
import subprocess
import time
from collections.abc import Iterator
from typing import Self

from gpuwarden.host import bundles, cgroups, procfs, runtimes
from gpuwarden.host.deadline import Deadline
from gpuwarden.model import records
from gpuwarden.model.errors import UserError, reason
from gpuwarden.model.records import Record
from gpuwarden.model.text import as_text
from gpuwarden.sensor import layouts, loader, samples
from gpuwarden.sensor.layouts import U32, U64, Kind, LossCause, Scope, Tag
from gpuwarden.sensor.modules import ModuleImages
from gpuwarden.sensor.objects import Ring
from gpuwarden.sensor.tables import KernelTables, SizesFor, Watch
from gpuwarden.sensor.uprobes import Uprobes

POLL_SECONDS = 0.05
TICK_SECONDS = 1.0
BATCH_BYTES = 1 << 18
IMAGE_RING_BYTES = 8 << 20


class LiveSensor:
    def __init__(self, watch: Watch, sizes_for: SizesFor) -> None:
        self._watch = watch
        loaded = loader.load_sensor(watch.scope)
        self._sensor = loaded.object
        self._records = Ring(self._sensor.map("records"))
        self._chunks = Ring(self._sensor.map("images"))
        self._waiter = select.epoll()
        self._waiter.register(self._records.descriptor, select.EPOLLIN)
        self._tables = KernelTables(self._sensor, watch, sizes_for)
        self._uprobes = Uprobes(loaded)
        self._images = ModuleImages()
        self._deadline = Deadline()
        self._losses_reported = dict.fromkeys(list(LossCause)[:-1], 0)
        self._has_backlog = False
        self._next_tick = 0.0
        self._boot_time = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._waiter.close()
        self._records.close()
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
            for program in loader.TRACEPOINT_PROGRAMS:
                self._sensor.attach(program)
        except OSError as error:
            raise loader.refused(error) from error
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
        yield from self._new_losses()

    def _batch(self) -> Iterator[Record]:
        batch, self._has_backlog = self._records.read(BATCH_BYTES)
        # Second, since an image's chunks precede its load record.
        for chunk in self._chunks.read(IMAGE_RING_BYTES)[0]:
            self._images.add_chunk(chunk)
        for sample in batch:
            yield from self._records_of(sample)

    def _records_of(self, sample: bytes) -> Iterator[Record]:
        since_boot, pid, kind = layouts.HEADER.unpack(sample)
        when = self._boot_time + since_boot
        if kind == Kind.IOCTL:
            yield samples.ioctl(sample, when)
        elif kind == Kind.DRIVER_OPEN:
            yield samples.driver_open(sample, when)
        elif kind == Kind.PROCESS_EXIT:
            self._uprobes.exited(pid)
            yield records.ProcessExit(when, pid)
        elif kind == Kind.MODULE_LOAD:
            yield self._images.module_load(sample, when, self._uprobes.describe)
        else:
            yield from self._records_of_text(samples.unpack_text(sample, when))

    def _records_of_text(self, sample: samples.TextSample) -> Iterator[Record]:
        match sample.kind:
            case Kind.PROCESS:
                yield samples.process_info(sample)
            case Kind.RUNTIME:
                yield from self._runtime_started(sample)
            case Kind.ROOTFS:
                yield records.Rootfs(sample.start_id, as_text(sample.path()))
            case Kind.LIBCUDA_MAP:
                yield from self._uprobes.probe_mapped(sample.pid, as_text(sample.path()))
            case Kind.LIBCUDA_FORK:
                self._uprobes.forked(sample.pid, sample.related_pid)
            case _:
                yield samples.hook_record(sample)

    def _runtime_started(self, sample: samples.TextSample) -> Iterator[Record]:
        invocation = runtimes.parse_invocation(sample.strings.get(Tag.ARGUMENT, []), sample.path())
        if invocation is None:
            return
        verb, container_id, folder = invocation
        bundle = bundles.Bundle(None, None, None, [])
        if folder:
            try:
                bundle = self._deadline.run(lambda: bundles.read_bundle(sample.pid, folder))
            except OSError as error:
                yield records.Gap(
                    f"A container's config.json could not be read ({reason(error)}), "
                    "so its image, pod and some hook stages are unknown."
                )
        yield records.RuntimeStart(
            sample.start_id, verb, container_id, as_text(folder) if folder else None, *bundle
        )

    def _tick(self) -> Iterator[Record]:
        self._next_tick = time.monotonic() + TICK_SECONDS
        self._boot_time = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        yield from self._tables.refresh()
        yield from self._new_losses()

    def _new_losses(self) -> Iterator[Record]:
        counters = self._sensor.map("losses")
        for cause, reported in self._losses_reported.items():
            (total,) = U64.unpack(counters.lookup(U32.pack(cause), U64.size))
            if total > reported:
                self._losses_reported[cause] = total
                yield records.Loss(cause.name.lower(), total - reported)
