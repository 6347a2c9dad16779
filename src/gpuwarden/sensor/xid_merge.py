"""Makes one report of an Xid that several sources tell of."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from gpuwarden.model.records import Xid

# A source that says less waits longer, so that the fuller report is the one that stays.
WAIT_SECONDS = {"tracepoint": 0.25, "nvml": 0.5}
MATCH_SECONDS = 5.0
LIMIT = 4096


@dataclass(slots=True)
class _Reported:
    at: float
    key: tuple[str | None, int]
    sources: set[str]


class XidMerge:
    """Pairs reports one to one, so that a real repeat is never taken for a duplicate."""

    def __init__(self) -> None:
        self.lost = 0
        self._waiting: dict[str, deque[tuple[float, Xid]]] = {
            source: deque() for source in ("kernel_log", *WAIT_SECONDS)
        }
        self._reported: deque[_Reported] = deque()

    def add(self, xid: Xid, now: float) -> None:
        waiting = self._waiting[xid.source]
        if len(waiting) < LIMIT:
            waiting.append((now + WAIT_SECONDS.get(xid.source, 0), xid))
        else:
            self.lost += 1

    def due(self, now: float, is_last_call: bool = False) -> Iterator[Xid]:
        for source, waiting in self._waiting.items():
            while waiting and (is_last_call or waiting[0][0] <= now):
                xid = waiting.popleft()[1]
                if not self._pairs((xid.pci, xid.xid), source, now):
                    yield xid
        while self._reported and (
            now - self._reported[0].at > MATCH_SECONDS or len(self._reported) > LIMIT
        ):
            self._reported.popleft()

    def _pairs(self, key: tuple[str | None, int], source: str, now: float) -> bool:
        # Only the log names the process, so its line is kept even if it comes late.
        for earlier in self._reported if source != "kernel_log" else ():
            if earlier.key == key and source not in earlier.sources:
                earlier.sources.add(source)
                return True
        self._reported.append(_Reported(now, key, {source}))
        return False
