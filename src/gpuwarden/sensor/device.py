"""The sensor's side of the device layer: all that is seen in libcuda."""

import os
import select
import time
from collections.abc import Iterable, Iterator

from gpuwarden.host.libcuda_calls import Action
from gpuwarden.model import records
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.cgroups import container_id_in
from gpuwarden.model.records import Record
from gpuwarden.sensor import layouts
from gpuwarden.sensor.fault_losses import lost
from gpuwarden.sensor.launches import Launches
from gpuwarden.sensor.layouts import Kind, Slot, Tag
from gpuwarden.sensor.libcuda_layouts import ALIAS
from gpuwarden.sensor.loader import Loaded
from gpuwarden.sensor.modules import ModuleImages
from gpuwarden.sensor.rings import Ring
from gpuwarden.sensor.text_samples import TextSample
from gpuwarden.sensor.uprobes import Uprobes

COLLECT_SECONDS = 5.0
LAST_PARSE_SECONDS = 20.0
PROCESS_LIMIT = 16384

KINDS = frozenset((Kind.MODULE_LOAD, Kind.LIBCUDA_CALL, Kind.KERNEL_ALIAS))
TEXT_KINDS = frozenset((Kind.LIBCUDA_MAP, Kind.LIBCUDA_FORK, Kind.IMAGE_SOURCE, Kind.KERNEL_NAME))
_CONTEXT_OPERATIONS: dict[Action, records.ContextOperation] = {
    Action.CREATE_CONTEXT: "create",
    Action.RETAIN_CONTEXT: "retain",
    Action.DESTROY_CONTEXT: "destroy",
}


class DeviceSensor:
    def __init__(self, loaded: Loaded, counts_work: bool) -> None:
        self._chunks = Ring(loaded.object.map("images").descriptor)
        self._uprobes = Uprobes(loaded, counts_work)
        self._images = ModuleImages()
        self._launches = Launches(loaded.object)
        self._tenants: BoundedCache[int, int] = BoundedCache(PROCESS_LIMIT)
        self._next_collection = 0.0
        self._gone: set[int] = set()
        self._unparsed_reported = 0
        self.descriptor = self._images.parser.fileno()  # readable when `poll` has something

    def close(self) -> None:
        self.stop()
        self._images.parser.close()
        self._chunks.close()

    def start(self, running: Iterable[int]) -> Iterator[Record]:
        yield from self._uprobes.probe_host()
        yield from self._uprobes.probe_running(running)

    def stop(self) -> None:
        self._uprobes.stop()

    def read_images(self) -> None:
        """Call it after reading a batch, and before handing on the batch's samples."""
        for chunk in self._chunks.read(self._chunks.end()):
            self._images.copies.add_chunk(chunk)

    def announced(self, process: records.ProcessInfo) -> None:
        self._tenants[process.pid] = hash(container_id_in(process.cgroup or "") or process.cgroup)

    def records_of(self, sample: bytes, kind: int, when: int) -> Iterator[Record]:
        if kind == Kind.KERNEL_ALIAS:
            _, pid, _, handle, same_as = ALIAS.unpack(sample)
            yield from self._launches.aliased(pid, handle, same_as, when)
            return
        _, pid, _, value, number, owner = layouts.LOAD.unpack(sample)
        probe = self._uprobes.describe(number)
        if kind == Kind.MODULE_LOAD:
            yield from self._images.module_load(sample, when, probe, self._tenants.get(pid))
        elif owner:
            self._launches.counter_made(pid, owner, value)
        elif operation := _CONTEXT_OPERATIONS.get(probe.action):
            yield records.ContextCall(when, pid, probe.function, probe.library, operation)

    def records_of_text(self, sample: TextSample) -> Iterator[Record]:
        match sample.kind:
            case Kind.LIBCUDA_MAP:
                yield from self._uprobes.probe_mapped(sample.pid, sample.objects.get(Slot.TARGET))
            case Kind.LIBCUDA_FORK:
                self._uprobes.forked(sample.pid, sample.related_pid)
            case Kind.IMAGE_SOURCE:
                self._images.sources.told(sample)
            case Kind.KERNEL_NAME:
                name = sample.text(Tag.REQUESTED)
                yield from self._launches.named(sample.pid, sample.number, name, sample.time)

    def exited(self, pid: int, when: int) -> Iterator[Record]:
        self._uprobes.exited(pid)
        self._tenants.pop(pid)
        yield from self._images.abandon(pid)
        yield from self._launches.collect(pid, when, is_last=True)

    def poll(self) -> Iterator[Record]:
        yield from self._images.catch_up()
        yield from map(records.ImageParsed, self._images.parser.poll())
        yield from self._new_losses()

    def tick(self) -> Iterator[Record]:
        """Only with no backlog, behind which a dead process's last records may be waiting."""
        self._uprobes.forget_dead_processes()
        if time.monotonic() >= self._next_collection:
            self._next_collection = time.monotonic() + COLLECT_SECONDS
            for pid in self._launches.pids():
                was_gone = pid in self._gone
                yield from self._launches.collect(pid, time.time_ns(), is_last=was_gone)
            # An exit that is still unreported at the next collection was lost.
            self._gone = {p for p in self._launches.pids() if not os.path.exists(f"/proc/{p}")}

    def finish(self) -> Iterator[Record]:
        for pid in self._launches.pids():
            yield from self._launches.collect(pid, time.time_ns(), is_last=True)
        yield from self._images.abandon_all()
        parser, give_up = self._images.parser, time.monotonic() + LAST_PARSE_SECONDS
        waiter = select.poll()
        waiter.register(self.descriptor, select.POLLIN)
        while parser.pending and (left := give_up - time.monotonic()) > 0:
            waiter.poll(left * 1000)
            yield from self.poll()
        yield from map(records.ImageParsed, parser.close())
        yield from self._new_losses()

    def _new_losses(self) -> Iterator[Record]:
        total = self._images.parser.dropped + self._images.unread
        if unparsed := total - self._unparsed_reported:
            self._unparsed_reported += unparsed
            yield lost("images_unparsed", unparsed)
