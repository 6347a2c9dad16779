"""Reads C structs by the layouts in a driver table."""

import struct
from collections.abc import Callable
from typing import Any

import msgspec

# Name, offset, a scalar's kind or a nested struct's index, size of one element, elements.
Field = tuple[str, int, str | int, int, int]
Reader = Callable[[bytes, int], Any]

_CODES = {"u8": "B", "u16": "H", "u32": "I", "u64": "Q", "i16": "h", "i32": "i", "i64": "q"}


class StructReader:
    """Compiles each layout at its first use: a workload touches few of the thousands."""

    def __init__(self, layouts: list[msgspec.Raw]) -> None:
        self._layouts = layouts
        self._compiled: dict[int, list[tuple[str, int, int, Reader]]] = {}

    def read(self, layout: int, data: bytes, start: int = 0) -> dict[str, Any]:
        """Fields that lie outside `data` are left out, and arrays end where it does."""
        fields = self._compiled.get(layout)
        if fields is None:
            fields = self._compiled[layout] = [
                (field[0], field[1], field[1] + field[3], self._reader(field))
                for field in msgspec.json.decode(self._layouts[layout], type=list[Field])
            ]
        available = len(data) - start
        return {
            name: read(data, start + at)
            for name, at, end, read in fields
            if -start <= at and end <= available
        }

    def _reader(self, field: Field) -> Reader:
        _, _, kind, size, count = field
        if kind == "char":
            return lambda data, at: (
                data[at : at + count].partition(b"\0")[0].decode("utf-8", "backslashreplace")
            )
        if kind == "u8" and count > 1:
            return lambda data, at: data[at : at + count].hex()
        read_one = self._element_reader(kind)
        if count == 1:
            return read_one
        return lambda data, at: [
            read_one(data, at + index * size)
            for index in range(min(count, (len(data) - at) // size))
        ]

    def _element_reader(self, kind: str | int) -> Reader:
        if isinstance(kind, int):
            return lambda data, at: self.read(kind, data, at)
        unpack = struct.Struct("<" + _CODES[kind]).unpack_from
        return lambda data, at: unpack(data, at)[0]
