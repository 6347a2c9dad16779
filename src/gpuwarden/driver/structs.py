"""Reads C structs by the layouts in a driver table."""

import struct
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec

Fields = dict[str, Any]
# A union: the name of the field that selects its member, and a layout for each of its values.
Choice = tuple[str, list[tuple[int, int]]]
# Name, offset, a scalar's kind or a nested struct's index, size of one element, elements.
Field = tuple[str, int, str | int | Choice, int, int]
Reader = Callable[[bytes, int], Any]

REMEMBERED = 512  # nested structs
REMEMBERED_SIZE = 128  # bytes

_CODES = {
    "u8": "B",
    "u16": "H",
    "u32": "I",
    "u64": "Q",
    "i8": "b",
    "i16": "h",
    "i32": "i",
    "i64": "q",
}


class _Compiled(NamedTuple):
    names: list[str]
    at_once: struct.Struct | None  # the whole struct, with empty bytes for what is not a number
    others: list[tuple[str, int, Reader]]  # what replaces those
    readers: list[tuple[str, int, int, Reader]]  # with an offset, and the least end of the data
    choices: list[tuple[str, int, str, dict[int, int]]]


class StructReader:
    """Compiles each layout at its first use: a workload touches few of the thousands."""

    def __init__(self, layouts: list[msgspec.Raw]) -> None:
        self._layouts = layouts
        self._compiled: dict[int, _Compiled] = {}
        # UUIDs, cards and unused slots come again and again. Events share them, and change none.
        self._read_nested = lru_cache(REMEMBERED)(self.read)

    def names(self, layout: int) -> list[str]:
        return (self._compiled.get(layout) or self._compile(layout)).names

    def reader(self, layout: int) -> Callable[[bytes], Fields]:
        """`read` for one layout. It is quicker for a struct of numbers alone, as most are."""
        names, at_once, others, _, _ = self._compiled.get(layout) or self._compile(layout)
        if at_once is None or others:
            return partial(self.read, layout)
        size, unpack = at_once.size, at_once.unpack_from

        def read_numbers(data: bytes) -> Fields:
            if len(data) < size:
                return self.read(layout, data)
            return dict(zip(names, unpack(data)))  # noqa: B905 (it is slow)

        return read_numbers

    def read_array(self, layout: int, size: int, data: bytes) -> list[Fields]:
        """The whole elements in `data`."""
        read = self._element_reader(layout, size)
        return [read(data, at) for at in range(0, len(data) - size + 1, size)]

    def read(self, layout: int, data: bytes, start: int = 0) -> Fields:
        """Fields that lie outside `data` are left out, and arrays end where it does.

        A negative `start` says that `data` is the struct's end.
        """
        compiled = self._compiled.get(layout) or self._compile(layout)
        names, at_once, others, readers, choices = compiled
        available = len(data) - start
        if at_once and start >= 0 and at_once.size <= available:
            fields = dict(zip(names, at_once.unpack_from(data, start)))  # noqa: B905 (it is slow)
            for name, at, read in others:
                fields[name] = read(data, start + at)
            return fields
        fields = {
            name: read(data, start + at)
            for name, at, end, read in readers
            if -start <= at and end <= available
        }
        for name, at, selector, members in choices:
            if fields.get(selector) in members:
                fields[name] = self.read(members[fields[selector]], data, start + at)
        return fields

    def _compile(self, layout: int) -> _Compiled:
        fields = msgspec.json.decode(self._layouts[layout], type=list[Field])
        compiled = _Compiled([field[0] for field in fields], _as_one_format(fields), [], [], [])
        for name, at, kind, size, count in fields:
            if isinstance(kind, tuple):
                compiled.choices.append((name, at, kind[0], dict(kind[1])))
            else:
                # The start of a nested struct is worth having, but half a number is not.
                least = 1 if isinstance(kind, int) else size
                read = self._reader(kind, size, count, least)
                compiled.readers.append((name, at, at + least, read))
                if kind not in _CODES or count != 1:
                    compiled.others.append((name, at, read))
        self._compiled[layout] = compiled
        return compiled

    def _reader(self, kind: str | int, size: int, count: int, least: int) -> Reader:
        if kind == "char":
            return lambda data, at: (
                data[at : at + count].partition(b"\0")[0].decode("utf-8", "backslashreplace")
            )
        if kind == "u8" and count > 1:
            return lambda data, at: data[at : at + count].hex()
        read_one = self._element_reader(kind, size)
        if count == 1:
            return read_one
        if isinstance(kind, str):
            code = _CODES[kind]
            return lambda data, at: list(
                struct.unpack_from(f"<{min(count, (len(data) - at) // size)}{code}", data, at)
            )
        return lambda data, at: [
            read_one(data, start)
            for start in range(at, min(at + count * size, len(data) - least + 1), size)
        ]

    def _element_reader(self, kind: str | int, size: int) -> Reader:
        if isinstance(kind, int) and size <= REMEMBERED_SIZE:
            return lambda data, at: self._read_nested(kind, data[at : at + size])
        if isinstance(kind, int):
            return lambda data, at: self.read(kind, data, at)
        unpack = struct.Struct("<" + _CODES[kind]).unpack_from
        return lambda data, at: unpack(data, at)[0]


def _as_one_format(fields: list[Field]) -> struct.Struct | None:
    codes, end = "<", 0
    for _, at, kind, size, count in fields:
        if isinstance(kind, tuple) or at < end or not size * count:  # unions
            return None
        is_number = isinstance(kind, str) and kind in _CODES and count == 1
        codes += f"{at - end}x" + (_CODES[str(kind)] if is_number else f"0s{size * count}x")
        end = at + size * count
    return struct.Struct(codes)
