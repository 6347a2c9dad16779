"""Compiles a rule's `match` into a closure."""

import operator
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from gpuwarden.model.events import Event
from gpuwarden.policy.document import Node, suggestion
from gpuwarden.policy.schema import Field, UnknownFieldError, resolve

Condition = Callable[[Event], bool]
Test = Callable[[Any], bool]

_COMPARISONS: dict[str, tuple[type, Callable[[Any, Any], bool]]] = {
    "prefix": (str, str.startswith),
    "suffix": (str, str.endswith),
    "contains": (str, operator.contains),
    "glob": (str, fnmatchcase),
    "at_least": (int, operator.ge),
    "at_most": (int, operator.le),
}
_OPERATORS = ("exists", *_COMPARISONS)
_TYPE_NAMES = {str: "text", int: "a whole number", bool: "true or false"}


def compile_condition(node: Node, kinds: list[str]) -> Condition:
    entries = node.mapping("a condition")
    if not entries:
        raise node.error("a condition must not be empty.")
    return _all_of([_compile_entry(key, child, kinds) for key, child in entries.items()])


def _compile_entry(key: str, node: Node, kinds: list[str]) -> Condition:
    if key in ("all", "any", "not"):
        parts = [compile_condition(item, kinds) for item in _alternatives(node)]
        if key == "all":
            return _all_of(parts)
        if key == "any":
            return lambda event: any(part(event) for part in parts)
        return lambda event: not any(part(event) for part in parts)
    try:
        field = resolve(key, kinds)
    except UnknownFieldError as error:
        raise node.key_error(str(error)) from error
    if not isinstance(node.value, dict):
        return _applied(field, _equality(key, field, node))
    operators = node.mapping(f"the test of '{key}'", _OPERATORS)
    if not operators:
        raise node.error(f"the test of '{key}' must not be empty.")
    return _all_of([_operator(key, field, name, operand) for name, operand in operators.items()])


def _all_of(parts: list[Condition]) -> Condition:
    if len(parts) == 1:
        return parts[0]

    def holds(event: Event) -> bool:
        for part in parts:  # noqa: SIM110 - this runs for every event, and all() is slower
            if not part(event):
                return False
        return True

    return holds


def _applied(field: Field, test: Test) -> Condition:
    """A list passes if any of its items does."""
    get = field.getter()

    def holds(event: Event) -> bool:
        value = get(event)
        return any(map(test, value)) if isinstance(value, list) else test(value)

    return holds


def _equality(name: str, field: Field, node: Node) -> Test:
    values = set()
    for item in _alternatives(node):
        if item.value is None:
            raise item.error(f"'{name}' needs a value; to test for none, write {{exists: false}}.")
        if field.type is not None and field.type not in _TYPE_NAMES:
            raise item.error(f"'{name}' has parts: name one, or write {{exists: true}}.")
        _check_type(f"'{name}'", item, (field.type,) if field.type else (str, int))
        if field.choices and item.value not in field.choices:
            hint = suggestion(str(item.value), field.choices)
            raise item.error(f"'{name}' is never '{item.value}'{hint}")
        values.add(item.value)
    return lambda value: isinstance(value, str | int) and value in values


def _operator(name: str, field: Field, operator_name: str, node: Node) -> Condition:
    if operator_name == "exists":
        _check_type("'exists'", node, (bool,))
        get, wanted = field.getter(), node.value
        return lambda event: (get(event) is not None) == wanted
    operand_type, compare = _COMPARISONS[operator_name]
    if field.type not in (None, operand_type):
        raise node.error(
            f"'{operator_name}' applies to {_TYPE_NAMES[operand_type]}, which '{name}' is not."
        )
    for item in _alternatives(node):
        _check_type(f"'{operator_name}'", item, (operand_type,))
    operands = [item.value for item in node.items()]
    return _applied(
        field,
        lambda value: (
            isinstance(value, operand_type) and any(compare(value, other) for other in operands)
        ),
    )


def _alternatives(node: Node) -> list[Node]:
    if not node.items():
        raise node.error("this list must not be empty.")
    return node.items()


def _check_type(what: str, node: Node, allowed: tuple[type, ...]) -> None:
    if type(node.value) not in allowed:
        wanted = " or ".join(_TYPE_NAMES[option] for option in allowed)
        hint = "; put it in quotes" if str in allowed and isinstance(node.value, int) else ""
        raise node.error(f"{what} takes {wanted}{hint}.")
