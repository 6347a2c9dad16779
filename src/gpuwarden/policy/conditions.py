"""Parses a rule's `match` into a tree, and checks its fields and their types."""

from collections.abc import Sequence
from typing import Any

from gpuwarden.policy.document import Node, suggestion
from gpuwarden.policy.schema import Field, UnknownFieldError, resolve
from gpuwarden.policy.tree import Compare, Exists, Masked, Not, Operator, Tree, all_of, any_of

CONNECTIVES = ("all", "any", "not")
OPERAND_TYPES: dict[Operator, type] = {
    "prefix": str,
    "suffix": str,
    "contains": str,
    "glob": str,
    "at_least": int,
    "at_most": int,
    "above": int,
    "below": int,
    "any_bits": int,
    "all_bits": int,
    "no_bits": int,
}
OPERATORS = ("exists", "equals", "mask", *OPERAND_TYPES)
GLOB_LIMIT = 1024
_TYPE_NAMES = {str: "text", int: "a whole number", bool: "true or false"}


def parse_condition(node: Node, kinds: Sequence[str]) -> Tree:
    entries = node.mapping("a condition")
    if not entries:
        raise node.error("a condition must not be empty.")
    return all_of(_entry(key, child, kinds) for key, child in entries.items())


def field_named(node: Node, kinds: Sequence[str]) -> str:
    name = node.text("the name of a field")
    try:
        resolve(name, kinds)
    except UnknownFieldError as error:
        raise node.error(str(error)) from error
    return name


def _entry(key: str, node: Node, kinds: Sequence[str]) -> Tree:
    if key in CONNECTIVES:
        parts = [parse_condition(item, kinds) for item in node.some_items()]
        if key == "all":
            return all_of(parts)
        return any_of(parts) if key == "any" else Not(any_of(parts))
    try:
        field = resolve(key, kinds, CONNECTIVES)
    except UnknownFieldError as error:
        raise node.key_error(str(error)) from error
    if not isinstance(node.value, dict):
        return _equality(key, field, node)
    operators = dict(node.mapping(f"the test of '{key}'", OPERATORS))
    if not operators:
        raise node.error(f"the test of '{key}' must not be empty.")
    tests: list[Tree] = []
    if "mask" in operators:
        tests.append(_masked(key, field, operators.pop("mask"), operators.pop("equals", None)))
    if "equals" in operators:
        tests.append(_equality(key, field, operators.pop("equals")))
    if "exists" in operators:
        wanted = operators.pop("exists").flag("'exists'")
        tests.append(Exists(key) if wanted else Not(Exists(key)))
    tests += (
        Compare(key, name, _operands(key, field, name, operand_type, operators[name]))
        for name, operand_type in OPERAND_TYPES.items()
        if name in operators
    )
    return all_of(tests)


def _equality(name: str, field: Field, node: Node) -> Tree:
    for item in node.some_items():
        if item.value is None:
            raise item.error(f"'{name}' needs a value; to test for none, write {{exists: false}}.")
        if field.type is not None and field.type not in _TYPE_NAMES:
            raise item.error(f"'{name}' has parts: name one, or write {{exists: true}}.")
        _check_type(f"'{name}'", item, (field.type,) if field.type else (str, int))
        if field.choices and item.value not in field.choices:
            hint = suggestion(str(item.value), field.choices)
            raise item.error(f"'{name}' is never '{item.value}'{hint}")
    return Compare(name, "equals", tuple(dict.fromkeys(item.plain() for item in node.items())))


def _masked(name: str, field: Field, mask: Node, wanted: Node | None) -> Tree:
    if wanted is None:
        raise mask.key_error("'mask' needs 'equals' beside it; or use any_bits or all_bits.")
    _check_type("'mask'", mask, (int,))
    (bits,) = _operands(name, field, "mask", int, mask)
    values = _operands(name, field, "equals", int, wanted)
    for value in values:
        if value & ~bits:
            raise wanted.error(f"{value:#x} has bits outside the mask {bits:#x}, so never matches.")
    return Masked(name, bits, values)


def _operands(name: str, field: Field, operator: str, wanted: type, node: Node) -> tuple[Any, ...]:
    if field.type not in (None, wanted):
        raise node.error(f"'{operator}' applies to {_TYPE_NAMES[wanted]}, which '{name}' is not.")
    for item in node.some_items():
        _check_type(f"'{operator}'", item, (wanted,))
        if operator.endswith(("bits", "mask")) and item.plain() <= 0:
            raise item.error(f"'{operator}' takes a mask with at least one bit, such as 0x4.")
        if operator == "glob" and len(item.plain()) > GLOB_LIMIT:
            raise item.error(f"a glob may have {GLOB_LIMIT:,} characters at most.")
    return tuple(item.plain() for item in node.items())


def _check_type(what: str, node: Node, allowed: tuple[type, ...]) -> None:
    if type(node.value) not in allowed:
        wanted = " or ".join(_TYPE_NAMES[option] for option in allowed)
        hint = "; put it in quotes" if str in allowed and isinstance(node.value, int) else ""
        raise node.error(f"{what} takes {wanted}{hint}.")
