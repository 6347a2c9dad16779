"""Counts events over any length of time in a fixed number of bins, and lays them out."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

LANES = ("hooks", "driver", "device")
BIN_LIMIT = 400
CUT_LIMIT = 4
WIDTH = 1000
CUT_WIDTH = 60
COLUMN_WIDTH = 5
LEAST_STRETCH_WIDTH = 90  # room for a time
LEAST_HEIGHT = 0.3


def lane_of(kind: str) -> int:
    return {"hook": 0, "toolkit": 0, "gpu": 2}.get(kind.partition(".")[0], 1)


class Timeline:
    """A position is a time in microseconds, or an event's number where the source has no times."""

    def __init__(self) -> None:
        self.shift = 0  # a bin is 2**shift positions wide
        self.bins: dict[int, list[int]] = {}
        self.first = self.last = 0

    def add(self, position: int, lane: int, count: int) -> None:
        if not self.bins:
            self.first = self.last = position
        self.first, self.last = min(self.first, position), max(self.last, position)
        self.bins.setdefault(position >> self.shift, [0] * len(LANES))[lane] += count
        while len(self.bins) > BIN_LIMIT:
            self._widen()

    def _widen(self) -> None:
        narrow, self.bins = self.bins, {}
        self.shift += 1
        for index, counts in narrow.items():
            wide = self.bins.get(index >> 1, [0] * len(LANES))
            self.bins[index >> 1] = [sum(pair) for pair in zip(wide, counts, strict=True)]


@dataclass
class Stretch:
    """A part of the axis that is drawn to scale."""

    start: int
    end: int
    x: float = 0
    width: float = 0

    def x_of(self, position: int) -> float:
        share = (position - self.start) / (self.end - self.start) if self.end > self.start else 0.5
        return self.x + min(max(share, 0), 1) * (self.width - COLUMN_WIDTH)


@dataclass
class Bar:
    lane: int
    x: int
    width: int
    height: float  # a share of the lane's, by the logarithm of the count
    position: int
    count: int


class Drawing:
    """Hooks take milliseconds and jobs take hours, so the longest silences are cut out."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.stretches = self._stretches()
        room = WIDTH - CUT_WIDTH * (len(self.stretches) - 1)
        room -= LEAST_STRETCH_WIDTH * len(self.stretches)
        # By the square root, or a short stretch beside a long one would have no room.
        weights = [math.sqrt(stretch.end - stretch.start + 1) for stretch in self.stretches]
        x = 0.0
        for stretch, weight in zip(self.stretches, weights, strict=True):
            stretch.x, stretch.width = x, LEAST_STRETCH_WIDTH + room * weight / sum(weights)
            x += stretch.width + CUT_WIDTH

    def x_of(self, position: int) -> int:
        begun = [stretch for stretch in self.stretches if stretch.start <= position]
        return int((begun or self.stretches[:1])[-1].x_of(position) // COLUMN_WIDTH) * COLUMN_WIDTH

    def bars(self) -> list[Bar]:
        counts: Counter[tuple[int, int]] = Counter()
        spans: dict[int, tuple[int, int]] = {}
        for index in sorted(self._timeline.bins):
            start, end = self._bounds(index)
            x = self.x_of(start)
            spans[x] = (spans.get(x, (start,))[0], end)
            for lane, count in enumerate(self._timeline.bins[index]):
                counts[lane, x] += count
        tallest = math.log(max(10, *counts.values()))
        bars = []
        for (lane, x), count in (+counts).items():
            start, end = spans[x]
            height = LEAST_HEIGHT + (1 - LEAST_HEIGHT) * math.log(count) / tallest
            bars.append(Bar(lane, x, max(COLUMN_WIDTH, self.x_of(end) - x), height, start, count))
        return bars

    def _bounds(self, index: int) -> tuple[int, int]:
        line = self._timeline
        return max(index << line.shift, line.first), min((index + 1 << line.shift) - 1, line.last)

    def _stretches(self) -> list[Stretch]:
        line = self._timeline
        bounds = [self._bounds(index) for index in sorted(line.bins)]
        silences = [(before[1], after[0]) for before, after in pairwise(bounds)]
        drawn, cuts = line.last - line.first, []
        for start, end in sorted(silences, key=lambda gap: gap[0] - gap[1])[:CUT_LIMIT]:
            if end - start <= max(drawn / 3, (line.last - line.first) / 1e7, 2000):
                break
            drawn -= end - start
            cuts += [start, end]
        edges = [line.first, *sorted(cuts), line.last]
        return [Stretch(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True)]
