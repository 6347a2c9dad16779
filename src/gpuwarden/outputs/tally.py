"""Counts by names that a workload chooses."""

from collections import Counter

from gpuwarden.outputs.words import clipped

NAME_LIMIT = 300


class Tally:
    """Names that come after the limit is reached are counted together, as `others`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.counts: Counter[str] = Counter()
        self.others = 0

    def __bool__(self) -> bool:
        return bool(self.counts)

    def add(self, name: str, count: int = 1) -> None:
        name = clipped(name, NAME_LIMIT)
        if name in self.counts or len(self.counts) < self._limit:
            self.counts[name] += count
        else:
            self.others += count
