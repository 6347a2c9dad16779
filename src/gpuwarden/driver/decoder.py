"""Decodes one ioctl record into an event, knowing nothing of the calls before it."""

import errno
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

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
REMEMBERED = 1024  # requests, controls, and classes
STATUS_FIELDS = ("status", "rmStatus", "Status")
# Their `status` is the state of a GPU or of its memory, not a verdict on the call.
REPORTS_OF_STATE = (Escape.STATUS_CODE, Escape.NUMA_INFO, Escape.SET_NUMA_STATUS)


@lru_cache(maxsize=256)
def gpu_of(device: str) -> Gpu | None:
    minor = devices.gpu_minor(device)
    return None if minor is None else Gpu(minor)


_Read = Callable[[bytes], Fields]


@dataclass(slots=True)
class _Request:
    """What follows from a call's device and request alone."""

    pattern: DriverIoctl
    is_uvm: bool
    is_control: bool
    has_class: bool
    has_no_argument: bool
    size: int
    read: _Read | None  # None if the layout is unknown
    read_end: _Read | None  # for an argument that is copied in two parts
    status_field: str | None


@dataclass(slots=True)
class _Block:
    """What follows from a class, or from a control and the size that it states."""

    name: str | None
    privilege: Privilege | None
    size: int
    read: _Read | None
    interface: str | None = None
    route: Route | None = None
    has_wrong_size: bool = False


