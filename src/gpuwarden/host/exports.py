"""Lists a shared library's functions, from the tables that the dynamic loader uses.

A new libcuda goes unprobed until this returns. pyelftools needs tens of milliseconds for it.
"""

import contextlib
import errno
import os
import struct
from collections.abc import Iterable, Iterator

TABLE_LIMIT = 4 << 20  # libcuda's largest has 1.4 MiB
NAME_LIMIT = 64
ELF64_LITTLE_ENDIAN = b"\x7fELF\2\1"
PT_LOAD, PT_DYNAMIC = 1, 2
DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_GNU_HASH = 4, 5, 6, 10, 0x6FFFFEF5
DT_RELA, DT_RELASZ = 7, 8
STT_FUNC = 2
READ_ONLY = 4
SEARCH_LIMIT = 32 << 20
SEARCH_STEP = 1 << 18
SEGMENT_LIMIT = 64
SYMBOL_LIMIT = 16384

_HEADER = struct.Struct("<6s26xQ16xH")
_SEGMENT = struct.Struct("<IIQQ8xQ16x")
_TAG = struct.Struct("<QQ")
_SYMBOL = struct.Struct("<IBxHQ8x")
_WORD = struct.Struct("<I")


def exported_functions(descriptor: int, prefix: bytes) -> dict[str, int]:
    """File offsets by name."""
    with _refusing_malformed():
        return _Library(descriptor).functions(prefix)


def table_functions(descriptor: int, table_id: bytes, slots: Iterable[int]) -> dict[int, int]:
    """File offsets by slot, in a table that the library lists after a pointer to its id."""
    with _refusing_malformed():
        return _Library(descriptor).table(table_id, slots)


@contextlib.contextmanager
def _refusing_malformed() -> Iterator[None]:
    try:
        yield
    except (struct.error, LookupError, ValueError, TypeError, OverflowError) as error:
        raise OSError(errno.ENOEXEC, "It is not a well-formed 64-bit shared library") from error


class _Library:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        magic, table_at, count = _HEADER.unpack(self._read(0, _HEADER.size))
        if magic != ELF64_LITTLE_ENDIAN or count > SEGMENT_LIMIT:
            raise ValueError
        segments = list(_SEGMENT.iter_unpack(self._read(table_at, count * _SEGMENT.size)))
        self._loaded = [segment[2:] for segment in segments if segment[0] == PT_LOAD]
        self._constants = [each[2:] for each in segments if each[:2] == (PT_LOAD, READ_ONLY)]
        *_, address, size = [segment for segment in segments if segment[0] == PT_DYNAMIC][-1]
        self._tags: dict[int, int] = {}
        for tag, value in _TAG.iter_unpack(self._at(address, size)):
            if not tag:
                break
            self._tags[tag] = value

    def functions(self, prefix: bytes) -> dict[str, int]:
        names = self._at(self._tags[DT_STRTAB], self._tags[DT_STRSZ])
        count = self._symbol_count()
        if count > SYMBOL_LIMIT:
            raise ValueError
        symbols = self._at(self._tags[DT_SYMTAB], count * _SYMBOL.size)
        return {
            names[at : at + NAME_LIMIT].partition(b"\0")[0].decode("latin-1"): self._offset(address)
            for at, kind, section, address in _SYMBOL.iter_unpack(symbols)
            if section and kind & 0xF == STT_FUNC and names.startswith(prefix, at)
        }

    def table(self, table_id: bytes, slots: Iterable[int]) -> dict[int, int]:
        id_at = self._find_constant(table_id)
        if id_at is None:
            return {}
        # A pointer's value is in its relocation: the place, a type, and the address.
        relocations = self._at(self._tags[DT_RELA], self._tags[DT_RELASZ])
        words = memoryview(relocations).cast("Q")
        places, targets = words[0::3].tolist(), words[2::3].tolist()
        table = targets[places.index(places[targets.index(id_at)] + 8)]
        return {slot: self._offset(targets[places.index(table + 8 * slot)]) for slot in slots}

    def _find_constant(self, wanted: bytes) -> int | None:
        offset, start, size = self._constants[-1]
        for at in range(0, min(size, SEARCH_LIMIT), SEARCH_STEP):
            piece = os.pread(self._descriptor, SEARCH_STEP + len(wanted), offset + at)
            if (found := piece.find(wanted)) >= 0:
                return int(start + at + found)
        return None

    def _symbol_count(self) -> int:
        if DT_GNU_HASH not in self._tags:
            return int(_WORD.unpack(self._at(self._tags[DT_HASH] + 4, 4))[0])
        table = self._tags[DT_GNU_HASH]
        buckets, first, filter_words = struct.unpack("<III", self._at(table, 12))
        buckets_at = table + 16 + 8 * filter_words
        last = max(memoryview(self._at(buckets_at, 4 * buckets)).cast("I"))
        chains_at = buckets_at + 4 * (buckets - first)
        # The lowest bit ends a chain, and the last chain ends the table.
        while first <= last < SYMBOL_LIMIT and not self._at(chains_at + 4 * last, 1)[0] & 1:
            last += 1
        return int(max(last + 1, first))

    def _offset(self, address: int) -> int:
        for offset, start, size in reversed(self._loaded):
            if start <= address < start + size:
                return int(offset + address - start)
        raise ValueError

    def _at(self, address: int, size: int) -> bytes:
        return self._read(self._offset(address), size)

    def _read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._descriptor, size, offset) if size <= TABLE_LIMIT else b""
        if len(data) != size:
            raise ValueError
        return data
