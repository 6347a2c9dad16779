"""Unpacks the samples of the driver layer."""

from gpuwarden.model import devices, records
from gpuwarden.sensor import layouts
from gpuwarden.sensor.layouts import FOLD_SLOTS, IoctlFlag, Node
from gpuwarden.sensor.verdicts import verdict_of

NODE_NAMES: dict[int, str] = {
    Node.CONTROL: devices.CONTROL,
    Node.UVM: devices.UVM,
    Node.UVM_TOOLS: devices.UVM_TOOLS,
}
CONTROL_ESCAPE = 0x2A
COMMAND = slice(8, 12)
# Under confidential computing these return a channel's keys, which must not reach a capture.
KEY_CONTROLS = (layouts.U32.pack(0xC56F010B), layouts.U32.pack(0xC56F010C))

# Reading an enum's member takes far longer than reading these.
_ARGUMENT_BEFORE = IoctlFlag.ARGUMENT_BEFORE.value
_BLOCK_BEFORE = IoctlFlag.BLOCK_BEFORE.value
_ARGUMENT_AFTER = IoctlFlag.ARGUMENT_AFTER.value
_BLOCK_AFTER = IoctlFlag.BLOCK_AFTER.value
_RETURNED = IoctlFlag.RETURNED.value
_WRAPPED = IoctlFlag.WRAPPED.value
_FROM_LIBCUDA = IoctlFlag.FROM_LIBCUDA.value
_KERNEL_COPY = IoctlFlag.KERNEL_COPY.value
_COPIES_DIFFER = IoctlFlag.COPIES_DIFFER.value
_DATA, _unpack_ioctl = layouts.IOCTL.size, layouts.IOCTL.unpack


def driver_open(sample: bytes, time: int) -> records.DriverOpen:
    _, pid, _, node, minor, file, verdict = layouts.OPEN.unpack(sample)
    return records.DriverOpen(time, pid, _device(node, minor), file or None, verdict_of(verdict))


def driver_close(sample: bytes, time: int) -> records.DriverClose:
    _, pid, _, _, _, file, _ = layouts.OPEN.unpack(sample)
    return records.DriverClose(time, pid, file)


def ioctl(sample: bytes, boot_time: int) -> records.Ioctl:
    """The commonest sample by far, so it is unpacked without calls or loops."""
    (
        since_boot, pid, _, node, minor, file, named, request, number, size, result,
        argument, block, flags, verdict, fold,
    ) = _unpack_ioctl(sample)  # fmt: skip
    middle = _DATA + argument
    exit_ = middle + block
    end = exit_ + argument
    # None is what could not be read. What the sensor knew no size for is empty.
    before = sample[_DATA:middle] if flags & _ARGUMENT_BEFORE or not argument else None
    after = sample[exit_:end] if flags & _ARGUMENT_AFTER or not argument else None
    block_before = sample[middle:exit_] if flags & _BLOCK_BEFORE or not block else None
    block_after = sample[end : end + block] if flags & _BLOCK_AFTER or not block else None
    if block and number == CONTROL_ESCAPE and _asks_for_keys(node, before, after):
        block_before = block_after = b""
    return records.Ioctl(
        boot_time + since_boot,
        pid,
        NODE_NAMES.get(node) or _device(node, minor),
        request,
        number,
        size,
        result if flags & _RETURNED else None,
        before,
        after,
        block_before,
        block_after,
        flags & _WRAPPED != 0,
        file,
        named or None,
        flags & _FROM_LIBCUDA != 0,
        flags & _KERNEL_COPY != 0,
        flags & _COPIES_DIFFER != 0,
        fold=(fold - fold % FOLD_SLOTS, fold % FOLD_SLOTS) if fold else None,
        verdict=verdict_of(verdict) if verdict else None,
    )


def _asks_for_keys(node: int, before: bytes | None, after: bytes | None) -> bool:
    return node == Node.CONTROL and (before or after or b"")[COMMAND] in KEY_CONTROLS


def _device(node: int, minor: int) -> str:
    return NODE_NAMES.get(node) or f"nvidia{minor}"