class Decoder:
    def __init__(self, abi: Abi, is_exact: bool) -> None:
        self.abi = abi
        # A size that another version's table lacks may be right for this one.
        self._is_exact = is_exact
        self._table = abi.table
        self._request = lru_cache(REMEMBERED)(self._describe)
        self._control = lru_cache(REMEMBERED)(self._describe_control)
        self._class = lru_cache(REMEMBERED)(self._describe_class)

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
        read, read_end = self._argument_readers(operation, layout, size)
        return _Request(
            pattern,
            is_uvm,
            is_control=not is_uvm and number == Escape.CONTROL,
            has_class=not is_uvm and "hClass" in fields,
            has_no_argument=is_uvm and number == Uvm.DEINITIALIZE,
            size=size,
            read=read,
            read_end=read_end,
            status_field=status,
        )

    def _argument_readers(
        self, operation: Operation | None, layout: int | None, size: int
    ) -> tuple[_Read | None, _Read | None]:
        structs = self.abi.structs
        if operation is None or layout is None:
            return None, None
        if operation.is_array:
            read_array = partial(structs.read_array, layout, next(iter(operation.layouts)))
            return lambda data: {"items": read_array(data[:size])}, None
        if size <= ARGUMENT_LIMIT:
            return structs.reader(layout), None
        return structs.reader(layout), lambda end: structs.read(layout, end, len(end) - size)

    def decode(self, record: Ioctl, actor: Actor, payloads: Payloads = "full") -> DriverIoctl:
        request = self._request(record.device, record.request, record.number, record.size)
        pattern = request.pattern
        event = replace(pattern)
        event.time = moment(record.time)
        event.process, event.container = actor.process, actor.container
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
        if request.has_no_argument:
            event.payload, event.params = "whole", {}
            event.outcome = "succeeded" if record.result == 0 else event.outcome
        elif request.read is None:
            event.payload = "unknown_layout"
        else:
            event.payload = self._decode_payload(record, event, request, request.read, payloads)
        if event.results and (changed := changed_inputs(event, request.is_uvm)):
            event.changed_inputs = changed
            event.anomalies.append("input_changed")
        if record.copies_differ:
            # The event shows the driver's copy. Which of its fields differed is not recorded.
            event.changed_inputs.append("params" if request.is_uvm else "block")
            event.anomalies.append("copies_differ")
        return event

    def _decode_payload(
        self, record: Ioctl, event: DriverIoctl, request: _Request, read: _Read, payloads: Payloads
    ) -> Payload:
        answer = record.after
        # Without the input, the output still names the class or control: the driver keeps those.
        given = answer if record.before is None else record.before
        if given is None:
            return "unreadable"
        params = after = event.params = read(given)
        is_whole = len(given) >= request.size
        is_changed = answer != given
        if not is_whole and request.read_end:
            given_end = record.block_before
            if given_end is None or record.before is None:
                given_end = record.block_after
            if given_end:
                params |= request.read_end(given_end)
            is_changed |= record.block_after != given_end

        if answer is not None:
            if is_changed:
                after = read(answer)
                if request.read_end and record.block_after and len(answer) < request.size:
                    after |= request.read_end(record.block_after)
            event.results = _changes(params, after) if is_changed else {}
            # After a negative return the status field is whatever the caller left in it.
            if record.result == 0:
                self._set_status(event, after, request)

        if request.is_control:
            is_whole &= self._decode_control(record, event, params, payloads)
        elif request.has_class and "hClass" in params:
            is_whole &= self._decode_allocation(record, event, params, payloads)
        return "exit_only" if record.before is None else "whole" if is_whole else "partial"

    def _set_status(self, event: DriverIoctl, after: Fields, request: _Request) -> None:
        if request.status_field is None:
            event.outcome = "succeeded"
        elif (status := after.get(request.status_field)) is not None:
            code = event.status_id = status & 0xFFFFFFFF
            event.status = self._table.statuses.get(code)
            is_refusal = code and not (request.is_uvm and code == Status.NOTHING_TO_DO)
            event.outcome = "failed" if is_refusal else "succeeded"

    def _describe_control(self, command: int, stated_size: int) -> _Block:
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
        size, layout = _layout(control, stated_size)
        has_layouts = bool(control and control.layouts)
        return _Block(
            name,
            described.privilege,
            size,
            None if layout is None else self.abi.structs.reader(layout),
            interface=named or f"NV{interface:04X}",
            route=described.route,
            has_wrong_size=layout is None
            and has_layouts
            and self._is_exact
            and not described.route,
        )

    def _describe_class(self, class_id: int) -> _Block:
        known = self._table.classes.get(class_id)
        # The class decides the size: libcuda states 0.
        size, layout = _layout(known, None)
        read = None if layout is None else self.abi.structs.reader(layout)
        return _Block(*_name_and_privilege(known), size, read)

    def _decode_control(
        self, record: Ioctl, event: DriverIoctl, params: Fields, payloads: Payloads
    ) -> bool:
        """True if nothing of the block is lost."""
        if (stated_size := params.get("paramsSize")) is None:
            return False
        command = event.control_id = params["cmd"]
        block = self._control(command, stated_size)
        event.control, event.privilege = block.name, block.privilege
        event.interface, event.route = block.interface, block.route
        if params["flags"] & SERIALISED_CONTROL:
            event.anomalies.append("serialised")
            return False
        if not (stated_size and params["params"]):
            return True
        if block.has_wrong_size:
            event.anomalies.append("wrong_block_size")
        return _decode_block(record, event, params, block, payloads)

    def _decode_allocation(
        self, record: Ioctl, event: DriverIoctl, params: Fields, payloads: Payloads
    ) -> bool:
        """True if nothing of the block is lost."""
        class_id = event.class_id = params["hClass"]
        block = self._class(class_id)
        event.class_, event.privilege = block.name, block.privilege
        if not params.get("pAllocParms"):
            return True
        if params.get("flags", 0) & SERIALISED_ALLOC:
            event.anomalies.append("serialised")
            return False
        return _decode_block(record, event, params, block, payloads)


def _decode_block(
    record: Ioctl, event: DriverIoctl, params: Fields, block: _Block, payloads: Payloads
) -> bool:
    read, answer = block.read, record.block_after
    if read is None:
        return False
    given = answer if record.block_before is None else record.block_before
    if given is None:
        if payloads != "envelopes":  # such a source never has one
            event.anomalies.append("unreadable_block")
        return False
    fields = params["block"] = read(given)
    if event.results is not None and answer is not None and answer != given:
        event.results["block"] = _changes(fields, read(answer))
    return record.block_before is not None and len(given) >= block.size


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
