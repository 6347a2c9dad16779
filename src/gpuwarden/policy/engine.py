"""Judges events against rules."""

import hashlib
from collections.abc import Iterator

from gpuwarden.model.events import EVENT_TYPES, Event
from gpuwarden.model.findings import Finding
from gpuwarden.policy.rules import Rule


class Engine:
    def __init__(self, rules: list[Rule]) -> None:
        self._rules = {
            event_type: [rule for rule in rules if kind in rule.kinds]
            for kind, event_type in EVENT_TYPES.items()
        }
        self._judged = 0

    def judge(self, event: Event, node: str | None) -> Iterator[Finding]:
        self._judged += 1
        for rule in self._rules[type(event)]:
            if not rule.window and rule.matches(event):
                yield Finding(
                    id=self._finding_id(rule, event, node),
                    rule=rule.id,
                    severity=rule.severity_of(event),
                    title=rule.title,
                    message=rule.message(event),
                    advice=rule.advice,
                    references=rule.references,
                    time=event.time,
                    process=event.process,
                    container=event.container,
                    evidence=[event],
                )

    def _finding_id(self, rule: Rule, event: Event, node: str | None) -> str:
        """Made only of what a capture holds, so that a replay gives the same id."""
        identity = f"{node} {rule.id} {self._judged} {event.time} {event.process.pid}"
        return hashlib.sha256(identity.encode()).hexdigest()[:24]
