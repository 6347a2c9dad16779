"""Follows the tables in which the kernel counts repeated calls."""

from collections.abc import Iterator

from gpuwarden.model.records import Repeats
from gpuwarden.sensor import layouts
from gpuwarden.sensor.layouts import U64
from gpuwarden.sensor.objects import Map

# The kernel has 2,048. More are open here only if their ends were lost.
TABLE_LIMIT = 8192
TABLE_SIZE = 1024  # at least that of the kernel's struct


class Folds:
    def __init__(self, tables: Map) -> None:
        self._tables = tables
        # By table, and by each slot whose call has been passed on.
        self._reported: dict[int, dict[int, int]] = {}

    def opened(self, table: int, slot: int) -> None:
        self._reported.setdefault(table, {}).setdefault(slot, 0)
        if len(self._reported) > TABLE_LIMIT:
            del self._reported[next(iter(self._reported))]

    def closed(self, sample: bytes, boot_time: int) -> Repeats:
        since_boot, pid, _, table, *totals = layouts.REPEATS.unpack(sample)
        reported = self._reported.pop(table, {})
        news = ((slot, total - reported.get(slot, 0)) for slot, total in enumerate(totals))
        counts = {slot: count for slot, count in news if count > 0}
        return Repeats(boot_time + since_boot, pid, table, counts, is_last=True)

    def so_far(self, boot_time: int) -> Iterator[Repeats]:
        """A thread that has gone quiet does not close its table.

        The map is ahead of the ring, so a count waits until the call that it repeats has been read.
        """
        for table, reported in list(self._reported.items()):
            if not (sample := self._look_up(table)):
                continue
            since_boot, pid, _, _, *totals = layouts.REPEATS.unpack(sample)
            counts = {slot: totals[slot] - n for slot, n in reported.items() if totals[slot] > n}
            # If it is gone now, its memory may have been another table's while it was copied.
            if counts and self._look_up(table):
                reported.update((slot, totals[slot]) for slot in counts)
                yield Repeats(boot_time + since_boot, pid, table, counts, is_last=False)

    def _look_up(self, table: int) -> bytes | None:
        try:
            return self._tables.lookup(U64.pack(table), TABLE_SIZE)
        except FileNotFoundError:
            return None
