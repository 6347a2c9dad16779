"""Compares Python's record layouts with the types in the compiled sensor's BTF."""

import ctypes
import struct
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any

from gpuwarden.sensor import libbpf
from gpuwarden.sensor.layouts import Layout

KIND_STRUCT = 4
KIND_ENUM = 6

_TYPE = struct.Struct("III")  # name, info, size
_MEMBER = struct.Struct("III")  # name, type, offset in bits
_ENUMERATOR = struct.Struct("Ii")


class Btf:
    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._library = libbpf.library()

    def mismatches(
        self, layouts: Iterable[Layout], enums: dict[str, tuple[str, type[IntEnum]]]
    ) -> Iterator[str]:
        for layout in layouts:
            yield from self._struct_mismatches(layout)
        for name, (prefix, members) in enums.items():
            found = dict(self._entries(self._find(name, KIND_ENUM), KIND_ENUM, _ENUMERATOR))
            if found != {prefix + member.name: [member.value] for member in members}:
                yield f"enum {name}"

    def _struct_mismatches(self, layout: Layout) -> Iterator[str]:
        spans = dict(self._spans(self._find(layout.name, KIND_STRUCT), "", 0))
        if layout.tail and spans.pop(layout.tail, (None,))[0] != layout.size:
            yield f"{layout.name}.{layout.tail}"
        for field in sorted(spans.keys() | layout.spans.keys()):
            if spans.get(field) != layout.spans.get(field):
                yield f"{layout.name}.{field}"

    def _spans(self, type_id: int, prefix: str, base: int) -> Iterator[tuple[str, tuple[int, int]]]:
        for name, (member_type, bits) in self._entries(type_id, KIND_STRUCT, _MEMBER):
            offset = base + bits // 8
            nested = list(self._spans(member_type, f"{prefix}{name}.", offset))
            size = self._library.btf__resolve_size(self._handle, member_type)
            yield from nested or [(prefix + name, (offset, size))]

    def _find(self, name: str, kind: int) -> int:
        """Type 0, which has no entries, if there is none."""
        return max(0, int(self._library.btf__find_by_name_kind(self._handle, name.encode(), kind)))

    def _entries(self, type_id: int, kind: int, entry: struct.Struct) -> Iterator[tuple[str, Any]]:
        address = self._library.btf__type_by_id(self._handle, type_id)
        _, info, _ = _TYPE.unpack(ctypes.string_at(address, _TYPE.size))
        if info >> 24 & 0x1F != kind:
            return
        data = ctypes.string_at(address + _TYPE.size, (info & 0xFFFF) * entry.size)
        for name, *rest in entry.iter_unpack(data):
            yield self._library.btf__name_by_offset(self._handle, name).decode(), rest
