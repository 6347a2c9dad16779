"""Learns which GPU a device object stands for, from the answers that its tenant was given.

A workload can forge those answers, so what one tenant was told never names another's GPU.
"""

import re
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from msgspec.structs import replace

from gpuwarden.driver.call import Call
from gpuwarden.driver.graph import GpuObject, ObjectGraph
from gpuwarden.driver.numbers import Class, Control, Escape, Uvm
from gpuwarden.driver.parties import Tenant, tenant_of
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.identity import Gpu

TENANT_LIMIT = 1024
GPU_LIMIT = 32  # the driver's own
UUID_BYTES = 16
NAMING_CONTROLS = (Control.GET_ID_INFO, Control.GET_ID_INFO_V2, Control.GET_GID_INFO)

_UUID_TEXT = re.compile(rb"GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_REGISTERED_OBJECT: dict[int | None, str] = {
    Uvm.REGISTER_GPU_VASPACE: "hVaSpace",
    Uvm.REGISTER_CHANNEL: "hChannel",
    Uvm.REGISTER_GPU: "hSmcPartRef",
}
NAMING_CALLS = (Escape.CARD_INFO, *_REGISTERED_OBJECT)


@dataclass(slots=True)
class _Numbering:
    """The driver numbers a GPU three ways: by instance, by id and by device minor."""

    ids: BoundedCache[int, int] = field(default_factory=lambda: BoundedCache(GPU_LIMIT))
    minors: dict[int, int] = field(default_factory=dict)


class GpuNames:
    def __init__(self, graph: ObjectGraph) -> None:
        self._graph = graph
        self._numberings: BoundedCache[Tenant, _Numbering] = BoundedCache(TENANT_LIMIT)

    def observe(self, call: Call) -> None:
        """Takes what it can from a call that succeeded."""
        control = call.event.control_id
        if control in (Control.GET_ID_INFO, Control.GET_ID_INFO_V2):
            answer = call.block_at_exit()
            if "deviceInstance" in answer:
                self._numbering(call).ids[answer["deviceInstance"]] = answer["gpuId"]
        elif control == Control.GET_GID_INFO and call.subject and not call.event.owner:
            answer = call.block_at_exit()
            if uuid := _uuid_in(bytes.fromhex(answer.get("data", ""))[: answer.get("length")]):
                _learn(call.subject, uuid=uuid)
        elif call.escape == Escape.CARD_INFO:
            cards = call.at_exit().get("items", [])[:GPU_LIMIT]
            minors = {card["gpu_id"]: card["minor_number"] for card in cards if card["valid"]}
            self._numbering(call).minors = minors
        elif call.uvm in _REGISTERED_OBJECT:
            self._registered(call)

    def allocated(self, call: Call, added: GpuObject) -> None:
        if added.class_id == Class.DEVICE and "deviceId" in call.block:
            numbering = self._numbering(call)
            gpu_id = numbering.ids.get(call.block["deviceId"])
            if gpu_id in numbering.minors:
                _learn(added, minor=numbering.minors[gpu_id])
        elif added.class_id == Class.GPU_INSTANCE and "swizzId" in call.block:
            _learn(added, gpu_instance=call.block["swizzId"], compute_instance=None)
        elif added.class_id == Class.COMPUTE_INSTANCE and "execPartitionId" in call.block:
            _learn(added, compute_instance=call.block["execPartitionId"])
        elif call.escape == Escape.ALLOC_MEMORY and call.event.gpu:
            _learn(added, minor=call.event.gpu.minor)  # it is sent to the GPU's own node

    def _registered(self, call: Call) -> None:
        params = call.params
        given = params.get("gpuUuid") or params.get("gpu_uuid") or {}
        uuid = _uuid_in(bytes.fromhex(given.get("uuid", "")))
        if uuid is None:
            return
        handle = params.get(_REGISTERED_OBJECT[call.uvm], 0)
        named = self._graph.find(params.get("hClient", 0), handle)
        if named is None or (call.event.target and call.event.target.process):
            call.event.gpu = call.event.gpu or Gpu(uuid=uuid)
            return
        # Under MIG, UVM is given the instance's UUID. That of the GPU is kept if it is known.
        if named.device.gpu is None or named.device.gpu.uuid is None:
            _learn(named, uuid=uuid)
        call.event.gpu = named.device.gpu

    def _numbering(self, call: Call) -> _Numbering:
        tenant = tenant_of(call.actor)
        numbering = self._numberings[tenant] = self._numberings.get(tenant) or _Numbering()
        return numbering


def _learn(below_device: GpuObject, **facts: Any) -> None:
    below_device.device.gpu = replace(below_device.device.gpu or Gpu(), **facts)


def _uuid_in(data: bytes) -> str | None:
    if len(data) == UUID_BYTES:
        return f"GPU-{UUID(bytes=data)}" if any(data) else None
    match = _UUID_TEXT.match(data)
    return match[0].decode() if match else None
