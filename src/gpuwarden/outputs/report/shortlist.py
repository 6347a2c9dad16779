"""The findings that are worth the room, when there are too many to show."""

import heapq
from collections import Counter
from collections.abc import Hashable
from typing import Generic, TypeVar

from gpuwarden.model.findings import Finding

Entry = TypeVar("Entry")


class Shortlist(Generic[Entry]):
    """Prefers the first finding of each rule in each container, then the severe, then the early.

    So a flood of one finding pushes out no other.
    """

    def __init__(self, limit: int, repeats: int) -> None:
        self._limit = limit
        self._repeats = repeats
        self._heap: list[tuple[tuple[int, int, int], Hashable, str]] = []
        self._entries: dict[str, Entry] = {}
        self._kept: Counter[Hashable] = Counter()
        self.offered = 0

    def __len__(self) -> int:
        return len(self._heap)

    def get(self, finding_id: str) -> Entry | None:
        return self._entries.get(finding_id)

    def offer(self, finding: Finding, entry: Entry) -> None:
        self.offered += 1
        place = finding.container.id if finding.container else None
        group = (place, finding.rule, finding.severity, finding.action)
        if self._kept[group] >= self._repeats or finding.id in self._entries:
            return
        worth = (group not in self._kept, finding.severity.rank, -self.offered)
        self._kept[group] += 1
        heapq.heappush(self._heap, (worth, group, finding.id))
        self._entries[finding.id] = entry
        if len(self._heap) > self._limit:
            _, dropped, dropped_id = heapq.heappop(self._heap)
            del self._entries[dropped_id]
            self._kept[dropped] -= 1
            if not self._kept[dropped]:
                del self._kept[dropped]

    def entries(self) -> list[Entry]:
        """The most severe first, and then in the order of their arrival."""
        ranked = sorted(self._heap, key=lambda kept: kept[0][1:], reverse=True)
        return [self._entries[finding_id] for _, _, finding_id in ranked]
