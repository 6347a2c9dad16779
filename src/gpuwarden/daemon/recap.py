"""The past records that later ones depend on. They open each piece of the rolling capture."""

import struct
from collections import OrderedDict, deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpuwarden.driver.layer import TRACKED
from gpuwarden.driver.numbers import Control, Escape, Uvm
from gpuwarden.model import devices, records
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.cgroups import container_id_in
from gpuwarden.sources.capture import frame

START_LIMIT = 2048
FRESH_STARTS = 8  # their first process may be yet to come
FACT_LIMIT = 64
AWAITED_LIMIT = 1024
PROCESS_SHARE = 8  # one process may fill an eighth of the room for deeds

CONTROLS = TRACKED | {Control.SET_INHERITED_SHARE_POLICY, Control.SHARE_OBJECT}
MAPPINGS = (
    *(Escape.MAP_MEMORY, Escape.UNMAP_MEMORY, Escape.UPDATE_MAPPING),
    *(Escape.MAP_MEMORY_DMA, Escape.UNMAP_MEMORY_DMA),
)
UVM_COMMANDS = (Uvm.INITIALIZE, Uvm.REGISTER_GPU, Uvm.REGISTER_GPU_VASPACE, Uvm.REGISTER_CHANNEL)
DEEDS = records.HookRecord | records.DriverOpen | records.DriverClose | records.ContextCall
_CONTROL_ID = struct.Struct("<8xI")

Kept = tuple[int, bytes]  # a record's place in the stream, and its frame


@dataclass(slots=True)
class _Start:
    kept: list[Kept]
    origin: "_Start | None" = None  # the container's creation, for an `exec` into it


@dataclass(slots=True)
class _Process:
    info: Kept
    start: _Start | None
    deeds: list[Kept] = field(default_factory=list)
    folds: dict[tuple[int, int], Kept] = field(default_factory=dict)  # what Repeats refer to
    deed_bytes: int = 0
    left_out: int = 0


