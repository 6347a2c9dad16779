"""Follows one rule's counts and sequences through time, for each process, container or pod.

The window slides. Each hit of a step remembers when the latest run that led to it began, and a step
keeps only its newest hits, so the rule fires on the first event that any fitting run ends with.
"""

from collections import OrderedDict, deque
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from gpuwarden.model.events import Event
from gpuwarden.policy.fingerprint import fingerprint
from gpuwarden.policy.rule import Step, Window
from gpuwarden.policy.schema import Getter, resolve

GROUP_LIMIT = 4096
HIT_LIMIT = 20_000
EVIDENCE_LIMIT = 4  # of the last step


class Run(NamedTuple):
    began: datetime
    events: tuple[Event, ...]  # the one that completed each step


class Completed(NamedTuple):
    steps: tuple[Event, ...]
    evidence: list[Event]


class _Tally:
    """The newest hits of one step: no more than it takes to complete it."""

    __slots__ = ("done", "hits", "total")

    def __init__(self) -> None:
        self.hits: OrderedDict[Hashable, tuple[Run, int]] = OrderedDict()
        self.total = 0
        self.done: Run | None = None

    def add(self, key: Hashable, run: Run, weight: int, needed: int, horizon: datetime) -> bool:
        """True if the step is complete, with nothing from before the horizon."""
        if key in self.hits:
            self.total -= self.hits.pop(key)[1]
        self.hits[key] = (run, weight)
        self.total += weight
        while True:
            oldest, oldest_weight = next(iter(self.hits.values()))
            if oldest.began >= horizon and self.total - oldest_weight < needed:
                return self.total >= needed
            self.hits.popitem(last=False)
            self.total -= oldest_weight

    @property
    def oldest(self) -> Run:
        return next(iter(self.hits.values()))[0]


@dataclass(slots=True)
class _Progress:
    latest: datetime
    tallies: list[_Tally]
    recent: deque[tuple[datetime, Event]]


class _Key(NamedTuple):
    owner: Hashable
    same: bytes


class Tracker:
    def __init__(self, steps: tuple[Step, ...], window: Window) -> None:
        self._steps = steps
        self._window = window
        self._distinct = [_getters(step.distinct, step) for step in steps]
        self._same = [_getters(window.same, step) for step in steps]
        self._groups: OrderedDict[_Key, _Progress] = OrderedDict()  # the least recently hit first
        self._keys_of: dict[Hashable, set[_Key]] = {}
        self._exited: set[Hashable] = set()
        self._hits = 0
        self._serial = 0
        self.forgotten = 0

    def __len__(self) -> int:
        return len(self._groups)

    def hit(self, index: int, event: Event, time: datetime) -> Completed | None:
        """An event that meets several steps is offered to the latest first."""
        owner = self._owner(event)
        same, distinct = _values(self._same[index], event), _values(self._distinct[index], event)
        if owner is None or same is None or distinct is None or event.count < 1:
            return None
        key = _Key(owner, same)
        progress = self._progress(key, time, may_begin=index == 0)
        if progress is None:
            return None
        now = max(progress.latest, time)
        horizon = now - self._window.within
        run = progress.tallies[index - 1].done if index else Run(now, ())
        if run is None or run.began < horizon:
            return None
        progress.latest = now
        self._groups.move_to_end(key)

        tally, needed = progress.tallies[index], self._steps[index].count
        self._serial += 1
        self._hits -= len(tally.hits)
        weight = 1 if distinct else event.count
        if is_complete := tally.add(distinct or self._serial, run, weight, needed, horizon):
            tally.done = Run(tally.oldest.began, (*tally.oldest.events, event))
        self._hits += len(tally.hits)
        if index == len(self._steps) - 1:
            progress.recent.append((run.began, event))
            if is_complete:
                self._drop(key)
                earlier = tally.oldest.events
                last = [seen for began, seen in progress.recent if began >= horizon][-needed:]
                return Completed((*earlier, event), [*earlier, *last])
        self._make_room(horizon)
        return None

    def process_exited(self, pid: int) -> None:
        """Its progress stays, since a GPU fault may be reported after the exit."""
        if pid in self._keys_of:
            self._exited.add(pid)

    def process_seen(self, pid: int) -> None:
        if pid in self._exited:
            for key in list(self._keys_of[pid]):
                self._drop(key)

    def _owner(self, event: Event) -> Hashable:
        per, container = self._window.per, event.container
        if per == "node":
            return per
        if per == "process":
            return event.process.pid
        if container is None:
            return None
        # The pod's cgroup, and not its name, which is a label.
        return (per, container.pod_uid) if per == "pod" and container.pod_uid else container.id

    def _progress(self, key: _Key, time: datetime, may_begin: bool) -> _Progress | None:
        progress = self._groups.get(key)
        if progress and progress.latest - time > self._window.within:
            # The clock was set back. What went before cannot be placed any more.
            self._drop(key)
            self.forgotten += 1
            progress = None
        if progress is None and may_begin:
            tallies = [_Tally() for _ in self._steps]
            progress = self._groups[key] = _Progress(time, tallies, deque(maxlen=EVIDENCE_LIMIT))
            self._keys_of.setdefault(key.owner, set()).add(key)
        return progress

    def _make_room(self, horizon: datetime) -> None:
        while len(self._groups) > 1:
            key, progress = next(iter(self._groups.items()))
            if progress.latest >= horizon:
                if len(self._groups) <= GROUP_LIMIT and self._hits <= HIT_LIMIT:
                    return
                self.forgotten += 1
            self._drop(key)

    def _drop(self, key: _Key) -> None:
        self._hits -= sum(len(tally.hits) for tally in self._groups.pop(key).tallies)
        self._keys_of[key.owner].remove(key)
        if not self._keys_of[key.owner]:
            del self._keys_of[key.owner]
            self._exited.discard(key.owner)


def _getters(fields: tuple[str, ...], step: Step) -> list[Getter]:
    return [resolve(name, step.kinds).getter() for name in fields]


def _values(getters: list[Getter], event: Event) -> bytes | None:
    """Empty if there are no fields, and None if all of them are unknown."""
    if not getters:
        return b""
    values = [get(event) for get in getters]
    return None if all(value is None for value in values) else fingerprint(values)
