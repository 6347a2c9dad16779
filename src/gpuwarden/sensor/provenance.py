"""Says whether a loaded image lay in a file, or was made in memory as a JIT compiler's is."""

import bisect
import time
from collections.abc import Hashable
from itertools import islice
from os.path import basename
from typing import NamedTuple

from gpuwarden.host import procfs
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.records import Provenance
from gpuwarden.model.text import as_text
from gpuwarden.sensor.layouts import ObjectFlag, Slot
from gpuwarden.sensor.read_time import ReadTime
from gpuwarden.sensor.text_samples import TextSample

THREAD_LIMIT = 1024
MAPS_LIMIT = 8
MAPPING_LIMIT = 16384
MAPS_SECONDS = 1.0
NAMELESS = (b"/memfd:", b"/dev/zero", b"/SYSV", b"/anon_hugepage")


class Source(NamedTuple):
    provenance: Provenance
    path: str | None = None


UNKNOWN, ANONYMOUS = Source("unknown"), Source("anonymous")


class Sources:
    def __init__(self, read_time: ReadTime) -> None:
        self._told: BoundedCache[int, tuple[int, Source]] = BoundedCache(THREAD_LIMIT)
        self._maps: BoundedCache[int, tuple[float, list[procfs.Mapping]]] = BoundedCache(MAPS_LIMIT)
        self._read_time = read_time

    def told(self, sample: TextSample) -> None:
        """The kernel's answer, which precedes the load."""
        file = sample.objects.get(Slot.TARGET)
        is_file = file and not file.flags & ObjectFlag.NAMELESS
        source = Source("file", as_text(sample.path())) if is_file else ANONYMOUS
        self._told[sample.related_pid] = (sample.number, source)

    def of(self, pid: int, thread: int, address: int, tenant: Hashable) -> Source:
        told = self._told.pop(thread)
        if told and told[0] == address:
            return told[1]
        try:
            mapping = self._mapping_at(pid, address, tenant)
        except OSError:
            return UNKNOWN
        if mapping is None:
            return UNKNOWN
        if not mapping.path.startswith(b"/") or mapping.path.startswith(NAMELESS):
            return ANONYMOUS
        return Source("file", as_text(mapping.path))

    def still_lies_in(self, pid: int, address: int, path: str, tenant: Hashable) -> bool:
        """By the file's name alone, since /proc may show it under another root."""
        mapping = self._mapping_at(pid, address, tenant)
        now = as_text(mapping.path.removesuffix(b" (deleted)")) if mapping else ""
        return basename(now) == basename(path)

    def _mapping_at(self, pid: int, address: int, tenant: Hashable) -> procfs.Mapping | None:
        """Before Linux 5.17 every load comes here, so a burst shares one reading of /proc."""
        read_at, mappings = self._maps.get(pid) or (0.0, [])
        if time.monotonic() - read_at < MAPS_SECONDS and (found := _find(mappings, address)):
            return found
        mappings = self._read_time.spend(
            tenant, lambda: list(islice(procfs.mappings(pid), MAPPING_LIMIT))
        )
        self._maps[pid] = (time.monotonic(), mappings)
        return _find(mappings, address)


def _find(mappings: list[procfs.Mapping], address: int) -> procfs.Mapping | None:
    index = bisect.bisect_right(mappings, address, key=lambda mapping: mapping.start) - 1
    return mappings[index] if index >= 0 and address < mappings[index].end else None
