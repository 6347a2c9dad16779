"""What each of libcuda's functions does, in the terms of bpf/libcuda.h."""

import re
from enum import IntEnum
from typing import NamedTuple


class Action(IntEnum):
    """In the order of attaching. Writes precede reads, or a late start would look like a scan."""

    LOAD_IMAGE = 0
    LOAD_FILE = 1
    CREATE_CONTEXT = 2
    RETAIN_CONTEXT = 3
    DESTROY_CONTEXT = 4
    NAME_KERNEL = 5
    ALIAS_KERNEL = 6
    LAUNCH = 7
    LAUNCH_GRAPH = 8
    TO_DEVICE = 9
    ON_DEVICE = 10
    FILL = 11
    UNKNOWN_COPY = 12
    SHARE = 13
    FREE = 14
    TO_HOST = 15
    ALLOCATE = 16


LOADS = (Action.LOAD_IMAGE, Action.LOAD_FILE)
LOOK_UPS = (Action.NAME_KERNEL, Action.ALIAS_KERNEL)
LAST_ALWAYS_PROBED = Action.DESTROY_CONTEXT


class Call(NamedTuple):
    action: Action
    argument: int = 0  # counted from 1: the one that holds the size, kernel or name
    unit: int = 1  # bytes for each one of the size


# CUDA 11's runtime loads its code through this private table, whose functions have no symbols.
RUNTIME_TABLE = bytes.fromhex("6bd5fb6c5bf4e74a8987d93912fd9df9")
RUNTIME_LOAD_SLOTS = (1, 6, 8)

# Each version and each stream mode is a function of its own, at its own address.
_SUFFIXES = re.compile(r"(_v\d+)?(_pt(ds|sz))?$")
_CALLS = {
    "ModuleLoad(Data|DataEx|FatBinary)|LibraryLoadData": Call(Action.LOAD_IMAGE),
    "ModuleLoad|LibraryLoadFromFile": Call(Action.LOAD_FILE),
    "(Green|GL|VDPAU)?CtxCreate": Call(Action.CREATE_CONTEXT),
    "DevicePrimaryCtxRetain": Call(Action.RETAIN_CONTEXT),
    "(Green)?CtxDestroy|DevicePrimaryCtxReset": Call(Action.DESTROY_CONTEXT),
    "ModuleGetFunction|LibraryGetKernel": Call(Action.NAME_KERNEL, 3),
    "KernelGetFunction": Call(Action.ALIAS_KERNEL, 2),
    "Launch(Kernel|CooperativeKernel|Grid|GridAsync)?": Call(Action.LAUNCH, 1),
    "LaunchKernelEx": Call(Action.LAUNCH, 2),
    "LaunchCooperativeKernelMultiDevice": Call(Action.LAUNCH),
    "GraphLaunch": Call(Action.LAUNCH_GRAPH),
    "MemcpyHtoD(Async)?": Call(Action.TO_DEVICE, 3),
    "MemcpyDtoH(Async)?": Call(Action.TO_HOST, 3),
    "MemcpyDtoD(Async)?": Call(Action.ON_DEVICE, 3),
    "MemcpyPeer(Async)?": Call(Action.ON_DEVICE, 5),
    "MemsetD8(Async)?": Call(Action.FILL, 3),
    "MemsetD16(Async)?": Call(Action.FILL, 3, 2),
    "MemsetD32(Async)?": Call(Action.FILL, 3, 4),
    "Memcpy(Async|WithAttributesAsync)?": Call(Action.UNKNOWN_COPY, 3),
    r"Memcpy\w+|MemsetD2D\w+": Call(Action.UNKNOWN_COPY),
    "MemAllocManaged|IpcGetMemHandle|Mem(Pool)?ExportToShareableHandle": Call(Action.SHARE),
    "MemFree(Async)?|MemRelease": Call(Action.FREE),
    "MemAlloc(Async|FromPoolAsync)?|MemCreate": Call(Action.ALLOCATE, 2),
    "MemAllocPitch": Call(Action.ALLOCATE),
}
_NAMES = re.compile("|".join(f"(?P<_{index}>cu(?:{names}))" for index, names in enumerate(_CALLS)))
_BY_GROUP = {f"_{index}": call for index, call in enumerate(_CALLS.values())}


def describe_call(function: str) -> Call | None:
    found = _NAMES.fullmatch(_SUFFIXES.sub("", function, count=1))
    return _BY_GROUP[found.lastgroup or ""] if found else None
