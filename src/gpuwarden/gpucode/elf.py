"""The little of ELF64 that a cubin needs.

pyelftools builds an object for each section and symbol, and one library has millions of them.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from gpuwarden.gpucode.limits import NAME_BYTES, BadImageError
from gpuwarden.model.text import as_text

MAGIC_64_BIT = b"\x7fELF\x02\x01"
MACHINE_CUDA = 190
SYMBOL_TABLE = 2

_HEADER = struct.Struct("<7xB10xH20xQI6xHHH")
_SECTION = struct.Struct("<II16xQQII16x")
_SYMBOL = struct.Struct("<IBBH16x")
HEADER_SIZE = _HEADER.size


class Header(NamedTuple):
    os_abi: int
    machine: int
    sections_at: int
    flags: int
    section_size: int
    sections: int
    names_section: int

    @property
    def sections_end(self) -> int:
        return self.sections_at + self.sections * self.section_size


class Section(NamedTuple):
    name_at: int
    type: int
    offset: int
    size: int
    link: int
    info: int


class Symbol(NamedTuple):
    name_at: int
    info: int
    other: int
    section: int


def header_of(data: bytes) -> Header | None:
    if len(data) < _HEADER.size or not data.startswith(MAGIC_64_BIT):
        return None
    return Header(*_HEADER.unpack_from(data))


class Cubin:
    def __init__(self, data: bytes) -> None:
        header = header_of(data)
        if header is None or header.machine != MACHINE_CUDA:
            raise BadImageError("a cubin has no 64-bit CUDA ELF header")
        if header.section_size != _SECTION.size or not header.sections:
            raise BadImageError("a cubin has no usable section table")
        self.header = header
        self._data = data
        self._unread = len(data)
        table = self._slice(header.sections_at, header.sections * _SECTION.size)
        self.sections = list(map(Section._make, _SECTION.iter_unpack(table)))
        self._section_names = self.contents(self.section(header.names_section))
        self.symbols: list[Symbol] = []
        self._symbol_names = b""
        if symbols := next((each for each in self.sections if each.type == SYMBOL_TABLE), None):
            self.symbols = list(map(Symbol._make, rows(_SYMBOL, self.contents(symbols))))
            shares_names = symbols.link == header.names_section
            self._symbol_names = (
                self._section_names if shares_names else self.contents(self.section(symbols.link))
            )

    def section(self, index: int) -> Section:
        if index >= len(self.sections):
            raise BadImageError("a cubin refers to a section that it does not have")
        return self.sections[index]

    def named(self, prefix: bytes) -> Iterator[Section]:
        """A prefix that ends in NUL is a whole name."""
        names = self._section_names
        return (each for each in self.sections if names.startswith(prefix, each.name_at))

    def contents(self, section: Section) -> bytes:
        """Ask once for each section: the total is capped, or overlaps would multiply the work."""
        data = self._slice(section.offset, section.size)
        self._unread -= len(data)
        if self._unread < 0:
            raise BadImageError("a cubin's sections overlap")
        return data

    def name_of(self, symbol: Symbol) -> str:
        start = symbol.name_at
        end = self._symbol_names.find(b"\0", start, start + NAME_BYTES)
        return as_text(self._symbol_names[start : end if end >= 0 else start + NAME_BYTES])

    def _slice(self, offset: int, size: int) -> bytes:
        if offset + size > len(self._data):
            raise BadImageError("a cubin is cut off")
        return self._data[offset : offset + size]


def rows(layout: struct.Struct, data: bytes) -> Iterator[tuple[int, ...]]:
    """Leaves out an incomplete last row."""
    return layout.iter_unpack(data[: len(data) - len(data) % layout.size])
