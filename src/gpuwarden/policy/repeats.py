"""Holds back a finding's repeats, and gives them up as one count in each period."""

import heapq
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import NamedTuple

from gpuwarden.model.events import Event
from gpuwarden.model.findings import Severity
from gpuwarden.policy.fingerprint import fingerprint
from gpuwarden.policy.outcome import Outcome
from gpuwarden.policy.rule import Rule
from gpuwarden.policy.schema import Getter, fields_of, resolve

BREACH_LIMIT = 2048
NEVER = datetime.max.replace(tzinfo=UTC)

# What was done, and to what. These tell breaches apart even if a rule's message names none.
IDENTIFYING_FIELDS = (
    *("kind", "operation", "outcome", "gpu", "path", "source.path", "hook.path", "device", "name"),
    *("class_id", "control_id", "sha256", "xid", "target.container.id", "owner.container.id"),
)


class Match(NamedTuple):
    rule: Rule
    steps: tuple[Event, ...]  # the event that completed each
    evidence: list[Event]
    severity: Severity
    outcome: Outcome
    times: int


class Count(NamedTuple):
    latest: Match
    repeats: int
    first_id: str
    ordinal: int


@dataclass(slots=True)
class _Breach:
    first_id: str
    every: timedelta
    period_began: datetime
    latest: Match | None = None
    repeats: int = 0
    counts_given: int = 0

    def take_count(self) -> list[Count]:
        if self.latest is None:
            return []
        self.counts_given += 1
        count = Count(self.latest, self.repeats, self.first_id, self.counts_given)
        self.latest, self.repeats = None, 0
        return [count]


class Breaches:
    """A breach is over after one period without a repeat. No count is ever dropped."""

    def __init__(self) -> None:
        self._breaches: dict[bytes, _Breach] = {}
        self._period_ends: list[tuple[datetime, bytes]] = []  # a heap, with each breach once
        self.next_due = NEVER
        self.evictions = 0

    def __len__(self) -> int:
        return len(self._breaches)

    def fold(self, key: bytes, match: Match, now: datetime) -> bool:
        """True if this repeats an open breach, and is now part of its count."""
        breach = self._breaches.get(key)
        if breach is None or breach.period_began - now > breach.every:
            return False
        breach.latest = match
        breach.repeats += match.times
        return True

    def open(self, key: bytes, first_id: str, every: timedelta, now: datetime) -> list[Count]:
        """Returns the counts that must go early."""
        counts = []
        if key in self._breaches:  # `fold` found that the clock was set back
            counts = self.close_all()
        elif len(self._breaches) >= BREACH_LIMIT:
            counts = self._breaches.pop(heapq.heappop(self._period_ends)[1]).take_count()
            self.evictions += 1
        self._breaches[key] = _Breach(first_id, every, now)
        heapq.heappush(self._period_ends, (now + every, key))
        self.next_due = self._period_ends[0][0]
        return counts

    def due(self, now: datetime) -> list[Count]:
        counts: list[Count] = []
        while self._period_ends and self._period_ends[0][0] <= now:
            end, key = heapq.heappop(self._period_ends)
            breach = self._breaches[key]
            if breach.latest is None:
                del self._breaches[key]
            else:
                counts += breach.take_count()
                breach.period_began = end
                heapq.heappush(self._period_ends, (end + breach.every, key))
        self.next_due = self._period_ends[0][0] if self._period_ends else NEVER
        return counts

    def close_all(self) -> list[Count]:
        counts = [count for breach in self._breaches.values() for count in breach.take_count()]
        self._breaches.clear()
        self._period_ends.clear()
        self.next_due = NEVER
        return counts


def breach_key(match: Match) -> bytes:
    rule, event = match.rule, match.steps[-1]
    process = event.process
    key: list[object] = [rule.id, str(match.severity), match.outcome]
    key.append(event.container.id if event.container else process.uid)
    if rule.action == "kill":  # each process has a fate of its own
        key.append(process.pid)
    if rule.repeats.by is None:
        key.append(process.exe or process.comm or process.pid)
        key += rule.message.subject(*match.steps)
        key += [get(step) for step in match.steps for get in _identifiers(step.kind)]
    else:
        key += [get(event) for get in _getters(rule.repeats.by, event.kind)]
    return fingerprint(key)


@cache
def _identifiers(kind: str) -> list[Getter]:
    return _getters(tuple(name for name in IDENTIFYING_FIELDS if name in fields_of(kind)), kind)


@cache
def _getters(names: tuple[str, ...], kind: str) -> list[Getter]:
    return [resolve(name, [kind]).getter() for name in names]
