"""The live source of records: the kernel's samples, and what must be looked up beside them."""

import itertools
import os
import select
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from gpuwarden.host import cgroups, portable, procfs
from gpuwarden.model import records
from gpuwarden.model.errors import UserError, reason
from gpuwarden.model.records import Record
from gpuwarden.model.text import as_text
from gpuwarden.sensor import device, driver_samples, layouts, loader
from gpuwarden.sensor.attach import Attachments
from gpuwarden.sensor.faults import FaultOptions, Faults
from gpuwarden.sensor.folds import Folds
from gpuwarden.sensor.hook_records import HookRecords
from gpuwarden.sensor.layouts import U32, U64, Kind, Scope, Topic
from gpuwarden.sensor.losses import Losses
from gpuwarden.sensor.rings import Merge, Ring
from gpuwarden.sensor.starts import Starts
from gpuwarden.sensor.survivors import Survivors
from gpuwarden.sensor.tables import KernelTables, SizesFor, Watch
from gpuwarden.sensor.text_samples import TextSample, TextUnpacker, process_info

POLL_SECONDS = 0.07  # a finding is due in 100 ms, and waking is most of the idle cost
QUIET_POLLS = 4  # `run` has one, as it also waits for its command
TICK_SECONDS = 1.0
BATCH_BYTES = 1 << 18
HELD_BYTES = 1 << 21
KIND_AT = layouts.HEADER.spans["kind"][0]

# From a driver version to the numbers of the calls that no flood may hide, by call_space.
NotableFor = Callable[[str | None], Iterable[set[int]]]


