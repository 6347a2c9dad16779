"""Compiles the rules with `action: deny` into the graph that the kernel follows."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from gpuwarden.host.procfs import Mount
from gpuwarden.model.decisions import ALLOW, STEP_LIMIT, Answer, Graph, Question, Subject
from gpuwarden.model.errors import UserError
from gpuwarden.model.events.driver import DriverIoctl
from gpuwarden.model.identity import Container
from gpuwarden.model.records import ToolkitInfo
from gpuwarden.policy import deny_fields as fields
from gpuwarden.policy import deny_texts as texts
from gpuwarden.policy.deny_calls import Calls, CallTable
from gpuwarden.policy.deny_graph import Exits, GraphBuilder, UndecidableError
from gpuwarden.policy.matcher import compile_tree
from gpuwarden.policy.rule import Rule
from gpuwarden.policy.tree import (
    AllOf,
    AnyOf,
    Compare,
    Exists,
    Leaf,
    Not,
    Tree,
    all_of,
    any_of,
    leaves,
)

TOOLKIT_PREFIX = "nvidia-"
_NAMELESS = re.compile(r"[a-z]+ (0x[0-9a-f]+)")  # as a profile spells an operation without a name
_WORKLOAD = Compare("process.role", "equals", ("workload", "host"))  # as under `run`


@dataclass(frozen=True)
class Restriction:
    """The driver calls that a profile forbids to the workloads it selects."""

    selects: Callable[[Container | None], bool]
    forbids: Callable[[DriverIoctl], bool]
    numbers: Collection[int]  # that the profile names, and the driver's table may lack
    profile: str | None
    drift_of: Callable[[DriverIoctl], object]  # has the `item` and `role` of a forbidden call


@dataclass(frozen=True)
class Machine:
    """What the meaning of a rule depends on."""

    calls: Calls | None = None
    toolkit: ToolkitInfo = field(default_factory=lambda: ToolkitInfo([], []))
    mounts: Sequence[Mount] = ()


def check_deniable(rule: Rule) -> None:
    compile_denials([rule], (), Machine())


def compile_denials(
    rules: Sequence[Rule], restrictions: Sequence[Restriction], machine: Machine
) -> Graph:
    builder = GraphBuilder()
    first: dict[Answer, int] = {Subject.VENDOR: _vendor(builder, machine.toolkit)}
    for rule in reversed([rule for rule in rules if rule.action == "deny"]):
        verdict = builder.conclude(rule.id)
        try:
            for kind in rule.kinds:
                is_profile = (kind, rule.id) == (fields.DRIFT, fields.DRIFT_RULE)
                subject = Subject.IOCTL if is_profile else fields.SUBJECTS.get(kind)
                if subject is None:
                    raise UndecidableError(f"hold back what {kind} events report")
                exits = Exits(verdict, first.get(subject, ALLOW))
                first[subject] = _Compiler(builder, machine, rule, kind).rule(restrictions, exits)
                if builder.steps[first[subject]] >= STEP_LIMIT:
                    raise UndecidableError("compare so many texts for one operation")
        except UndecidableError as error:
            raise UserError(
                f"{rule.action_place}: the kernel cannot {error}, so '{rule.id}' cannot deny; "
                "give it 'action: kill' or 'action: alert'."
            ) from error
    builder.graph.notes += [
        f"'{rule.id}' at {rule.place} replaces the built-in rule and lacks 'action: deny', so the "
        "kernel does not enforce it."
        for rule in rules
        if rule.id in fields.INVARIANTS and rule.action == "alert" and not rule.overridden_at
    ]
    builder.graph.root = builder.ask(Question.KIND, first, ALLOW)
    return builder.graph


def _vendor(builder: GraphBuilder, toolkit: ToolkitInfo) -> int:
    """As the hook layer decides it."""
    named = (*texts.literal(TOOLKIT_PREFIX), texts.Run.NAME)
    patterns = [named, (texts.Run.ANYTHING, *texts.literal("/"), *named)]
    patterns += map(texts.literal, toolkit.programs)
    yes = builder.conclude("")
    by_file = texts.ask_text(builder, Question.PATH, patterns, Exits(yes, ALLOW))
    return texts.ask_text(builder, Question.HOOK_PATH, patterns, Exits(yes, by_file))


class _Compiler:
    """Of one rule, for one kind of event."""

    def __init__(self, builder: GraphBuilder, machine: Machine, rule: Rule, kind: str) -> None:
        self._builder = builder
        self._machine = machine
        self._rule = rule
        self._kind = kind
        self._known = fields.KNOWN[kind]
        self._may_block_less = False
        self._fixed: dict[str, Answer] = {"kind": kind, "profile": None, **fields.DRIVER_DRIFT}
        self._restriction: Restriction | None = None

    def rule(self, restrictions: Sequence[Restriction], exits: Exits) -> int:
        step = self._rule.steps[-1]
        exceptions = [Not(exception.when) for exception in step.exceptions]
        if self._kind == fields.DRIFT:
            self._branch(step.tree, exits)  # is refused even while there is no profile
            matched = self._restrictions(restrictions, step.tree, exits)
            return self._branch(_WORKLOAD, exits._replace(yes=matched))
        narrowing = fields.INVARIANTS.get(self._rule.id)
        if narrowing is None:
            return self._branch(step.tree, exits)
        unexcepted = self._branch(all_of(exceptions), exits)
        self._may_block_less = True
        return self._branch(all_of([narrowing, step.match]), exits._replace(yes=unexcepted))

    def _restrictions(self, restrictions: Sequence[Restriction], tree: Tree, exits: Exits) -> int:
        node = exits.no
        # A table takes thousands of edges, and most images have the same roles.
        tables: dict[object, int] = {}
        about_profile = [leaf for leaf in leaves(tree) if leaf.field == "profile"]
        for each in restrictions if self._machine.calls else ():
            self._restriction, self._fixed["profile"] = each, each.profile
            key = (each.forbids, *(self._holds(leaf, each.profile) for leaf in about_profile))
            if key not in tables:
                matched = exits._replace(yes=self._branch(tree, exits))
                tables[key] = self._calls(each.forbids, each.numbers, matched)
            node = self._builder.ask_container(each.selects, Exits(tables[key], node))
        return node

    def _branch(self, tree: Tree, exits: Exits) -> int:
        match self._group_of(tree), tree:
            case fields.CONTAINER, _:
                holds = self._matcher(tree)
                return self._builder.ask_container(
                    lambda container: holds(SimpleNamespace(container=container)), exits
                )
            case fields.CALL, _ if self._kind == fields.DRIFT:
                return self._drifts(tree, exits)
            case fields.CALL, _:
                return self._calls(self._matcher(tree), self._numbers_in(tree), exits)
            case _, Not(part):
                return self._branch(part, exits.flipped)
            case _, AllOf(parts):
                for part in reversed(self._gathered(parts, all_of)):
                    exits = exits._replace(yes=self._branch(part, exits))
                return exits.yes
            case _, AnyOf(parts):
                for part in reversed(self._gathered(parts, any_of)):
                    exits = exits._replace(no=self._branch(part, exits))
                return exits.no
        return self._leaf(next(leaves(tree)), exits)

    def _group_of(self, tree: Tree) -> fields.Knowledge | None:
        first, *others = [self._known.get(leaf.field) for leaf in leaves(tree)] or [None]
        return first if all(other is first for other in others) else None

    def _gathered(self, parts: Sequence[Tree], join: Callable[[list[Tree]], Tree]) -> list[Tree]:
        """One question about the container, then the rest, and one table of calls."""
        container = [part for part in parts if self._group_of(part) is fields.CONTAINER]
        call = [part for part in parts if self._group_of(part) is fields.CALL]
        rest = [part for part in parts if part not in container and part not in call]
        return [join(container)] * bool(container) + rest + [join(call)] * bool(call)

    def _matcher(self, tree: Tree) -> Callable[[Any], bool]:
        return compile_tree(tree, self._kind)

    def _calls(
        self, holds: Callable[[DriverIoctl], bool], numbers: Collection[int], exits: Exits
    ) -> int:
        calls = self._machine.calls
        return CallTable(self._builder, calls, holds, numbers, exits).build() if calls else exits.no

    def _drifts(self, tree: Tree, exits: Exits) -> int:
        numbers = [number for leaf in leaves(tree) for number in _nameless_items(leaf)]
        if (each := self._restriction) is None:
            return exits.no
        holds = self._matcher(tree)
        return self._calls(
            lambda call: holds(each.drift_of(call)), {*each.numbers, *numbers}, exits
        )

    def _numbers_in(self, tree: Tree) -> list[int]:
        numbers: list[int] = []
        for leaf in leaves(tree):
            if leaf.field in fields.CALL_NUMBERS and not isinstance(leaf, Exists):
                numbers += _listed_numbers(leaf)
            elif leaf.field != "privilege" and isinstance(leaf, Compare):
                self._note_unknown_names(leaf)
        return numbers

    def _note_unknown_names(self, leaf: Compare) -> None:
        calls = self._machine.calls
        names = leaf.values if leaf.operator == "equals" else ()
        if unknown := [str(name) for name in names if calls and name not in calls.names]:
            self._builder.graph.notes.append(
                f"The deny rule '{self._rule.id}' names {', '.join(unknown[:3])}, which this "
                "driver's table lacks."
            )

    def _leaf(self, leaf: Leaf, exits: Exits) -> int:
        ask, knowledge = self._builder.ask, self._known.get(leaf.field)
        match knowledge:
            case fields.Choice():
                node = self._choice(leaf, knowledge, exits)
                has_source = leaf.field.startswith("source.")
                return ask(Question.SOURCE_PATH, {True: node}, exits.no) if has_source else node
            case fields.Text(question) if isinstance(leaf, Compare):
                if (self._kind, leaf.field) == ("hook.mount", "source.path"):
                    return self._mount_source(texts.patterns_of(leaf), exits)
                return texts.ask_text(self._builder, question, texts.patterns_of(leaf), exits)
            case fields.Text(question):
                return ask(question, {True: exits.yes}, exits.no)
            case fields.SOURCE:
                return ask(Question.SOURCE_PATH, {True: exits.yes}, exits.no)
            case fields.FIXED:
                return exits.of(self._holds(leaf, self._fixed[leaf.field]))
            case fields.UID if isinstance(leaf, Exists):
                return exits.yes
            case fields.UID:
                uids = (uid for uid in _listed_numbers(leaf) if 0 <= uid < 1 << 32)
                return ask(Question.UID, dict.fromkeys(uids, exits.yes), exits.no)
            case fields.LOG:
                logs = [*map(texts.literal, self._machine.toolkit.logs)]
                yes, no = (exits.of(self._holds(leaf, is_log)) for is_log in (True, False))
                by_name = texts.ask_text(self._builder, Question.REQUESTED, logs, Exits(yes, no))
                return texts.ask_text(self._builder, Question.PATH, logs, Exits(yes, by_name))
        if self._may_block_less:
            return exits.away_from_match
        raise UndecidableError(f"see '{leaf.field}' of a {self._kind} event in time")

    def _choice(self, leaf: Leaf, choice: fields.Choice, exits: Exits) -> int:
        holds = self._matcher(leaf)
        edges: dict[Answer, int] = {}
        for answer, values in choice.values.items():
            first, *others = (holds(_event_with(leaf.field, value)) for value in values)
            if any(other != first for other in others):
                names = ", ".join(str(value) for value in values if value)
                raise UndecidableError(f"tell {names} apart in '{leaf.field}'")
            edges[answer] = exits.of(first)
        if choice.question in (Question.OPERATION, Question.DEVICE) and not self._may_block_less:
            listed = leaf.values if isinstance(leaf, Compare) and leaf.operator == "equals" else ()
            for value in () if exits.negated else listed:
                if value not in choice.values:
                    example = next(iter(choice.values))
                    raise UndecidableError(
                        f"judge the {leaf.field} '{value}', only such as '{example}'"
                    )
        outcomes = [*edges.values()]
        return self._builder.ask(choice.question, edges, max({*outcomes}, key=outcomes.count))

    def _mount_source(self, patterns: list[texts.Pattern], exits: Exits) -> int:
        if not exits.negated:
            raise UndecidableError(
                "see the whole 'source.path' of a mount, and may only except one"
            )
        builder, question = self._builder, Question.SOURCE_PATH
        by_tail = texts.ask_text(builder, question, texts.with_tails(patterns), exits)
        by_device: dict[Answer, int] = {
            device: texts.ask_text(builder, question, inside, exits._replace(no=by_tail))
            for device, inside in texts.within_filesystems(patterns, self._machine.mounts).items()
        }
        return builder.ask(Question.DEVICE, by_device, by_tail)

    def _holds(self, leaf: Leaf, value: Answer) -> bool:
        return self._matcher(leaf)(_event_with(leaf.field, value))


def _event_with(name: str, value: object) -> object:
    for part in reversed(name.split(".")):
        value = SimpleNamespace(**{part: value})
    return value


def _nameless_items(leaf: Leaf) -> list[int]:
    if leaf.field != "item" or not isinstance(leaf, Compare):
        return []
    values = [str(value) for value in leaf.values]
    if leaf.operator == "equals":
        return [int(found[1], 16) for found in map(_NAMELESS.fullmatch, values) if found]
    # Only NVIDIA's names have capitals.
    if any(value == value.lower() for value in values):
        raise UndecidableError("test the 'item' of a nameless operation except against a list")
    return []


def _listed_numbers(leaf: Leaf) -> list[int]:
    if not isinstance(leaf, Compare) or leaf.operator != "equals":
        raise UndecidableError(f"test '{leaf.field}' except against a list of numbers")
    return [value for value in leaf.values if isinstance(value, int)]
