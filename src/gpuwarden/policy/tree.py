"""A condition as plain data, checked and free of YAML.

Every leaf fails on an unknown (null) value, so `Not` around one holds. A leaf on a list holds if it
does for any item. A leaf with several `values` holds if it does for any of them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

Value: TypeAlias = str | int | bool
Operator: TypeAlias = Literal[
    "equals",
    "prefix",
    "suffix",
    "contains",
    "glob",
    "at_least",
    "at_most",
    "above",
    "below",
    "any_bits",
    "all_bits",
    "no_bits",
]


@dataclass(frozen=True)
class Compare:
    field: str  # as rules spell it, such as "container.id" or "params.block.flags"
    operator: Operator
    values: tuple[Value, ...]


@dataclass(frozen=True)
class Masked:
    """Holds if `field & mask` is one of the values."""

    field: str
    mask: int
    values: tuple[int, ...]


@dataclass(frozen=True)
class Exists:
    field: str


@dataclass(frozen=True)
class AllOf:
    parts: "tuple[Tree, ...]"


@dataclass(frozen=True)
class AnyOf:
    parts: "tuple[Tree, ...]"


@dataclass(frozen=True)
class Not:
    part: "Tree"


Leaf: TypeAlias = Compare | Masked | Exists
Tree: TypeAlias = Leaf | AllOf | AnyOf | Not

ALWAYS = AllOf(())


def all_of(parts: Iterable[Tree]) -> Tree:
    flat = [
        inner for part in parts for inner in (part.parts if isinstance(part, AllOf) else [part])
    ]
    return flat[0] if len(flat) == 1 else AllOf(tuple(flat))


def any_of(parts: Iterable[Tree]) -> Tree:
    flat = [
        inner for part in parts for inner in (part.parts if isinstance(part, AnyOf) else [part])
    ]
    return flat[0] if len(flat) == 1 else AnyOf(tuple(flat))


def leaves(tree: Tree) -> Iterator[Leaf]:
    if isinstance(tree, AllOf | AnyOf):
        for part in tree.parts:
            yield from leaves(part)
    elif isinstance(tree, Not):
        yield from leaves(tree.part)
    else:
        yield tree
