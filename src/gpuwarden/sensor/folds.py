"""Follows the tables in which the kernel counts repeated calls."""

from collections.abc import Iterator

from gpuwarden.model.records import Repeats
from gpuwarden.sensor import layouts
from gpuwarden.sensor.layouts import FOLD_SLOTS, U64
from gpuwarden.sensor.objects import Map

# The kernel has 2,048. More are open here only behind a backlog, or if their ends were lost.
TABLE_LIMIT = 8192
TABLE_SIZE = 1024  # at least that of the kernel's struct
_NONE = (0,) * FOLD_SLOTS


class Folds:
    def __init__(self, tables: Map) -> None:
        self._tables = tables
        self._reported: dict[int, tuple[int, ...]] = {}

    def opened(self, table: int) -> None:
        self._reported.setdefault(table, _NONE)
        if len(self._reported) > TABLE_LIMIT:
            del self._reported[next(iter(self._reported))]

    def closed(self, sample: bytes, boot_time: int) -> Repeats:
        record = self._news(sample, boot_time, is_last=True)
        del self._reported[record.table]
        return record

    def so_far(self, boot_time: int) -> Iterator[Repeats]:
        """A thread that has gone quiet does not close its table. Call this with no backlog."""
        for table in list(self._reported):
            try:
                sample = self._tables.lookup(U64.pack(table), TABLE_SIZE)
                self._tables.lookup(U64.pack(table), TABLE_SIZE)  # it was not reused meanwhile
            except FileNotFoundError:
                continue
            if (record := self._news(sample, boot_time, is_last=False)).counts:
                yield record

    def _news(self, sample: bytes, boot_time: int, is_last: bool) -> Repeats:
        since_boot, pid, _, table, *totals = layouts.REPEATS.unpack(sample)
        pairs = enumerate(zip(totals, self._reported.get(table, _NONE), strict=True))
        counts = {slot: total - earlier for slot, (total, earlier) in pairs if total > earlier}
        self._reported[table] = tuple(totals)
        return Repeats(boot_time + since_boot, pid, table, counts, is_last)
