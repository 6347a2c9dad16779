"""What became of the operation behind a finding."""

from typing import Literal

from gpuwarden.model.events import Event
from gpuwarden.policy.rule import Rule

Outcome = tuple[Literal["alert", "denied", "killed"], Literal["deny", "kill"] | None]


def outcome(rule: Rule, event: Event) -> Outcome:
    """A finding's `action` and `would`."""
    return "alert", None if rule.action == "alert" else rule.action
