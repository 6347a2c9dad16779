"""Judges events against rules. All that it knows of time comes from events and `advance`."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.events import Event
from gpuwarden.model.findings import Finding
from gpuwarden.policy.fingerprint import fingerprint
from gpuwarden.policy.index import Index
from gpuwarden.policy.matcher import Matcher
from gpuwarden.policy.outcome import Outcomes
from gpuwarden.policy.positional_ids import positional_id
from gpuwarden.policy.repeats import Breaches, Count, Match, breach_key
from gpuwarden.policy.rule import Rule
from gpuwarden.policy.windows import Tracker

RECENT_ID_LIMIT = 4096


class _Entry(NamedTuple):
    """One step of one rule."""

    rule: Rule
    step: int
    holds: Matcher
    tracker: Tracker | None


class Engine:
    def __init__(self, rules: list[Rule]) -> None:
        self._rules: list[Rule] = []
        self._trackers: dict[str, Tracker] = {}
        self._plans: dict[type[Event], tuple[Index, list[_Entry]]] = {}
        self.outcomes = Outcomes()
        self._breaches = Breaches()
        self._recent_ids: BoundedCache[bytes, int] = BoundedCache(RECENT_ID_LIMIT)
        self._now = datetime.fromtimestamp(0, UTC)
        self._untimed_findings = 0
        self.events_seen: Mapping[type[Event], int] | None = None  # set for positional ids
        self._forgotten_before_reload = 0
        self.replace_rules(rules)

    def replace_rules(self, rules: list[Rule]) -> None:
        """Pending counts stay, as does the progress of each rule whose conditions are unchanged."""
        before = {rule.id: (rule.steps, rule.window) for rule in self._rules}
        trackers = {
            rule.id: self._trackers.pop(rule.id)
            if before.get(rule.id) == (rule.steps, rule.window)
            else Tracker(rule.steps, rule.window)
            for rule in rules
            if rule.window
        }
        self._forgotten_before_reload = self.windows_forgotten
        self._rules, self._trackers, self._plans = list(rules), trackers, {}

    def judge(self, event: Event, node: str | None) -> list[Finding]:
        """The counts that were due before the event, and then its own findings."""
        findings = []
        if (time := event.time) is not None:
            self._now = time
            if time >= self._breaches.next_due:
                findings = self.advance(time)
        index, entries = self._plans.get(type(event)) or self._plan(event)
        candidates = index.candidates(event)
        fired = None
        while candidates:
            lowest = candidates & -candidates
            candidates ^= lowest
            rule, step, holds, tracker = entries[lowest.bit_length() - 1]
            if rule is fired or not holds(event):
                continue
            if tracker is None:
                findings += self._report(rule, (event,), [event], event.count, node)
            elif completed := tracker.hit(step, event, self._now):
                findings += self._report(rule, completed.steps, completed.evidence, 1, node)
                fired = rule
        if event.verdict and not event.verdict.unreadable:
            # Nothing is blocked silently, even if the kernel knew less, such as no labels yet.
            for rule, _, holds, tracker in entries:
                if rule.id == event.verdict.rule and not tracker and not holds(event):
                    findings += self._report(rule, (event,), [event], event.count, node)
        return findings

    @property
    def next_due(self) -> datetime:
        """Until then, `advance` has nothing to do."""
        return self._breaches.next_due

    def advance(self, now: datetime) -> list[Finding]:
        """The counts whose period has ended, for a node on which no event tells the time."""
        self._now = now
        return _counted(self._breaches.due(now))

    def finish(self) -> list[Finding]:
        """Every pending count."""
        return _counted(self._breaches.close_all())

    def process_exited(self, pid: int) -> None:
        self.outcomes.forget(pid)
        for tracker in self._trackers.values():
            tracker.process_exited(pid)

    def process_seen(self, pid: int) -> None:
        """So that a process does not inherit the progress of a dead one with its pid."""
        self.outcomes.forget(pid)  # its exit may have been lost
        for tracker in self._trackers.values():
            tracker.process_seen(pid)

    @property
    def windows_forgotten(self) -> int:
        return self._forgotten_before_reload + sum(t.forgotten for t in self._trackers.values())

    def caches(self) -> dict[str, tuple[int, int]]:
        """The entries and the evictions of each."""
        return {
            "rule_windows": (sum(map(len, self._trackers.values())), self.windows_forgotten),
            "repeats": (len(self._breaches), self._breaches.evictions),
        }

    def _plan(self, event: Event) -> tuple[Index, list[_Entry]]:
        kind = event.kind
        # A rule's last step comes first, so that one event never serves two steps of a run.
        entries = [
            _Entry(rule, number, step.matchers[kind], self._trackers.get(rule.id))
            for rule in self._rules
            for number, step in reversed(list(enumerate(rule.steps)))
            if kind in step.kinds
        ]
        index = Index([entry.rule.steps[entry.step].tree for entry in entries], kind)
        plan = self._plans[type(event)] = (index, entries)
        return plan

    def _report(
        self,
        rule: Rule,
        steps: tuple[Event, ...],
        evidence: list[Event],
        times: int,
        node: str | None,
    ) -> list[Finding]:
        event = steps[-1]
        outcome = self.outcomes.of(rule, event)
        match = Match(rule, steps, evidence, rule.severity_of(event), outcome, times)
        key, every = breach_key(match), rule.repeats.every
        if every and self._breaches.fold(key, match, self._now):
            return []
        placed = positional_id(self.events_seen, rule.id, event, node) if self.events_seen else None
        finding = _finding(match, placed or self._new_id(key, event, node), times)
        early = self._breaches.open(key, finding.id, every, self._now) if every else []
        return [*_counted(early), finding]

    def _new_id(self, breach: bytes, event: Event, node: str | None) -> str:
        """Made of the event alone, so that any piece of a capture that holds it gives this id."""
        if event.time is None:
            self._untimed_findings += 1
            return fingerprint((node, breach, event.process.pid, self._untimed_findings)).hex()
        identity = fingerprint((node, breach, event.process.pid, event.time.isoformat()))
        ordinal = self._recent_ids[identity] = (self._recent_ids.get(identity) or 0) + 1
        return fingerprint((identity, ordinal)).hex()


def _counted(counts: list[Count]) -> list[Finding]:
    return [
        _finding(latest, fingerprint((first_id, ordinal)).hex(), repeats, first_id)
        for latest, repeats, first_id, ordinal in counts
    ]


def _finding(match: Match, finding_id: str, count: int, repeat_of: str | None = None) -> Finding:
    rule, event = match.rule, match.steps[-1]
    return Finding(
        id=finding_id,
        rule=rule.id,
        severity=match.severity,
        action=match.outcome[0],
        would=match.outcome[1],
        title=rule.title,
        message=rule.message(*match.steps),
        advice=rule.advice,
        references=rule.references,
        time=event.time,
        process=event.process,
        container=event.container,
        evidence=match.evidence,
        count=count,
        repeat_of=repeat_of,
    )
