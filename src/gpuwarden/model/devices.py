"""The driver's device nodes, by the names they have under /dev, and how requests are encoded."""

import re

CONTROL = "nvidiactl"
UVM = "nvidia-uvm"
UVM_TOOLS = "nvidia-uvm-tools"
LAST_GPU_MINOR = 253

_GPU = re.compile(r"nvidia([0-9]{1,3})")


def gpu_minor(device: str) -> int | None:
    match = _GPU.fullmatch(device)
    return int(match[1]) if match and int(match[1]) <= LAST_GPU_MINOR else None


def is_uvm(device: str) -> bool:
    return device in (UVM, UVM_TOOLS)


def is_driver_device(name: str) -> bool:
    return name == CONTROL or is_uvm(name) or gpu_minor(name) is not None


def number_and_size(device: str, request: int) -> tuple[int, int]:
    """The driver ignores the magic and direction of an escape. UVM requests state no size."""
    return (request, 0) if is_uvm(device) else (request & 0xFF, request >> 16 & 0x3FFF)
