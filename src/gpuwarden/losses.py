"""Adds up what a stream's source says it has lost."""

from collections import Counter
from collections.abc import Iterable

from gpuwarden.model.events import Event, moment
from gpuwarden.model.events.sensor import RecordsLost
from gpuwarden.model.records import Loss

CAUSE_LIMIT = 32
PAUSE = 60 * 10**9


class LossLedger:
    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()
        self._last_times: dict[str, int] = {}

    def add(self, loss: Loss) -> Iterable[Event]:
        """A log's bad lines have no time, and are no event: nothing happened on the node."""
        has_room = loss.cause in self.totals or len(self.totals) < CAUSE_LIMIT
        cause = loss.cause if has_room else "other"
        self.totals[cause] += loss.count
        if loss.time is None:
            return ()
        last, self._last_times[cause] = self._last_times.get(cause), loss.time
        repeat = last is not None and loss.time - last < PAUSE
        when = moment(loss.time)
        return (
            RecordsLost(time=when, cause=cause, layer=loss.layer, lost=loss.count, repeat=repeat),
        )
