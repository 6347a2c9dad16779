"""Unpacks the samples of the driver layer."""

from gpuwarden.model import devices, records
from gpuwarden.sensor import layouts
from gpuwarden.sensor.layouts import IoctlFlag, Node

NODE_NAMES: dict[int, str] = {
    Node.CONTROL: devices.CONTROL,
    Node.UVM: devices.UVM,
    Node.UVM_TOOLS: devices.UVM_TOOLS,
}
CONTROL_ESCAPE = 0x2A
COMMAND = slice(8, 12)
# Under confidential computing these return a channel's keys, which must not reach a capture.
KEY_CONTROLS = (layouts.U32.pack(0xC56F010B), layouts.U32.pack(0xC56F010C))


def driver_open(sample: bytes, time: int) -> records.DriverOpen:
    _, pid, _, node, minor, file = layouts.OPEN.unpack(sample)
    return records.DriverOpen(time, pid, _device(node, minor), file)


def driver_close(sample: bytes, time: int) -> records.DriverClose:
    _, pid, _, _, _, file = layouts.OPEN.unpack(sample)
    return records.DriverClose(time, pid, file)


def ioctl(sample: bytes, time: int) -> records.Ioctl:
    _, pid, _, node, minor, file, named, request, number, size, result, argument, block, flags = (
        layouts.IOCTL.unpack(sample)
    )
    entry = layouts.IOCTL.size
    exit_ = entry + argument + block
    # None is what could not be read. What the sensor knew no size for is empty.
    before, after, block_before, block_after = (
        sample[start : start + length] if flags & flag or not length else None
        for start, length, flag in (
            (entry, argument, IoctlFlag.ARGUMENT_BEFORE),
            (exit_, argument, IoctlFlag.ARGUMENT_AFTER),
            (entry + argument, block, IoctlFlag.BLOCK_BEFORE),
            (exit_ + argument, block, IoctlFlag.BLOCK_AFTER),
        )
    )
    if number == CONTROL_ESCAPE and _asks_for_keys(node, before, after):
        block_before = block_after = b""
    return records.Ioctl(
        time,
        pid,
        _device(node, minor),
        request,
        number,
        size,
        result if flags & IoctlFlag.RETURNED else None,
        before,
        after,
        block_before,
        block_after,
        bool(flags & IoctlFlag.WRAPPED),
        file,
        named or None,
        bool(flags & IoctlFlag.FROM_LIBCUDA),
        bool(flags & IoctlFlag.KERNEL_COPY),
        bool(flags & IoctlFlag.COPIES_DIFFER),
    )


def _asks_for_keys(node: int, before: bytes | None, after: bytes | None) -> bool:
    return node == Node.CONTROL and (before or after or b"")[COMMAND] in KEY_CONTROLS


def _device(node: int, minor: int) -> str:
    return NODE_NAMES.get(node) or f"nvidia{minor}"
