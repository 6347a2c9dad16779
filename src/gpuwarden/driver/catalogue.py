"""Every call that a driver version knows, as the event that the decoder would make of it."""

import struct
from collections.abc import Collection

from gpuwarden.driver.abi import abi_for
from gpuwarden.driver.decoder import Decoder
from gpuwarden.driver.numbers import Escape
from gpuwarden.model import devices
from gpuwarden.model.events.driver import DriverIoctl
from gpuwarden.model.identity import Actor, Process
from gpuwarden.model.records import Ioctl

# The kernel programs read the same two words.
CONTROL_AT, CLASS_AT = 8, 12
_NOBODY = Actor(Process(), None)


class Catalogue:
    def __init__(self, version: str | None) -> None:
        abi = abi_for(version)
        table = self._table = abi.table
        self._decoder = Decoder(abi, is_exact=False)
        self._events: dict[tuple[bool, int, int], DriverIoctl] = {}
        self.escapes: Collection[int] = table.escapes.keys()
        self.uvm: Collection[int] = table.uvm.keys()
        self.classes: Collection[int] = table.classes.keys()
        self.controls: Collection[int] = table.controls.keys()
        self.allocations: Collection[int] = (*Escape.ALLOCATIONS, Escape.ALLOC_CONTEXT_DMA)
        self.control_escape: int = Escape.CONTROL
        sections = (table.escapes, table.uvm, table.classes, table.controls)
        self.names: Collection[str] = {
            operation.name
            for section in sections
            for operation in section.values()
            if operation.name
        }

    def describe(self, is_uvm: bool, number: int, target: int) -> DriverIoctl:
        key = (is_uvm, number, target)
        if key not in self._events:
            self._events[key] = self._decoder.decode(self._record(*key), _NOBODY)
        return self._events[key]

    def _record(self, is_uvm: bool, number: int, target: int) -> Ioctl:
        device = devices.UVM if is_uvm else devices.CONTROL
        escape = None if is_uvm else self._table.escapes.get(number)
        if not (escape and escape.layouts and number in (self.control_escape, *self.allocations)):
            return Ioctl(None, None, device, number, number, 0, 0)
        argument = bytearray(next(iter(escape.layouts)))
        struct.pack_into(
            "<I", argument, CONTROL_AT if number == Escape.CONTROL else CLASS_AT, target
        )
        return Ioctl(None, None, device, number, number, len(argument), 0, bytes(argument))
