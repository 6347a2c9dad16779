"""Builds calls for programs/sender.c. The layouts are those of NVIDIA's nvos.h, written by hand."""

import struct

CLIENT, DEVICE, SUBDEVICE, DEBUGGER = 0xC1D00001, 0x5C000001, 0x5C000002, 0x5C000003
ALLOC, CONTROL, FREE = 0xC030462B, 0xC020462A, 0xC0104629
SET_COMPUTE_MODE = 0x20800130
GET_NAME_STRING = 0x20800110
DEBUG_WRITE = 0x83DE0316


def alloc_argument(parent, handle, class_id, client=CLIENT, status=0):
    return struct.pack("<4I2Q4I", client, parent, handle, class_id, 0, 0, 0, 0, status, 0)


def control_argument(target, command, size=0, client=CLIENT, status=0, pointer=0, flags=0):
    return struct.pack("<4IQ2I", client, target, command, flags, pointer, size, status)


def free_argument(handle, client=CLIENT, status=0):
    return struct.pack("<4I", client, 0, handle, status)


def call(request, argument, block=b"", how="plain"):
    return [how, hex(request), argument.hex(), block.hex()]


def alloc(parent, handle, class_id, block=b"", client=CLIENT):
    return call(ALLOC, alloc_argument(parent, handle, class_id, client), block)


def control(target, command, block=b"", how="plain", request=CONTROL, client=CLIENT):
    return call(request, control_argument(target, command, len(block), client), block, how)


def free(handle, client=CLIENT):
    return call(FREE, free_argument(handle, client))


def debugger_write(offset=0x1000, **options):
    return control(DEBUGGER, DEBUG_WRITE, struct.pack("<IIQQ", 0x5C000009, 4, offset, 0), **options)


def set_compute_mode():
    return control(SUBDEVICE, SET_COMPUTE_MODE, struct.pack("<II", 1, 0))
