"""Compiles a rule's message, in which {field} stands for an event's value.

str.format is not used: it would let a rule reach any attribute.
"""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from gpuwarden.model.events import Event
from gpuwarden.policy.document import Node
from gpuwarden.policy.schema import Getter, UnknownFieldError, resolve

_PLACEHOLDER = re.compile(r"\{([\w.|]+)\}")
_DECIMAL_LIMIT = 1 << 22  # beyond any pid; larger numbers are handles, commands and addresses


def compile_message(node: Node, kinds: list[str]) -> Callable[[Event], str]:
    """{a|b} is the first of the fields that has a value."""
    pieces = _PLACEHOLDER.split(node.text("'message'"))
    try:
        getters = [
            [resolve(name, kinds).getter() for name in names.split("|")] for names in pieces[1::2]
        ]
    except UnknownFieldError as error:
        raise node.error(str(error)) from error

    def render(event: Event) -> str:
        filled = pieces.copy()
        filled[1::2] = [_first_value(alternatives, event) for alternatives in getters]
        return "".join(filled)

    return render


def _first_value(getters: list[Getter], event: Event) -> str:
    return next((_shown(value) for get in getters if (value := get(event)) is not None), "unknown")


def _shown(value: Any) -> str:
    if isinstance(value, int) and value > _DECIMAL_LIMIT:
        return hex(value)
    if isinstance(value, list) and value:
        return ", ".join(map(_shown, value))
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
