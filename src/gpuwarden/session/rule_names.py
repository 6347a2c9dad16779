"""Finds NVIDIA's names in a rule that no driver table has, so that they would never match."""

import re
from collections.abc import Iterator
from functools import cache

from gpuwarden.driver.abi import abi_for, known_versions
from gpuwarden.policy.document import suggestion
from gpuwarden.policy.rule import Rule
from gpuwarden.policy.tree import Compare, Leaf, leaves

_SORTS = {
    "name": "call",
    "class": "class",
    "object_class": "class",
    "control": "control",
    "status": "status",
}
_MEMBER = re.compile(rb'\["(\w+)"')


def unknown_names(rule: Rule) -> Iterator[str]:
    for step in rule.steps:
        if "driver.ioctl" not in step.kinds:
            continue
        trees = [(rule.place, step.match), *((e.place, e.when) for e in step.exceptions)]
        for place, tree in trees:
            for sort, name in (found for leaf in leaves(tree) for found in _names_in(leaf)):
                if not any(name in _known(version)[sort] for version in (None, *_versions())):
                    hint = suggestion(name, _known(_versions()[0])[sort])
                    yield f"{place}: no known driver has the {sort} '{name}'{hint}"


def _names_in(leaf: Leaf) -> list[tuple[str, str]]:
    head, *members = leaf.field.split(".")
    if head in ("params", "results"):
        return [("parameter", member) for member in members if member != "block"]
    if isinstance(leaf, Compare) and leaf.operator == "equals" and leaf.field in _SORTS:
        return [(_SORTS[leaf.field], str(value)) for value in leaf.values]
    return []


@cache
def _versions() -> list[str]:
    return known_versions()[::-1]


@cache
def _known(version: str | None) -> dict[str, set[str]]:
    table = abi_for(version).table
    operations = {
        "call": [*table.escapes.values(), *table.uvm.values()],
        "class": list(table.classes.values()),
        "control": list(table.controls.values()),
    }
    return {
        **{sort: {op.name for op in found if op.name} for sort, found in operations.items()},
        "status": set(table.statuses.values()),
        "parameter": {name.decode() for raw in table.structs for name in _MEMBER.findall(raw)},
    }
