"""Decodes one ioctl record into an event, knowing nothing of the calls before it."""

import errno
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from gpuwarden.driver.abi import Abi, Operation
from gpuwarden.driver.numbers import Class, Escape, Status, Uvm
from gpuwarden.driver.structs import Fields
from gpuwarden.driver.tampering import changed_inputs
from gpuwarden.model import devices
from gpuwarden.model.events import moment
from gpuwarden.model.events.driver import Anomaly, DriverIoctl, Payload, Privilege, Route
from gpuwarden.model.identity import Actor, Gpu
from gpuwarden.model.records import UNKNOWN_ERROR, Ioctl, Payloads

NVIDIA_MAGIC = 0x46
READ_AND_WRITE = 3
ARGUMENT_LIMIT = 256  # of a longer one, the sensor copies the start and the end
# These announce parameters in NVIDIA's FINN serialisation, which has no C layout.
SERIALISED_CONTROL = 0x4
SERIALISED_ALLOC = 0x1
GSP_LEGACY_BIT = 0x8000
GSP_LEGACY_ADMIN_BIT = 0x4000
REMEMBERED = 1024  # requests, and controls
STATUS_FIELDS = ("status", "rmStatus", "Status")
# Their `status` is the state of a GPU or of its memory, not a verdict on the call.
REPORTS_OF_STATE = (Escape.STATUS_CODE, Escape.NUMA_INFO, Escape.SET_NUMA_STATUS)


@lru_cache(maxsize=256)
def gpu_of(device: str) -> Gpu | None:
    minor = devices.gpu_minor(device)
    return None if minor is None else Gpu(minor)


class _Request(NamedTuple):
    """What follows from a call's device and request alone."""

    pattern: DriverIoctl
    is_uvm: bool
    operation: Operation | None
    size: int
    layout: int | None
    status_field: str | None


# Its entry in the table, and the event's control, privilege, interface and route.
_Control = tuple[Operation | None, str | None, Privilege | None, str, Route | None]


