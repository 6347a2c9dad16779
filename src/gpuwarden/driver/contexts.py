"""Infers GPU contexts from driver objects, since the driver has no such object itself.

A context begins with the first compute object under a channel group, or under a channel that has
no group. It ends when that group or an ancestor is freed, or when its process exits.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from gpuwarden.model.events import Event
from gpuwarden.model.events.driver import ContextCreated, ContextDestroyed, DriverIoctl
from gpuwarden.model.identity import Actor

ALLOCATIONS = ("NV_ESC_RM_ALLOC", "NV_ESC_RM_ALLOC_OBJECT")
FREE = "NV_ESC_RM_FREE"
CHANNEL_GROUP = 0xA06C
DEVICE = 0x80
# A class's low byte tells its family, on GPUs both older and newer than the tables.
CHANNEL_FAMILY = 0x6F
COMPUTE_FAMILY = 0xC0

OBJECTS_PER_PROCESS = 8192
OBJECT_LIMIT = 262144

Handle = tuple[int, int]  # the client, and a handle within it


@dataclass(slots=True)
class _Object:
    parent: Handle | None
    class_id: int | None = None
    children: set[Handle] = field(default_factory=set)
    context: ContextCreated | None = None


class ContextTracker:
    def __init__(self) -> None:
        self._objects: dict[int | None, dict[Handle, _Object]] = {}
        self._total = 0
        self.untracked = 0

    def observe(self, call: DriverIoctl) -> Iterator[Event]:
        if call.outcome != "succeeded" or call.params is None:
            return
        if call.name == FREE and "hObjectOld" in call.params:  # a log may hold only the start
            freed = (call.params["hRoot"], call.params["hObjectOld"])
            actor = Actor(call.process, call.container)
            for context in self._remove(call.process.pid, freed):
                yield _destroyed(context, actor, call.time, "freed")
        elif call.name in ALLOCATIONS and call.class_id is not None:
            # The driver may choose the new handle.
            fields = call.params | (call.results or {})
            parent = (fields["hRoot"], fields["hObjectParent"])
            yield from self._allocated(call, call.class_id, parent, fields["hObjectNew"])

    def process_exited(self, actor: Actor, time: datetime | None) -> Iterator[Event]:
        objects = self._objects.pop(actor.process.pid, {})
        self._total -= len(objects)
        for entry in objects.values():
            if entry.context:
                yield _destroyed(entry.context, actor, time, "process_exit")

    def _allocated(
        self, call: DriverIoctl, class_id: int, parent: Handle, new: int
    ) -> Iterator[Event]:
        pid, family = call.process.pid, class_id & 0xFF
        if class_id in (DEVICE, CHANNEL_GROUP) or family == CHANNEL_FAMILY:
            handle = (parent[0], new)
            # A handle that is given out again was freed unseen, as by closing the device.
            for context in self._remove(pid, handle):
                yield _destroyed(context, Actor(call.process, call.container), call.time, "freed")
            self._add(pid, handle, parent, class_id)
        elif family == COMPUTE_FAMILY and class_id > 0xFF:
            yield from self._compute_allocated(call, parent)

    def _compute_allocated(self, call: DriverIoctl, handle: Handle) -> Iterator[Event]:
        owner = self._find_or_adopt(call.process.pid, handle)
        if owner is None:
            return
        group = self._objects[call.process.pid].get(owner.parent) if owner.parent else None
        if owner.parent and group and group.class_id == CHANNEL_GROUP:
            handle, owner = owner.parent, group
        if owner.context is None:
            owner.context = ContextCreated(
                time=call.time,
                process=call.process,
                container=call.container,
                client=handle[0],
                handle=handle[1],
                class_=call.class_,
            )
            yield owner.context

    def _find_or_adopt(self, pid: int | None, handle: Handle) -> _Object | None:
        """An object made before the watch began is taken for a child of its client."""
        client = (handle[0], handle[0])
        known = self._objects.get(pid, {}).get(handle)
        return known or self._add(pid, handle, None if handle == client else client, None)

    def _add(
        self, pid: int | None, handle: Handle, parent: Handle | None, class_id: int | None
    ) -> _Object | None:
        above = self._find_or_adopt(pid, parent) if parent else None
        count = len(self._objects.get(pid, ()))
        if count >= OBJECTS_PER_PROCESS or self._total >= OBJECT_LIMIT:
            self.untracked += 1
            return None
        objects = self._objects.setdefault(pid, {})
        self._total += handle not in objects
        entry = objects[handle] = _Object(parent, class_id)
        if above:
            above.children.add(handle)
        return entry

    def _remove(self, pid: int | None, handle: Handle) -> list[ContextCreated]:
        objects = self._objects.get(pid, {})
        contexts = []
        doomed = [handle]
        while doomed:
            handle = doomed.pop()
            entry = objects.pop(handle, None)
            if entry is None:
                continue
            self._total -= 1
            doomed.extend(entry.children)
            if entry.parent in objects:
                objects[entry.parent].children.discard(handle)
            if entry.context:
                contexts.append(entry.context)
        if not objects:
            self._objects.pop(pid, None)
        return contexts


def _destroyed(
    context: ContextCreated,
    actor: Actor,
    time: datetime | None,
    cause: Literal["freed", "process_exit"],
) -> ContextDestroyed:
    return ContextDestroyed(
        time=time,
        process=actor.process,
        container=actor.container,
        client=context.client,
        handle=context.handle,
        class_=context.class_,
        cause=cause,
    )
