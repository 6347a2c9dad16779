"""Finds the few conditions that an event could meet, so that the others cost nothing.

Each condition is filed under its guard: leaves of which one must hold for it to hold. A set of
conditions is an integer with one bit for each.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, TypeAlias

from gpuwarden.model.events import Event
from gpuwarden.policy.literals import may_contain_any, telling_pieces
from gpuwarden.policy.matcher import Test, value_test
from gpuwarden.policy.schema import Getter, resolve
from gpuwarden.policy.tree import AllOf, AnyOf, Compare, Exists, Leaf, Masked, Not, Tree, leaves

MEMO_LIMIT = 1024
MEMO_TEXT_LIMIT = 256

_SCALARS = frozenset((str, int, bool))  # not float: 2.0 is the same key as 2, and has no bits
# Rough guesses of how many events in a hundred pass a test of one value.
_ANY_VALUE, _PATTERN, _CALL_NAME, _CHOICE, _COMMON = 1, 2, 4, 8, 100
_SAME_IN_MOST_EVENTS = ("kind", "device", "outcome", "origin", "process.role", "hook.vendor")

Probe: TypeAlias = "tuple[Getter, _Table]"


class Index:
    def __init__(self, trees: Sequence[Tree], kind: str) -> None:
        chooser = _GuardChooser(trees, kind)
        guards: dict[str, list[tuple[Leaf, int]]] = defaultdict(list)
        unguarded = 0
        for position, tree in enumerate(trees):
            guard = chooser.guard(tree)
            if guard is None:
                unguarded |= 1 << position
            for leaf in guard or ():
                guards[leaf.field].append((leaf, 1 << position))

        self._probes: list[Probe] = []
        plain: dict[str, _Table] = {}
        # Most events have no `target`, and a call has few of the parameters that rules may name.
        by_part: dict[str, list[Probe]] = defaultdict(list)
        by_mapping: dict[str, dict[str, Probe]] = defaultdict(dict)
        for name, filed in guards.items():
            field, table = resolve(name, [kind]), _Table(filed)
            probe = (field.getter(), table)
            if field.keys:
                by_mapping[name.rpartition(".")[0]][field.keys[-1]] = probe
            elif "." in name:
                by_part[name.partition(".")[0]].append(probe)
            elif field.is_scalar:
                plain[field.attributes[0]] = table
            else:
                self._probes.append(probe)
        self._plain_values = _values_getter(list(plain))
        self._plain = _JointTable(list(plain.values()), unguarded)
        self._part_probes = [(resolve(name, [kind]).getter(), by_part[name]) for name in by_part]
        self._keyed_probes = []
        for name, by_key in by_mapping.items():
            field = resolve(name, [kind])
            first_keys = field.keys[:1] or by_key
            root = attrgetter(field.attributes[0])
            self._keyed_probes.append((root, frozenset(first_keys), field.getter(), by_key))

    def candidates(self, event: Event) -> int:
        found, probes = self._plain[self._plain_values(event)], self._probes
        for get_part, of_part in self._part_probes:
            if get_part(event) is not None:
                probes = probes + of_part
        for get_root, first_keys, get_mapping, by_key in self._keyed_probes:
            root = get_root(event)
            if type(root) is dict and first_keys.isdisjoint(root):
                continue
            mapping = get_mapping(event)
            if type(mapping) is dict:
                if not by_key.keys().isdisjoint(mapping):
                    probes = probes + [by_key[key] for key in mapping if key in by_key]
            elif mapping:
                probes = [*probes, *by_key.values()]
        for get, table in probes:
            value = get(event)
            if value is None:
                continue
            if type(value) is list and not value:
                found |= table.present
            else:
                found |= table[value] if type(value) in _SCALARS else table.of_other(value)
        return found


def _values_getter(attributes: list[str]) -> Getter:
    """Unlike attrgetter's, its answer is a tuple however few the attributes are."""
    if len(attributes) > 1:
        return attrgetter(*attributes)
    if attributes:
        get = attrgetter(*attributes)
        return lambda event: (get(event),)
    return lambda event: ()