class Decoder:
    def __init__(self, abi: Abi, is_exact: bool) -> None:
        self.abi = abi
        # A size that another version's table lacks may be right for this one.
        self._is_exact = is_exact
        self._table = abi.table
        self._read = abi.structs.read
        self._request = lru_cache(REMEMBERED)(self._describe)
        self._control = lru_cache(REMEMBERED)(self._describe_control)

    def class_name(self, class_id: int | None) -> str | None:
        known = None if class_id is None else self._table.classes.get(class_id)
        return known.name if known else None

    def _describe(self, device: str, request: int, number: int, stated_size: int) -> _Request:
        is_uvm = devices.is_uvm(device)
        operation = (self._table.uvm if is_uvm else self._table.escapes).get(number)
        size, layout = _layout(operation, None if is_uvm else stated_size)
        anomalies: list[Anomaly] = []
        if not is_uvm:
            if request >> 8 & 0xFF != NVIDIA_MAGIC:
                anomalies.append("odd_magic")
            if request >> 30 != READ_AND_WRITE:
                anomalies.append("odd_direction")
            if layout is None and operation and operation.layouts and self._is_exact:
                anomalies.append("wrong_size")
        name, privilege = _name_and_privilege(operation)
        pattern = DriverIoctl(
            gpu=gpu_of(device),
            device=device,
            request=request,
            number=number,
            name=name,
            privilege=privilege,
            anomalies=anomalies,
        )
        fields = () if layout is None else self.abi.structs.names(layout)
        status = next((field for field in STATUS_FIELDS if field in fields), None)
        if not is_uvm and number in REPORTS_OF_STATE:
            status = None
        return _Request(pattern, is_uvm, operation, size, layout, status)

    def decode(self, record: Ioctl, actor: Actor, payloads: Payloads = "full") -> DriverIoctl:
        request = self._request(record.device, record.request, record.number, record.size)
        pattern, is_uvm, operation, _, layout, _ = request
        event = replace(pattern)
        event.time = moment(record.time)
        event.process, event.container = actor
        event.wrapped, event.verdict = record.wrapped, record.verdict
        event.anomalies, event.changed_inputs = pattern.anomalies.copy(), []
        if record.result is not None and record.result < 0:
            event.outcome = "failed"
            if record.result != UNKNOWN_ERROR:
                event.error = errno.errorcode.get(-record.result) or str(-record.result)
        if payloads == "none":
            return event

        if record.result is None:
            event.anomalies.append("never_returned")
        if is_uvm and record.number == Uvm.DEINITIALIZE:  # it has no argument
            event.payload, event.params = "whole", {}
            event.outcome = "succeeded" if record.result == 0 else event.outcome
        elif operation is None or layout is None:
            event.payload = "unknown_layout"
        else:
            event.payload = self._decode_payload(record, event, request, operation, layout)
        if payloads == "envelopes" and "unreadable_block" in event.anomalies:
            event.anomalies.remove("unreadable_block")  # this source never has one
        if event.results and (changed := changed_inputs(event, is_uvm)):
            event.changed_inputs = changed
            event.anomalies.append("input_changed")
        if record.copies_differ:
            # The event shows the driver's copy. Which of its fields differed is not recorded.
            event.changed_inputs = [*event.changed_inputs, "params" if is_uvm else "block"]
            event.anomalies.append("copies_differ")
        return event

    def _decode_payload(
        self,
        record: Ioctl,
        event: DriverIoctl,
        request: _Request,
        operation: Operation,
        layout: int,
    ) -> Payload:
        size, is_uvm = request.size, request.is_uvm
        given, given_end = record.before, record.block_before
        # Without the input, the output still names the class or control: the driver keeps those.
        if given is None:
            given, given_end = record.after, record.block_after
        if given is None:
            return "unreadable"
        if len(given) < size and given_end is None:
            given_end = record.block_after

        params = event.params = self._argument(operation, layout, size, given, given_end)
        if record.after is not None:
            if record.after == given and (len(given) >= size or record.block_after == given_end):
                after, event.results = params, {}
            else:
                after = self._argument(operation, layout, size, record.after, record.block_after)
                event.results = _changes(params, after)
            # After a negative return the status field is whatever the caller left in it.
            if record.result == 0:
                self._set_status(event, after, request)

        is_whole = len(given) >= size
        if not is_uvm and record.number == Escape.CONTROL:
            is_whole &= self._decode_control(record, event, params)
        elif not is_uvm and "hClass" in params:
            is_whole &= self._decode_allocation(record, event, params)
        return "exit_only" if record.before is None else "whole" if is_whole else "partial"

    def _argument(
        self, operation: Operation, layout: int, size: int, start: bytes, end: bytes | None
    ) -> Fields:
        if operation.is_array:
            step = next(iter(operation.layouts))
            offsets = range(0, min(size, len(start)) - step + 1, step)
            return {"items": [self._read(layout, start, at) for at in offsets]}
        fields = self._read(layout, start)
        if end and len(start) < size and size > ARGUMENT_LIMIT:
            fields |= self._read(layout, end, len(end) - size)
        return fields

    def _set_status(self, event: DriverIoctl, after: Fields, request: _Request) -> None:
        if request.status_field is None:
            event.outcome = "succeeded"
        elif (status := after.get(request.status_field)) is not None:
            code = event.status_id = status & 0xFFFFFFFF
            event.status = self._table.statuses.get(code)
            is_refusal = code and not (request.is_uvm and code == Status.NOTHING_TO_DO)
            event.outcome = "failed" if is_refusal else "succeeded"

    def _describe_control(self, command: int) -> _Control:
        control = self._table.controls.get(command)
        name, privilege = _name_and_privilege(control)
        described = DriverIoctl(privilege=privilege)
        interface = command >> 16
        # NV0041 is the interface of memory, whatever class has that number.
        named = None if interface == Class.CLIENT else self.class_name(interface)
        if command & GSP_LEGACY_BIT:
            # These go to the GPU's firmware undecoded, and the number itself holds the privilege.
            described.route = "gsp_legacy"
            described.privilege = "admin" if command & GSP_LEGACY_ADMIN_BIT else "user"
        else:
            mark_binary_api(described, interface)
        return control, name, described.privilege, named or f"NV{interface:04X}", described.route

    def _decode_control(self, record: Ioctl, event: DriverIoctl, params: Fields) -> bool:
        """True if nothing of the block is lost."""
        if "paramsSize" not in params:
            return False
        command = event.control_id = params["cmd"]
        control, event.control, event.privilege, event.interface, event.route = self._control(
            command
        )
        if params["flags"] & SERIALISED_CONTROL:
            event.anomalies.append("serialised")
            return False
        if not (params["params"] and params["paramsSize"]):
            return True
        size, layout = _layout(control, params["paramsSize"])
        if layout is None and control and control.layouts and self._is_exact and not event.route:
            event.anomalies.append("wrong_block_size")
        return layout is not None and self._decode_block(record, event, params, layout, size)

    def _decode_allocation(self, record: Ioctl, event: DriverIoctl, params: Fields) -> bool:
        """True if nothing of the block is lost."""
        event.class_id = params["hClass"]
        known = self._table.classes.get(params["hClass"])
        event.class_, event.privilege = _name_and_privilege(known)
        if not params.get("pAllocParms"):
            return True
        if params.get("flags", 0) & SERIALISED_ALLOC:
            event.anomalies.append("serialised")
            return False
        # The class decides the size: libcuda states 0.
        size, layout = _layout(known, None)
        return layout is not None and self._decode_block(record, event, params, layout, size)

    def _decode_block(
        self, record: Ioctl, event: DriverIoctl, params: Fields, layout: int, size: int
    ) -> bool:
        given = record.block_after if record.block_before is None else record.block_before
        if given is None:
            event.anomalies.append("unreadable_block")
            return False
        block = params["block"] = self._read(layout, given)
        if event.results is not None and record.block_after not in (None, given):
            event.results["block"] = _changes(block, self._read(layout, record.block_after))
        return record.block_before is not None and len(given) >= size


def mark_binary_api(event: DriverIoctl, class_id: int | None) -> None:
    """Every control on an object of these classes goes to the firmware, whatever its number."""
    if class_id == Class.BINARY_API:
        event.route, event.privilege = "binary_api", event.privilege or "user"
    elif class_id == Class.ADMIN_BINARY_API:
        event.route, event.privilege = "binary_api", "admin"


def _name_and_privilege(operation: Operation | None) -> tuple[str | None, Privilege | None]:
    return (operation.name, operation.privilege) if operation else (None, None)


def _layout(operation: Operation | None, stated_size: int | None) -> tuple[int, int | None]:
    """A stated size must be one that the table knows. Without one, the table's only size holds."""
    layouts = operation.layouts if operation else {}
    if stated_size is None:
        stated_size = next(iter(layouts), 0)
    elif operation and operation.is_array:
        step, layout = next(iter(layouts.items()))
        return stated_size, layout if stated_size >= step and not stated_size % step else None
    return stated_size, layouts.get(stated_size)


def _changes(before: Fields, after: Fields) -> Fields:
    return {name: value for name, value in after.items() if before.get(name) != value}
