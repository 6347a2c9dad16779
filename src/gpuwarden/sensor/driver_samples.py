"""Unpacks the samples of the driver layer."""

from gpuwarden.model import devices, records
from gpuwarden.sensor import layouts
from gpuwarden.sensor.layouts import IoctlFlag, Node

NODE_NAMES: dict[int, str] = {
    Node.CONTROL: devices.CONTROL,
    Node.UVM: devices.UVM,
    Node.UVM_TOOLS: devices.UVM_TOOLS,
}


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
    return records.Ioctl(
        time,
        pid,
        _device(node, minor),
        request,
        number,
        size,
        result if flags & IoctlFlag.RETURNED else None,
        sample[entry : entry + argument] if flags & IoctlFlag.ARGUMENT_BEFORE else None,
        sample[exit_ : exit_ + argument] if flags & IoctlFlag.ARGUMENT_AFTER else None,
        sample[entry + argument : exit_] if flags & IoctlFlag.BLOCK_BEFORE else None,
        sample[exit_ + argument :] if flags & IoctlFlag.BLOCK_AFTER else None,
        bool(flags & IoctlFlag.WRAPPED),
        file,
        named or None,
        bool(flags & IoctlFlag.FROM_LIBCUDA),
        bool(flags & IoctlFlag.KERNEL_COPY),
        bool(flags & IoctlFlag.COPIES_DIFFER),
    )


def _device(node: int, minor: int) -> str:
    return NODE_NAMES.get(node) or f"nvidia{minor}"
