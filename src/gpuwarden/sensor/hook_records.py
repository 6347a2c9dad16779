"""Makes the records of the hook layer from its samples."""

from collections.abc import Iterator
from typing import get_args

from msgspec.structs import replace

from gpuwarden.host.deadline import Deadline
from gpuwarden.model import records
from gpuwarden.model.records import Record
from gpuwarden.sensor.guarded import GuardedFiles
from gpuwarden.sensor.layouts import Kind, Operation, Role, Slot, Tag, TextFlag
from gpuwarden.sensor.resolver import Resolver, new_filesystem
from gpuwarden.sensor.starts import Starts
from gpuwarden.sensor.survivors import Survivors
from gpuwarden.sensor.text_samples import TextSample, hook_exec
from gpuwarden.sensor.verdicts import verdict_of

SOCKET_TYPE_MASK = 0xF

_JUDGED = (Kind.HOOK_MAP, Kind.HOOK_EXEC, Kind.CHANGE)  # their number is a verdict
_CHANGES: dict[int, records.Change] = {
    Operation[name.upper()]: name for name in get_args(records.Change)
}
_MOUNTS: dict[int, records.MountChange] = {
    Operation.MOUNT: "mount",
    Operation.BIND: "bind",
    Operation.MOVE_MOUNT: "bind",
    Operation.MOVE: "move",
    Operation.UNMOUNT: "unmount",
}
_TRACINGS: dict[int, records.Tracing] = {
    Operation.PTRACE: "ptrace",
    Operation.READ_PROCESS: "read_memory",
    Operation.WRITE_PROCESS: "write_memory",
}


class HookRecords:
    def __init__(self, starts: Starts, guarded: GuardedFiles, survivors: Survivors) -> None:
        self._starts = starts
        self._guarded = guarded
        self._survivors = survivors
        self._deadline = Deadline()

    def of(self, sample: TextSample) -> Iterator[Record]:
        verdict = verdict_of(sample.number) if sample.kind in _JUDGED else None
        if sample.operation in _CHANGES and not (verdict and verdict.action == "denied"):
            yield from self._guarded.changes_in(sample, _CHANGES[sample.operation])
        if sample.role != Role.HOOK or self._starts.is_query(sample.start_id):
            return
        resolver = Resolver(sample, self._starts.rootfs_of(sample.start_id), self._deadline)
        common = (sample.time, sample.pid, sample.hook_pid)
        target, requested = sample.objects.get(Slot.TARGET), sample.text(Tag.REQUESTED)
        high, low = divmod(sample.number, 1 << 32)
        match sample.kind:
            case Kind.HOOK_OPEN:
                yield records.HookOpen(*common, resolver.exact(target), requested, sample.number)
            case Kind.HOOK_MAP:
                yield records.HookMap(*common, resolver.exact(target), verdict)
            case Kind.HOOK_EXEC:
                yield replace(hook_exec(sample, resolver.exact(target)), verdict=verdict)
            case Kind.HOOK_FORK:
                self._survivors.forked(sample)
            case Kind.HOOK_SOCKET:
                yield records.HookSocket(*common, low, high & SOCKET_TYPE_MASK)
            case Kind.HOOK_PTRACE:
                request = low if high == Operation.PTRACE else None
                yield records.HookPtrace(*common, _TRACINGS[high], request, sample.related_pid)
            case Kind.CHANGE if sample.operation in _MOUNTS:
                yield replace(_mount(sample, resolver), verdict=verdict)
            case Kind.CHANGE:
                yield replace(_change(sample, resolver), verdict=verdict)


def _change(sample: TextSample, resolver: Resolver) -> records.HookChange:
    file, link = resolver.object(Slot.TARGET, Slot.TARGET_BASE)
    has_source = sample.operation in (Operation.RENAME, Operation.LINK)
    source, source_link = (
        resolver.object(Slot.SOURCE, Slot.SOURCE_BASE) if has_source else (None, None)
    )
    return records.HookChange(
        *(sample.time, sample.pid, sample.hook_pid),
        file,
        _CHANGES[sample.operation],
        sample.text(Tag.REQUESTED),
        source,
        link or source_link,
    )


def _mount(sample: TextSample, resolver: Resolver) -> records.HookMount:
    file, link = resolver.object(Slot.TARGET, Slot.TARGET_BASE)
    operation, source, source_link = _MOUNTS[sample.operation], None, None
    if operation == "mount" and Slot.SOURCE in sample.objects:
        source = new_filesystem(sample.objects[Slot.SOURCE])
    elif operation in ("bind", "move"):
        source, source_link = resolver.mount_source()
        if sample.operation == Operation.MOVE_MOUNT and source.origin == "anonymous":
            operation = "mount"
    return records.HookMount(
        *(sample.time, sample.pid, sample.hook_pid),
        file,
        operation,
        sample.text(Tag.REQUESTED),
        source,
        link or source_link,
        bool(sample.flags & TextFlag.HOST_NAMESPACE),
    )