class _JointTable(dict[tuple[Any, ...], int]):
    """Several fields' tables in one look-up: a workload's calls come in few combinations."""

    def __init__(self, tables: "list[_Table]", always: int) -> None:
        self._tables = tables
        self._always = always

    def __missing__(self, values: tuple[Any, ...]) -> int:
        found, is_worth_keeping = self._always, True
        for table, value in zip(self._tables, values, strict=True):
            if value is not None:
                found |= table[value] if type(value) in _SCALARS else table.of_other(value)
                # A float may find an equal integer's answer, which holds all of its own.
                is_worth_keeping &= type(value) in _SCALARS and value in table
        if is_worth_keeping:
            if len(self) >= MEMO_LIMIT:
                self.clear()
            self[values] = found
        return found


class _Table(dict[Any, int]):
    """The conditions that each value of one field may meet. Recent values are remembered."""

    def __init__(self, filed: list[tuple[Leaf, int]]) -> None:
        self.present = 0
        self._equal: dict[Any, int] = defaultdict(int)
        alike: dict[str | int, list[tuple[Compare | Masked, int]]] = defaultdict(list)
        for leaf, bit in filed:
            if isinstance(leaf, Exists):
                self.present |= bit
            elif isinstance(leaf, Masked):
                alike[leaf.mask].append((leaf, bit))
            elif leaf.operator == "equals":
                for value in leaf.values:
                    self._equal[value] |= bit
            else:
                alike[leaf.operator].append((leaf, bit))
        self._families: list[tuple[Test, list[tuple[Test, int]]]] = [
            (_any_test([leaf for leaf, _ in family]), [(value_test(x), bit) for x, bit in family])
            for family in alike.values()
        ]

    def _look_up(self, value: object) -> int:
        if not isinstance(value, (str, int, float)):
            return self.present
        found = self.present | self._equal.get(value, 0)
        for any_passes, tests in self._families:
            if any_passes(value):
                for passes, bit in tests:
                    if passes(value):
                        found |= bit
        return found

    def __missing__(self, value: str | int) -> int:
        found = self._look_up(value)
        if isinstance(value, int) or len(value) <= MEMO_TEXT_LIMIT:
            if len(self) >= MEMO_LIMIT:
                self.clear()
            self[value] = found
        return found

    def of_other(self, value: object) -> int:
        if type(value) is not list:
            return self._look_up(value)
        found = self.present
        for item in value:
            found |= self[item] if type(item) in _SCALARS else self._look_up(item)
        return found


def _any_test(family: list[Compare | Masked]) -> Test:
    """Passes at least what any of the family passes."""
    first = family[0]
    values: tuple[Any, ...] = tuple(dict.fromkeys(v for leaf in family for v in leaf.values))
    if isinstance(first, Masked):
        return value_test(Masked(first.field, first.mask, values))
    if first.operator in ("glob", "contains"):
        return may_contain_any(telling_pieces(values) if first.operator == "glob" else values)
    return value_test(Compare(first.field, first.operator, values))


class _GuardChooser:
    """Prefers the leaves that few events pass and few other conditions share."""

    def __init__(self, trees: Sequence[Tree], kind: str) -> None:
        self._kind = kind
        self._uses = Counter(
            test for tree in trees for leaf in leaves(tree) for test in _single_tests(leaf)
        )

    def guard(self, tree: Tree) -> list[Leaf] | None:
        if isinstance(tree, Not):
            return None
        if not isinstance(tree, AllOf | AnyOf):
            return [tree]
        guards = [guard for part in tree.parts if (guard := self.guard(part)) is not None]
        if isinstance(tree, AllOf):
            return min(guards, key=lambda guard: sum(map(self._cost, guard)), default=None)
        if len(guards) < len(tree.parts):
            return None
        return [leaf for guard in guards for leaf in guard]

    def _cost(self, leaf: Leaf) -> int:
        return self._likelihood(leaf) * sum(self._uses[test] for test in _single_tests(leaf))

    def _likelihood(self, leaf: Leaf) -> int:
        field = resolve(leaf.field, [self._kind])
        if isinstance(leaf, Exists) or field.type is bool or leaf.field in _SAME_IN_MOST_EVENTS:
            return _COMMON
        if field.choices:
            return _CHOICE
        if leaf.field == "name":
            return _CALL_NAME
        return _ANY_VALUE if isinstance(leaf, Compare) and leaf.operator == "equals" else _PATTERN


def _single_tests(leaf: Leaf) -> list[tuple[str, object]]:
    values = (None,) if isinstance(leaf, Exists) else leaf.values
    return [(leaf.field, value) for value in values]
