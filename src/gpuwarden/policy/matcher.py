"""Compiles a tree into a closure."""

import fnmatch
import operator
import re
from collections.abc import Callable
from typing import Any

from gpuwarden.model.events import Event
from gpuwarden.policy.schema import resolve
from gpuwarden.policy.tree import AllOf, AnyOf, Compare, Exists, Masked, Not, Tree

Matcher = Callable[[Event], bool]
Test = Callable[[Any], bool]

_NUMBERS = (int, float)
_SCALARS = (str, *_NUMBERS)
_ORDERINGS = {
    "at_least": (min, operator.ge),
    "above": (min, operator.gt),
    "at_most": (max, operator.le),
    "below": (max, operator.lt),
}


def compile_tree(tree: Tree, kind: str) -> Matcher:
    match tree:
        case AllOf(parts):
            return _all_of([compile_tree(part, kind) for part in sorted(parts, key=_cost)])
        case AnyOf(parts):
            return _any_of([compile_tree(part, kind) for part in sorted(parts, key=_cost)])
        case Not(part):
            inner = compile_tree(part, kind)
            return lambda event: not inner(event)
        case Exists(field):
            get = resolve(field, [kind]).getter()
            return lambda event: get(event) is not None
    return _leaf(tree, kind)


def _cost(tree: Tree) -> int:
    """Cheap tests go first. The weights are rough."""
    match tree:
        case AllOf(parts) | AnyOf(parts):
            return 1 + sum(map(_cost, parts))
        case Not(part):
            return 1 + _cost(part)
        case Compare(operator="glob" | "contains"):
            return 6
    return 1 + tree.field.count(".")


# These run for every event, and all() and any() over a generator are slower than a loop.
def _all_of(parts: list[Matcher]) -> Matcher:
    def holds(event: Event) -> bool:
        for part in parts:  # noqa: SIM110
            if not part(event):
                return False
        return True

    return holds


def _any_of(parts: list[Matcher]) -> Matcher:
    def holds(event: Event) -> bool:
        for part in parts:  # noqa: SIM110
            if part(event):
                return True
        return False

    return holds


def _leaf(leaf: Compare | Masked, kind: str) -> Matcher:
    field = resolve(leaf.field, [kind])
    get = field.getter()
    if isinstance(leaf, Compare) and leaf.operator == "equals" and field.is_scalar:
        values = frozenset(leaf.values)
        return lambda event: get(event) in values
    test = value_test(leaf)

    def holds(event: Event) -> bool:
        value = get(event)
        return any(map(test, value)) if type(value) is list else test(value)

    return holds


def value_test(leaf: Compare | Masked) -> Test:
    values: tuple[Any, ...] = leaf.values
    wanted = frozenset(values)
    if isinstance(leaf, Masked):
        mask = leaf.mask
        return lambda value: isinstance(value, int) and value & mask in wanted
    match leaf.operator:
        case "equals":
            return lambda value: isinstance(value, _SCALARS) and value in wanted
        case "prefix":
            return lambda value: isinstance(value, str) and value.startswith(values)
        case "suffix":
            return lambda value: isinstance(value, str) and value.endswith(values)
        case "contains":
            return lambda value: isinstance(value, str) and any(map(value.__contains__, values))
        case "glob":
            return _glob(values)
        case "at_least" | "above" | "at_most" | "below":
            loosest, compare = _ORDERINGS[leaf.operator]
            bound = loosest(values)
            return lambda value: isinstance(value, _NUMBERS) and compare(value, bound)
        case "any_bits":
            return lambda value: isinstance(value, int) and any(value & bits for bits in values)
        case "all_bits":
            return lambda value: (
                isinstance(value, int) and any(value & bits == bits for bits in values)
            )
        case "no_bits":
            return lambda value: isinstance(value, int) and not all(value & bits for bits in values)


def _glob(patterns: tuple[str, ...]) -> Test:
    """fnmatch makes each star an atomic group, so no pattern backtracks exponentially."""
    fits: Callable[[str], object] | None = None

    def test(value: Any) -> bool:
        nonlocal fits
        if fits is None:  # most globs are never reached, and compiling them all slows the start
            fits = re.compile("|".join(map(fnmatch.translate, patterns))).match
        return isinstance(value, str) and fits(value) is not None

    return test
