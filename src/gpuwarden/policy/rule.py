"""A rule as it is in force, with its exceptions and overrides."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Literal

from gpuwarden.model.events import Event
from gpuwarden.model.findings import Severity
from gpuwarden.policy.matcher import Matcher, compile_tree
from gpuwarden.policy.message import Message
from gpuwarden.policy.tree import ALWAYS, Not, Tree, all_of

Action = Literal["alert", "deny", "kill"]
Group = Literal["process", "container", "pod", "node"]

DEFAULT_REPEAT_PERIOD = timedelta(minutes=1)


@dataclass(frozen=True)
class Exemption:
    """An entry of `exceptions`."""

    name: str
    when: Tree
    reason: str | None = None
    place: str = field(default="", compare=False)


@dataclass(frozen=True)
class Step:
    kinds: tuple[str, ...]
    match: Tree = ALWAYS
    exceptions: tuple[Exemption, ...] = ()
    count: int = 1
    distinct: tuple[str, ...] = ()  # if given, `count` different values of these fields

    @cached_property
    def tree(self) -> Tree:
        return all_of([self.match, *(Not(exception.when) for exception in self.exceptions)])

    @cached_property
    def matchers(self) -> dict[str, Matcher]:
        return {kind: compile_tree(self.tree, kind) for kind in self.kinds}


@dataclass(frozen=True)
class Window:
    within: timedelta
    per: Group
    same: tuple[str, ...] = ()  # fields that split a group further


@dataclass(frozen=True)
class Escalation:
    to: Severity
    when: Tree


@dataclass(frozen=True)
class Repeats:
    every: timedelta = DEFAULT_REPEAT_PERIOD  # zero reports each one
    by: tuple[str, ...] | None = None  # None: by what was done, and what the message says


@dataclass(frozen=True)
class Rule:
    id: str
    title: str
    severity: Severity
    steps: tuple[Step, ...]  # one, unless the rule is a sequence
    message: Message
    action: Action = "alert"
    enabled: bool = True
    window: Window | None = None
    escalation: Escalation | None = None
    repeats: Repeats = Repeats()
    description: str | None = None
    advice: str | None = None
    references: list[str] = field(default_factory=list)
    # Each is a file and a line.
    place: str = field(default="", compare=False)
    action_place: str = field(default="", compare=False)
    overridden_at: tuple[str, ...] = field(default=(), compare=False)

    @property
    def kinds(self) -> list[str]:
        """Of the event that completes the rule."""
        return list(self.steps[-1].kinds)

    @property
    def tree(self) -> Tree:
        """What that event must meet, after exceptions and overrides."""
        return self.steps[-1].tree

    def matches(self, event: Event) -> bool:
        """Whether the event meets `tree`. A rule with a window asks for more."""
        matcher = self.steps[-1].matchers.get(event.kind)
        return matcher is not None and matcher(event)

    def severity_of(self, event: Event) -> Severity:
        if self.escalation and self._escalators[event.kind](event):
            return self.escalation.to
        return self.severity

    @cached_property
    def _escalators(self) -> dict[str, Callable[[Event], bool]]:
        when = self.escalation.when if self.escalation else ALWAYS
        return {kind: compile_tree(when, kind) for kind in self.kinds}
