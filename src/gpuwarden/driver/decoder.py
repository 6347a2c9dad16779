"""Decodes one ioctl record into an event."""

import errno
from typing import Any

from gpuwarden.driver.abi import Abi, Operation
from gpuwarden.model import devices
from gpuwarden.model.events import moment
from gpuwarden.model.events.driver import DriverIoctl, Payload, Privilege
from gpuwarden.model.identity import Actor, Gpu
from gpuwarden.model.records import UNKNOWN_ERROR, Ioctl

ESCAPE_CONTROL = 0x2A
ESCAPE_ALLOC = 0x2B
# These announce parameters in NVIDIA's FINN serialisation, which has no C layout.
SERIALISED_CONTROL = 0x4
SERIALISED_ALLOC = 0x1
FIRMWARE_ADMIN_BITS = 0xC000
STATUS_FIELDS = ("status", "rmStatus", "Status")

Fields = dict[str, Any]


def gpu_of(device: str) -> Gpu | None:
    minor = None if device == devices.CONTROL else devices.gpu_minor(device)
    return None if minor is None else Gpu(minor)


def decode_ioctl(abi: Abi, record: Ioctl, actor: Actor, has_payloads: bool) -> DriverIoctl:
    is_uvm = devices.is_uvm(record.device)
    operation = (abi.table.uvm if is_uvm else abi.table.escapes).get(record.number)
    event = DriverIoctl(
        time=moment(record.time),
        process=actor.process,
        container=actor.container,
        gpu=gpu_of(record.device),
        device=record.device,
        request=record.request,
        number=record.number,
        name=operation.name if operation else None,
        wrapped=record.wrapped,
    )
    if record.result is not None and record.result < 0:
        event.outcome = "failed"
        if record.result != UNKNOWN_ERROR:
            event.error = errno.errorcode.get(-record.result, str(-record.result))
    if has_payloads:
        event.payload = _decode_payload(abi, record, operation, event)
    return event


def _decode_payload(
    abi: Abi, record: Ioctl, operation: Operation | None, event: DriverIoctl
) -> Payload:
    is_uvm = devices.is_uvm(record.device)
    size, layout = _layout(operation, None if is_uvm else record.size)
    if layout is None:
        return "unknown_layout"
    # Without the input, the output still names the class or control, which the driver leaves alone.
    given = record.after if record.before is None else record.before
    if given is None:
        return "unreadable"

    params = event.params = abi.structs.read(layout, given)
    if record.after is not None:
        after = params if record.after == given else abi.structs.read(layout, record.after)
        event.results = _changes(params, after)
        # After a negative return the status field is whatever the caller left in it.
        if record.result == 0:
            if len(record.after) < size and (end := record.block_after):
                after = after | abi.structs.read(layout, end, len(end) - size)
            _set_status(abi, after, event)

    whole = len(given) >= size
    if not is_uvm:
        whole &= _decode_target(abi, record, params, event)
    return "exit_only" if record.before is None else "whole" if whole else "partial"


def _layout(operation: Operation | None, stated_size: int | None) -> tuple[int, int | None]:
    """A stated size must be one that the table knows. Without one, the table's only size holds."""
    layouts = operation.layouts if operation else {}
    size = next(iter(layouts), 0) if stated_size is None else stated_size
    return size, layouts.get(size)


def _set_status(abi: Abi, after: Fields, event: DriverIoctl) -> None:
    for name in STATUS_FIELDS:
        if name in after:
            code = event.status_id = after[name] & 0xFFFFFFFF
            event.status = abi.table.statuses.get(code)
            event.outcome = "failed" if code else "succeeded"
            return


def _decode_target(abi: Abi, record: Ioctl, params: Fields, event: DriverIoctl) -> bool:
    """Names the control or class, and decodes its parameter block. True if none of that is lost."""
    stated_size = None
    if record.number == ESCAPE_CONTROL and "paramsSize" in params:
        event.control_id = params["cmd"]
        target = abi.table.controls.get(params["cmd"])
        event.control = target.name if target else None
        event.privilege = _control_privilege(params["cmd"], target)
        stated_size = params["paramsSize"]
        has_block = params["params"] and stated_size
        serialised = params["flags"] & SERIALISED_CONTROL
    elif "hClass" in params:
        event.class_id = params["hClass"]
        target = abi.table.classes.get(params["hClass"])
        if target:
            event.class_, event.privilege = target.name, target.privilege
        has_block = record.number == ESCAPE_ALLOC and params.get("pAllocParms")
        serialised = params.get("flags", 0) & SERIALISED_ALLOC
    else:
        return True
    if not has_block:
        return True

    size, layout = _layout(target, stated_size)
    given = record.block_after if record.block_before is None else record.block_before
    if layout is None or serialised or given is None:
        return False
    block = params["block"] = abi.structs.read(layout, given)
    if event.results is not None and record.block_after not in (None, given):
        event.results["block"] = _changes(block, abi.structs.read(layout, record.block_after))
    return record.block_before is not None and len(given) >= size


def _control_privilege(command: int, control: Operation | None) -> Privilege | None:
    # These go to the GPU's firmware undecoded, and the number itself holds the privilege.
    if command & FIRMWARE_ADMIN_BITS == FIRMWARE_ADMIN_BITS:
        return "admin"
    return control.privilege if control else None


def _changes(before: Fields, after: Fields) -> Fields:
    return {name: value for name, value in after.items() if before.get(name) != value}
