"""What became of the operation behind a finding. Only a record can say that it was stopped."""

from collections.abc import Callable
from functools import cache
from typing import Literal

from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.events import Event
from gpuwarden.model.events.faults import XidReported
from gpuwarden.model.records import EnforcementMode
from gpuwarden.policy.deny_fields import INVARIANTS
from gpuwarden.policy.matcher import Matcher, compile_tree
from gpuwarden.policy.rule import Rule
from gpuwarden.policy.tree import ALWAYS, leaves

Outcome = tuple[Literal["alert", "denied", "killed"], Literal["deny", "kill"] | None]

KILLED_LIMIT = 4096
# A channel's own code or commands cause these. Other Xids name whoever was using the GPU.
OWN_FAULTS = (13, 31, 32, 43, 69)


class Outcomes:
    def __init__(self) -> None:
        self.mode: EnforcementMode = "off"
        # Only a live run that enforces has one. It returns True once it has made a Killed record.
        self.kill: Callable[[Event], bool] | None = None
        self._killed: BoundedCache[int, bool] = BoundedCache(KILLED_LIMIT)

    def of(self, rule: Rule, event: Event) -> Outcome:
        """A finding's `action` and `would`."""
        if event.verdict and (rule.action == "deny" or _is_about_verdicts(rule)):
            return event.verdict.action, None
        if rule.action == "kill" and _may_be_bystander(rule, event):
            return "alert", None
        if rule.action == "kill" and self._is_killed(event):
            return "killed", None
        if rule.action == "alert" or self.mode != "off":
            return "alert", None
        is_spared = rule.action == "deny" and not _blocked_part(rule.id, event.kind)(event)
        return "alert", None if is_spared else rule.action

    def process_killed(self, pid: int) -> None:
        self._killed[pid] = True

    def forget(self, pid: int) -> None:
        """So that no later process with this pid is taken for killed."""
        self._killed.pop(pid)

    def _is_killed(self, event: Event) -> bool:
        pid = event.process.pid
        if pid is not None and not self._killed.get(pid) and self.kill and self.kill(event):
            self.process_killed(pid)
        return pid is not None and bool(self._killed.get(pid))


def _may_be_bystander(rule: Rule, event: Event) -> bool:
    if not isinstance(event, XidReported):
        return False
    has_earlier_steps = len(rule.steps) > 1 and rule.window and rule.window.per != "node"
    is_own = event.xid in OWN_FAULTS and event.caused_by in (None, *OWN_FAULTS)
    return not (is_own or has_earlier_steps)


def _is_about_verdicts(rule: Rule) -> bool:
    return any(leaf.field.startswith("verdict") for leaf in leaves(rule.tree))


@cache
def _blocked_part(rule_id: str, kind: str) -> Matcher:
    try:
        return compile_tree(INVARIANTS.get(rule_id, ALWAYS), kind)
    except LookupError:  # a user's rule of the same id, about other events
        return compile_tree(ALWAYS, kind)
