"""Enters successful allocations and frees in the graph, and reports memory and contexts.

The driver has no context object. A context begins with the first compute object under a channel
group, or under a channel that has no group, and ends when that or an ancestor goes.
"""

from gpuwarden.driver.call import Call
from gpuwarden.driver.decoder import Decoder
from gpuwarden.driver.gpus import GpuNames
from gpuwarden.driver.graph import Client, GpuObject, ObjectGraph
from gpuwarden.driver.numbers import Class, Escape, Family
from gpuwarden.driver.parties import party_for
from gpuwarden.driver.structs import Fields
from gpuwarden.model.events import Event
from gpuwarden.model.events.driver import ContextCreated, Location, MemoryAllocated

ADDRESSES_ONLY = 0x80000
LOCATION_SHIFT, LOCATION_MASK = 25, 0x3
HEAP_ALLOCATIONS = ("AllocSize", "AllocTiledPitchHeight", "AllocSizeRange")
FIRST_ENGINE_CLASS = 0x100

_LOCATIONS: dict[int | None, Location] = {
    Class.VIDEO_MEMORY: "video",
    Class.SYSTEM_MEMORY: "system",
    Class.EXTENDED_MEMORY: "system",
    Class.DEVICELESS_MEMORY: "system",
    Class.PINNED_MEMORY: "pinned",
}


class Lifecycle:
    def __init__(self, graph: ObjectGraph, gpus: GpuNames) -> None:
        self._graph = graph
        self._gpus = gpus

    def apply(self, call: Call, decoder: Decoder) -> Event | None:
        if call.escape in Escape.ALLOCATIONS and call.event.class_id is not None:
            return self._allocated(call, call.event.class_id, decoder)
        if call.escape == Escape.VID_HEAP_CONTROL:
            return self._heap_called(call, decoder)
        return None

    def freed(self, call: Call) -> None:
        if call.client and call.handle == call.client_handle:
            self._graph.remove_client(call.handle, "freed")
        elif call.client:
            self._graph.remove_object(call.client, call.handle)

    def _allocated(self, call: Call, class_id: int, decoder: Decoder) -> Event | None:
        answer = call.at_exit()
        handle = answer.get("hObjectNew", 0)
        if class_id in Class.CLIENTS:
            if handle and not self._is_claim_on_another(call, handle):
                self._graph.add_client(handle, call.actor, call.actor, call.record.file)
            return None
        client = call.client
        added = self._add(call, handle, class_id)
        if added:
            self._gpus.allocated(call, added)
            self._remember_aim(call, added)
        if class_id in _LOCATIONS:
            sizes = answer if call.escape == Escape.ALLOC_MEMORY else call.block_at_exit()
            return self._memory_allocated(call, handle, added, class_id, _size(sizes), decoder)
        family = class_id & 0xFF if class_id >= FIRST_ENGINE_CLASS else None
        if client and family == Family.GRAPHICS:
            client.has_graphics = True
        return self._compute_allocated(call, client) if family == Family.COMPUTE else None

    def _is_claim_on_another(self, call: Call, handle: int) -> bool:
        """Marks an answer that the driver cannot have given: another tenant's live client.

        Answers are read from the caller's memory, so it could otherwise pose as any owner. Where
        closes go unseen, the same thing may be an honest reuse of the handle.
        """
        graph = self._graph
        known = graph.client(handle)
        if known is None or known.file is None or not graph.sees_closes:
            return False
        holder = party_for(call.actor, known.owner, graph.is_in_doubt(known))
        if holder.relation != "foreign":
            return False
        holder.client = handle
        call.event.target = holder
        call.event.anomalies.append("handle_in_use")
        graph.doubt(known)
        return True

    def _add(self, call: Call, handle: int, class_id: int) -> GpuObject | None:
        if call.client is None:
            return None
        return self._graph.add_object(call.client, handle, call.handle, class_id)

    def _remember_aim(self, call: Call, added: GpuObject) -> None:
        target = call.event.target
        if target and target.client and target.access in ("debug", "profile"):
            client = self._graph.client(target.client) or self._graph.orphan(target.client)
            added.aim = (target.access, client) if client else None

    def _heap_called(self, call: Call, decoder: Decoder) -> Event | None:
        union: dict[str, Fields] = call.at_exit().get("data", {})
        member = next(iter(union), "")
        fields = union.get(member, {})
        handle, client = fields.get("hMemory", 0), call.client
        if member == "Free" and client:
            self._graph.remove_object(client, handle)
        if member != "AllocOsDesc" and member not in HEAP_ALLOCATIONS:
            return None
        class_id = Class.PINNED_MEMORY if member == "AllocOsDesc" else _heap_class(fields)
        added = self._add(call, handle, class_id)
        if class_id == Class.VIRTUAL_MEMORY:
            return None
        return self._memory_allocated(call, handle, added, class_id, _size(fields), decoder)

    def _memory_allocated(
        self,
        call: Call,
        handle: int,
        added: GpuObject | None,
        class_id: int,
        size: int | None,
        decoder: Decoder,
    ) -> MemoryAllocated:
        if call.client and added and size:
            self._graph.reserve(call.client, added, size)
        return MemoryAllocated(
            time=call.event.time,
            process=call.actor.process,
            container=call.actor.container,
            gpu=call.event.gpu,
            client=call.client_handle,
            handle=handle,
            class_=decoder.class_name(class_id),
            size=size,
            location=_LOCATIONS[class_id],
            reserved=self._graph.reserved_by(call.actor.process.pid),
        )

    def _compute_allocated(self, call: Call, client: Client | None) -> ContextCreated | None:
        anchor = client.objects.get(call.handle) if client else None
        if client is None or anchor is None:
            return None
        if anchor.parent and anchor.parent.class_id == Class.CHANNEL_GROUP:
            anchor = anchor.parent
        if anchor.context:
            return None
        anchor.context = ContextCreated(
            time=call.event.time,
            process=call.actor.process,
            container=call.actor.container,
            gpu=anchor.device.gpu,
            client=client.handle,
            handle=anchor.handle,
            class_=call.event.class_,
            libcuda=call.record.libcuda,
            graphics=client.has_graphics,
        )
        return anchor.context


def _heap_class(fields: Fields) -> int:
    """The class that the driver gives the object. At exit, `attr` says where it put the memory."""
    if fields.get("flags", 0) & ADDRESSES_ONLY:
        return Class.VIRTUAL_MEMORY
    is_system = fields.get("attr", 0) >> LOCATION_SHIFT & LOCATION_MASK
    return Class.SYSTEM_MEMORY if is_system else Class.VIDEO_MEMORY


def _size(fields: Fields) -> int | None:
    size: int | None = fields.get("size")
    return fields["limit"] + 1 if size is None and "limit" in fields else size