class Recap:
    """Half of its room is for who the living processes are, and half for what they first did."""

    def __init__(self, byte_limit: int) -> None:
        self._half = byte_limit // 2
        self._place = 0
        self._source = b""
        self._facts: dict[object, Kept] = {}
        self._starts: BoundedCache[int, _Start] = BoundedCache(START_LIMIT)
        self._containers: BoundedCache[str, _Start] = BoundedCache(START_LIMIT)
        self._fresh = deque[_Start](maxlen=FRESH_STARTS)
        self._processes = OrderedDict[int, _Process]()
        self._info_bytes = 0
        self._deed_bytes = 0
        self.awaited: set[str | None] = set()  # loads that are reported once they are parsed

    def observe(self, record: records.Record, framed: bytes) -> None:
        self._place += 1
        kept = (self._place, framed)
        match record:
            case records.Ioctl():
                if _shapes_objects(record):
                    self._did(record.pid, kept)
                elif record.fold:
                    self._folded(record.pid, record.fold, kept)
            case records.Repeats():
                if record.is_last:
                    self._table_closed(record.pid, record.table)
            case records.ModuleLoad():
                if record.awaits_code and len(self.awaited) < AWAITED_LIMIT:
                    self.awaited.add(record.sha256)
                bare = replace(record, code=None, awaits_code=False)
                self._did(record.pid, (self._place, frame(bare)))
            case records.ImageParsed():
                self.awaited.discard(record.code.sha256)
            case records.ProcessInfo():
                self._process_seen(record, kept)
            case records.ProcessExit():
                self._forget(record.pid)
            case records.RuntimeStart():
                is_new = record.verb in records.CREATING_VERBS
                origin = None if is_new else self._containers.get(record.container_id)
                self._starts[record.start_id] = self._started(record.container_id, kept, origin)
            case records.ContainerFound():
                self._started(record.container_id, kept, None)
            case records.Rootfs():
                if start := self._starts.get(record.start_id):
                    start.kept[1:] = [kept]
            case records.SourceInfo():
                self._source = framed
            case records.Loss():
                # It is counted in its own piece, but still casts doubt on what preceded it.
                doubt = records.Loss(record.cause, 0, record.layer)
                self._facts[records.Loss, record.cause] = (self._place, frame(doubt))
            case _ if isinstance(record, DEEDS):
                self._did(record.pid, kept)
            case _ if not hasattr(record, "time") and not hasattr(record, "pid"):
                # A standing fact, as the driver's version is.
                key = (type(record), getattr(record, "layer", getattr(record, "note", None)))
                if key in self._facts or len(self._facts) < FACT_LIMIT:
                    self._facts[key] = kept

    def opening(self) -> bytes:
        """Empty at the start of the stream."""
        if not self._place:
            return b""
        kept = dict(self._facts.values())
        starts = list(self._fresh)
        left_out = 0
        for process in self._processes.values():
            kept.update([process.info, *process.deeds, *process.folds.values()])
            left_out += process.left_out
            starts += filter(None, [process.start])
        room = self._half
        for start in starts:
            for place, framed in start.kept + (start.origin.kept if start.origin else []):
                if place not in kept and len(framed) <= room:
                    kept[place] = framed
                    room -= len(framed)
                left_out += place not in kept
        frames = [kept[place] for place in sorted(kept)]
        if left_out:
            note = "Part of what preceded this piece is left out, so some owners are unknown."
            frames += [frame(records.Loss("recap_full", 0)), frame(records.Gap(note))]
        return b"".join([self._source, frame(records.Recap(len(frames))), *frames])

    def _started(self, container_id: str, kept: Kept, origin: _Start | None) -> _Start:
        start = _Start([kept], origin)
        self._containers[container_id] = origin or start
        self._fresh.append(start)
        return start

    def _process_seen(self, record: records.ProcessInfo, kept: Kept) -> None:
        start = self._starts.get(record.start_id) or self._containers.get(
            container_id_in(record.cgroup or "") or ""
        )
        process = self._processes.get(record.pid)
        if process:
            if process.deeds:  # they were done under the old name
                self._did(record.pid, process.info)
            self._info_bytes -= len(process.info[1])
            process.info, process.start = kept, start
        else:
            self._processes[record.pid] = _Process(kept, start)
        self._info_bytes += len(kept[1])
        while self._info_bytes > self._half:
            self._forget(next(iter(self._processes)))

    def _did(self, pid: int | None, kept: Kept) -> None:
        if process := self._active(pid):
            if not process.left_out and self._take_room(process, len(kept[1])):
                process.deeds.append(kept)
            else:
                process.left_out += 1

    def _folded(self, pid: int | None, fold: tuple[int, int], kept: Kept) -> None:
        if process := self._active(pid):
            self._take_room(process, -len(process.folds.pop(fold, (0, b""))[1]))
            # Deeds matter more, so these never take the last half of a process's room.
            is_modest = process.deed_bytes + len(kept[1]) < self._half // PROCESS_SHARE // 2
            if is_modest and self._take_room(process, len(kept[1])):
                process.folds[fold] = kept

    def _table_closed(self, pid: int, table: int) -> None:
        if process := self._active(pid):
            for fold in [fold for fold in process.folds if fold[0] == table]:
                self._take_room(process, -len(process.folds.pop(fold)[1]))

    def _active(self, pid: int | None) -> _Process | None:
        if pid is None or pid not in self._processes:
            return None
        self._processes.move_to_end(pid)
        return self._processes[pid]

    def _take_room(self, process: _Process, size: int) -> bool:
        room = min(self._half - self._deed_bytes, self._half // PROCESS_SHARE - process.deed_bytes)
        if size <= room:
            process.deed_bytes += size
            self._deed_bytes += size
        return size <= room

    def _forget(self, pid: int) -> None:
        if process := self._processes.pop(pid, None):
            self._info_bytes -= len(process.info[1])
            self._deed_bytes -= process.deed_bytes


def _shapes_objects(call: records.Ioctl) -> bool:
    if call.result != 0:
        return False
    if devices.is_uvm(call.device):
        return call.number in UVM_COMMANDS
    if call.number != Escape.CONTROL:
        return call.number not in MAPPINGS
    argument = call.before or b""
    return len(argument) >= _CONTROL_ID.size and _CONTROL_ID.unpack_from(argument)[0] in CONTROLS
