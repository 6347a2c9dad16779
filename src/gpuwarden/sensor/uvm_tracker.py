"""One event queue of UVM's tools interface, on a borrowed address space.

Every driver offers the first version of the entries, with the same offsets, so that is asked for.
"""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import struct
from typing import NamedTuple
from uuid import UUID

from gpuwarden.host import descriptors

ENTRY_SIZE = 64
ENTRIES = 1 << 14
EVENT_TYPES = 64
PROCESSORS = 257  # the most that any driver writes

CPU_FAULT, MIGRATION, GPU_FAULT, FATAL_FAULT, THRASHING, THROTTLING = 1, 2, 3, 6, 10, 11
WANTED = (CPU_FAULT, MIGRATION, GPU_FAULT, FATAL_FAULT, THRASHING, THROTTLING)

_INIT_TRACKER, _ENABLE_EVENTS, _UUID_TABLE = 56, 58, 64
_NOT_AN_ADDRESS_SPACE = 0x16  # NV_ERR_ILLEGAL_ACTION
_NO_ANSWER = 0xFFFFFFFF
_GET_AHEAD, _GET_BEHIND, _PUT_BEHIND = 0, 1, 3
_DROPPED = slice(2, 2 + EVENT_TYPES)
_ARGUMENT_SIZE = 64
_WORD = struct.Struct("=I")


class _Call(NamedTuple):
    status_at: int
    version_at: int | None = None


class Form(NamedTuple):
    init: _Call
    uuid_table: _Call


# By the first driver that has each.
_FORMS = {
    (565,): Form(_Call(48), _Call(8)),
    (560,): Form(_Call(52, version_at=48), _Call(12, version_at=8)),
    (550, 40, 53): Form(_Call(48, version_at=52), _Call(12)),
    (): Form(_Call(48), _Call(12)),
}


def form_of(version: str) -> Form:
    numbers = tuple(int(part) for part in version.split(".") if part.isdecimal())
    return next(form for first, form in _FORMS.items() if numbers >= first)


class NotAnAddressSpaceError(OSError):
    """libcuda also opens UVM files of other kinds."""


class Tracker:
    """Takes over `borrowed`. Until it is closed, the address space and its GPU memory stay."""

    def __init__(self, borrowed: int, tools_node: str, form: Form, entries: int = ENTRIES) -> None:
        self.borrowed = borrowed
        self._form, self._entries = form, entries
        self._dropped = 0
        self._uuids: dict[int, str | None] = {0: None}
        with contextlib.ExitStack() as undo:
            undo.callback(os.close, borrowed)
            self._queue = undo.enter_context(mmap.mmap(-1, entries * ENTRY_SIZE))
            control = undo.enter_context(mmap.mmap(-1, mmap.PAGESIZE))
            self._indices = undo.enter_context(memoryview(control).cast("I"))
            self._counters = undo.enter_context(memoryview(control).cast("Q"))
            self.tools = os.open(tools_node, os.O_RDWR)
            undo.callback(os.close, self.tools)
            if descriptors.device_at(os.getpid(), self.tools) != os.fstat(borrowed).st_rdev + 1:
                raise OSError(errno.ENODEV, f"{tools_node} is not the loaded driver's")
            buffers = (_address(self._queue), entries, _address(control))
            _call(
                self.tools, _INIT_TRACKER, form.init, struct.pack("=3Q16xII", *buffers, 1, borrowed)
            )
            mask = sum(1 << event_type for event_type in WANTED)
            _call(self.tools, _ENABLE_EVENTS, _Call(8), struct.pack("=Q", mask))
            self.close = undo.pop_all().close

    def take(self) -> bytes:
        """The waiting entries, oldest first."""
        get, put = (self._indices[at] % self._entries for at in (_GET_BEHIND, _PUT_BEHIND))
        start, end = get * ENTRY_SIZE, put * ENTRY_SIZE
        entries = self._queue[start:end] if get <= put else self._queue[start:] + self._queue[:end]
        # The driver judges room by one of these, and when to wake a reader by the other.
        self._indices[_GET_AHEAD] = self._indices[_GET_BEHIND] = put
        return entries

    def newly_dropped(self) -> int:
        earlier, self._dropped = self._dropped, sum(self._counters[_DROPPED])
        return self._dropped - earlier

    def uuid_of(self, processor: int) -> str | None:
        """None for the CPU, which is processor 0."""
        if processor not in self._uuids:
            self._uuids[processor] = None
            self.learn_uuids()
        return self._uuids[processor]

    def learn_uuids(self) -> None:
        """A GPU leaves the table when its process unregisters it, so ask early."""
        table = bytearray(PROCESSORS * 16)
        with contextlib.suppress(OSError):
            pointer = struct.pack("=Q", _address(table))
            _call(self.borrowed, _UUID_TABLE, self._form.uuid_table, pointer)
        for index in range(1, PROCESSORS):
            if any(uuid := table[index * 16 : index * 16 + 16]):
                self._uuids[index] = f"GPU-{UUID(bytes=bytes(uuid))}"


def _address(buffer: mmap.mmap | bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def _call(descriptor: int, command: int, call: _Call, start: bytes) -> None:
    argument = bytearray(start.ljust(_ARGUMENT_SIZE, b"\0"))
    _WORD.pack_into(argument, call.status_at, _NO_ANSWER)  # stays if the driver's form is another
    if call.version_at:
        _WORD.pack_into(argument, call.version_at, 1)
    fcntl.ioctl(descriptor, command, argument)
    (status,) = _WORD.unpack_from(argument, call.status_at)
    if status:
        failure = NotAnAddressSpaceError if status == _NOT_AN_ADDRESS_SPACE else OSError
        raise failure(errno.EPROTO, f"UVM answered command {command} with status {status:#x}")