class LiveSensor:
    def __init__(
        self,
        watch: Watch,
        sizes_for: SizesFor,
        faults: FaultOptions | None = None,
        notable_for: NotableFor = lambda _: (),
    ) -> None:
        self._watch = watch
        self._sizes_for, self._notable_for = sizes_for, notable_for
        loaded = self._load()
        self._sensor = loaded.object
        self._rings = [
            Ring(self._sensor.map(name).descriptor)
            for name in ("records", "rare_records", "runtime_records")
        ]
        self._records, self._rare, self._runtime_records = self._rings
        self._merge = Merge[Iterable[Record]](self._records)
        # Each with the ends that the main and the rare ring had when it was learnt.
        self._learnt: deque[tuple[int, int, Iterable[Record]]] = deque()
        self._waiter = select.epoll()
        for ring in self._rings:
            self._waiter.register(ring.descriptor, select.EPOLLIN)
        self._notable = self._sensor.map("notable_calls")
        self._tables = KernelTables(self._sensor, watch, self._follow_version)
        self._folds = Folds(self._sensor.map("fold_tables"))
        self._device = device.DeviceSensor(loaded, watch.launches)
        self._waiter.register(self._device.descriptor, select.EPOLLIN)
        # Stand-in devices have no driver to probe.
        self._attachments = Attachments(loaded, watch.may_go_deep and not watch.stand_ins)
        self._texts = TextUnpacker()
        self._starts = Starts()
        self._faults = Faults(
            watch.scope, watch.cgroup, faults or FaultOptions(), self._starts.introduce
        )
        self._survivors = Survivors()
        self._hook_records = HookRecords(self._starts, self._tables.guarded, self._survivors)
        self._losses = Losses(self._sensor)
        self._has_backlog = False
        self._next_tick = 0.0
        self._boot_time = 0

    def _load(self) -> loader.Loaded:
        return loader.load_sensor(self._watch.scope, self._watch.may_go_deep)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._faults.close()
        self._waiter.close()
        self._device.close()
        for ring in self._rings:
            ring.close()
        self._sensor.close()

    def start(self) -> list[Record]:
        """Attaches, and returns the records that open the stream."""
        scope, cgroup = self._watch.scope, self._watch.cgroup
        stand_ins = {name: as_text(path) for name, path in self._watch.stand_ins.items()}
        described = f"cgroup {as_text(cgroup)}" if cgroup else scope.name.lower()
        opening: list[Record] = [
            records.SourceInfo(
                "sensor", "full", procfs.node_name(), described, stand_ins, positional_ids=False
            )
        ]
        try:
            opening += self._tick()
            opening += self._attachments.start()
        except OSError as error:
            raise loader.refused(error) from error
        self._starts.watch_began()
        running = []
        if scope != Scope.TREE:
            running = cgroups.pids_under(cgroup) if cgroup else procfs.all_pids()
        opening += self._device.start(running)
        opening += self._faults.start()
        return opening

    def launch(self, command: list[str]) -> subprocess.Popen[bytes]:
        """Starts a command that the kernel follows from its first instruction."""
        lineages = self._sensor.map("lineages")
        own_task = portable.pidfd_open(os.getpid())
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
        is_behind = self._has_backlog or self._learnt
        if not is_behind and self._records.end() - self._records.position < BATCH_BYTES:
            yield from self._wait()
        yield from self._batch()
        for record in self._device.poll():
            # A result must not overtake a load that is held, nor a late load its process's exit.
            is_result = type(record) is records.ImageParsed
            yield from self._after_backlog((record,)) if is_result else (record,)
        yield from self._faults.poll(self._has_backlog)
        yield from self._attachments.follow_driver()
        yield from self._after_backlog(self._survivors.due())
        # Behind a backlog, a dead process's last records may still be waiting.
        if time.monotonic() >= self._next_tick:
            yield from self._tick()
            if not self._has_backlog:
                yield from self._device.tick()
                yield from self._folds.so_far(self._boot_time)

    def finish(self) -> Iterator[Record]:
        """Stops the programs, and yields all that they left."""
        self._device.stop()
        self._sensor.detach_all()
        yield from self._batch()
        while self._has_backlog:
            yield from self._batch()
        yield from self._folds.so_far(self._boot_time)
        yield from self._device.finish()
        yield from self._faults.finish()
        yield from self._survivors.due(is_last_call=True)
        yield from self._losses.new(self._texts.broken)

    def _wait(self) -> Iterator[Record]:
        """Looks often, so that findings are prompt, and does little, so that rest is cheap."""
        for _ in range(1 if self._watch.scope == Scope.TREE else QUIET_POLLS):
            is_woken = self._waiter.poll(POLL_SECONDS)
            if is_woken or any(ring.end() != ring.position for ring in self._rings):
                return
            if faults := list(self._faults.poll(False)):
                yield from faults
                return

    def _batch(self) -> Iterator[Record]:
        return self._faults.passing(self._kernel_batch())

    def _kernel_batch(self) -> Iterator[Record]:
        """Each ring is read after those whose records its own may precede."""
        end = self._records.end()
        rare_end = self._rare.end()
        rare = self._rare.read(
            min(rare_end, self._rare.position + HELD_BYTES - self._merge.held_bytes)
        )
        self._device.read_images()
        for sample in self._runtime_records.read(self._runtime_records.end()):
            yield from self._records_of(sample)
        for sample in rare:
            self._hold(sample)
        while self._learnt and self._learnt[0][1] <= self._rare.position:
            place, _, found = self._learnt.popleft()
            self._merge.hold(place, found)

        is_rare_left = self._rare.position < rare_end
        until = min(end, self._records.position + BATCH_BYTES)
        if is_rare_left:
            until = min(until, self._merge.last_place())
        for item in self._merge.release(until):
            if isinstance(item, list):
                yield from self._records_of_run(item)
            else:
                yield from item
        is_left = is_rare_left or self._records.position < end
        self._has_backlog = is_left or bool(self._merge or self._learnt)

    def _hold(self, sample: bytes) -> None:
        """What a hook touched is looked up at once, however long its record must wait."""
        found: Iterable[Record] = self._records_of_run([sample])
        if sample[KIND_AT] not in (Kind.IOCTL, Kind.REPEATS):
            found = tuple(found)
        self._merge.hold(self._merge.place_of(sample), found, len(sample))

    def _after_backlog(self, found: Iterable[Record]) -> Iterable[Record]:
        """For what is learnt outside the rings, and must not overtake them."""
        if not (learnt := tuple(found)):
            return ()
        # A blocked output can stall a batch for long, so its ends may be far out of date.
        ends = (self._records.end(), self._rare.end())
        is_all_read = ends == (self._records.position, self._rare.position)
        if is_all_read and not (self._merge or self._learnt):
            return learnt
        self._learnt.append((*ends, learnt))
        return ()

    def _records_of_run(self, samples: list[bytes]) -> Iterator[Record]:
        ioctl_kind, unpack = Kind.IOCTL.value, driver_samples.ioctl
        for sample in samples:
            if sample[KIND_AT] == ioctl_kind:
                call = unpack(sample, self._boot_time)
                if call.fold:
                    self._folds.opened(*call.fold)
                yield call
            else:
                yield from self._records_of(sample)

    def _records_of(self, sample: bytes) -> Iterator[Record]:
        since_boot, pid, kind = layouts.HEADER.unpack(sample)
        when = self._boot_time + since_boot
        if kind == Kind.REPEATS:
            yield self._folds.closed(sample, self._boot_time)
        elif kind == Kind.FLOOD:
            yield records.Flood(when, pid)
        elif kind == Kind.DRIVER_OPEN:
            yield driver_samples.driver_open(sample, when)
        elif kind == Kind.DRIVER_CLOSE:
            yield driver_samples.driver_close(sample, when)
        elif kind == Kind.PROCESS_EXIT:
            yield from self._device.exited(pid, when)
            self._survivors.exited(pid)
            yield records.ProcessExit(when, pid)
        elif kind in device.KINDS:
            yield from self._device.records_of(sample, kind, when)
        elif text := self._texts.unpack(sample, when):
            yield from self._records_of_text(text)

    def _records_of_text(self, sample: TextSample) -> Iterator[Record]:
        match sample.kind:
            case Kind.PROCESS:
                process = process_info(sample)
                if self._starts.is_query(sample.start_id):
                    process.role = "host"
                self._survivors.announced(sample.pid)
                self._device.announced(process)
                yield from self._starts.introduce(process)
                yield process
            case Kind.RUNTIME:
                yield from self._starts.began(sample)
            case Kind.ROOTFS:
                yield self._starts.rootfs_found(sample)
            case kind if kind in device.TEXT_KINDS:
                yield from self._device.records_of_text(sample)
            case _:
                yield from self._hook_records.of(sample)

    def _tick(self) -> Iterator[Record]:
        self._next_tick = time.monotonic() + TICK_SECONDS
        self._boot_time = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        yield from self._tables.refresh()
        yield from self._after_backlog(self._losses.new(self._texts.broken))

    def _follow_version(self, version: str | None) -> tuple[dict[int, int], dict[int, int]]:
        listed = (
            space << 32 | number
            for space, numbers in enumerate(self._notable_for(version))
            for number in sorted(numbers)
        )
        # A table with more than there are topics would have some calls share one.
        topics = itertools.cycle(range(Topic.FIRST_LISTED, Topic.COUNT))
        self._notable.replace_contents({U64.pack(key): U32.pack(next(topics)) for key in listed})
        return self._sizes_for(version)
