"""The calls that rules look for, which the sensor lets through even from a flooding container."""

from typing import NamedTuple

from gpuwarden.driver.abi import Operation, abi_for
from gpuwarden.driver.numbers import Class, Control, Escape, Uvm
from gpuwarden.driver.references import EXPORTS, IMPORTS, NAMING

_PRIVILEGED = ("admin", "kernel", "internal")
_ESCAPES = (Escape.SHARE, Escape.VID_HEAP_CONTROL, Escape.MAP_MEMORY, Escape.MAP_MEMORY_DMA)
_UVM = (Uvm.INITIALIZE, Uvm.READ_PROCESS_MEMORY, Uvm.WRITE_PROCESS_MEMORY)
_CLASSES = (*Class.CLIENTS, Class.REGISTER_MEMORY, Class.PINNED_MEMORY, Class.DEVICELESS_MEMORY)
_PHYSICAL_MEMORY = (0x81, 0x82, 0x83, 0xC2)  # the table of 525 does not mark them as privileged
_CONTROLS = (
    *(*EXPORTS, *IMPORTS, Control.SET_INHERITED_SHARE_POLICY, Control.SHARE_OBJECT),
    *(Control.SET_PARTITIONS, Control.CREATE_EXEC_PARTITIONS, Control.DELETE_EXEC_PARTITIONS),
)


class NotableCalls(NamedTuple):
    """In the order of the sensor's `call_space`."""

    escapes: set[int]
    uvm: set[int]
    classes: set[int]
    controls: set[int]


def notable_calls(version: str | None) -> NotableCalls:
    table = abi_for(version).table
    escapes, uvm, classes, controls = ({n for n in naming if n is not None} for naming in NAMING)
    debugging = {number for number in table.controls if number >> 16 == Class.DEBUGGER}
    return NotableCalls(
        {*escapes, *_ESCAPES, *_privileged(table.escapes)},
        {*uvm, *_UVM, *_privileged(table.uvm)},
        {*classes, *_CLASSES, *_PHYSICAL_MEMORY, *_privileged(table.classes)},
        {*controls, *_CONTROLS, *_privileged(table.controls), *debugging},
    )


def _privileged(operations: dict[int, Operation]) -> list[int]:
    return [number for number, known in operations.items() if known.privilege in _PRIVILEGED]
