"""A rule's message, in which {field} stands for an event's value.

str.format is not used: it would let a rule reach any attribute.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gpuwarden.model.events import Event
from gpuwarden.policy.document import Node
from gpuwarden.policy.schema import Getter, UnknownFieldError, resolve

_PLACEHOLDER = re.compile(r"\{([\w.|]+)\}")
_STEP = re.compile(r"step([1-9])\.(.+)")
_DECIMAL_LIMIT = 1 << 22  # beyond any pid; larger numbers are handles, commands and addresses
_OWN_LABEL = re.compile(r"(step[1-9]\.)?(process\.(pid|ppid|comm)|hook\.pid)")

# The step whose event is meant, and the field.
Source = tuple[int, Getter]


@dataclass(frozen=True)
class Message:
    template: str
    _pieces: list[str] = field(compare=False)
    _sources: list[list[Source]] = field(compare=False)
    _subject: list[list[Source]] = field(compare=False)

    def __call__(self, *events: Event) -> str:
        """Takes the event that completed each step."""
        filled = self._pieces.copy()
        filled[1::2] = [_first_value(sources, events) for sources in self._sources]
        return "".join(filled)

    def subject(self, *events: Event) -> list[str]:
        """The values that tell one breach from another: all but the actor's pid and name."""
        return [_first_value(sources, events) for sources in self._subject]


def parse_message(node: Node, kinds_of_steps: Sequence[Sequence[str]]) -> Message:
    """{a|b} is the first of the fields that has a value, and {step1.a} is an earlier event's."""
    template = node.text("'message'")
    pieces = _PLACEHOLDER.split(template)
    try:
        sources = [
            [_source(name, kinds_of_steps) for name in names.split("|")] for names in pieces[1::2]
        ]
    except UnknownFieldError as error:
        raise node.error(str(error)) from error
    subject = [
        source
        for source, names in zip(sources, pieces[1::2], strict=True)
        if not all(map(_OWN_LABEL.fullmatch, names.split("|")))
    ]
    return Message(template, pieces, sources, subject)


def _source(name: str, kinds_of_steps: Sequence[Sequence[str]]) -> Source:
    index = -1
    if step := _STEP.fullmatch(name):
        index, name = int(step[1]) - 1, step[2]
        if index >= len(kinds_of_steps):
            raise UnknownFieldError(f"this rule has no step {step[1]}.")
    return index, resolve(name, kinds_of_steps[index]).getter()


def _first_value(sources: list[Source], events: Sequence[Event]) -> str:
    for index, get in sources:
        if (value := get(events[index])) is not None:
            return _shown(value)
    return "unknown"


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int) and value > _DECIMAL_LIMIT:
        return hex(value)
    if isinstance(value, list) and value:
        return ", ".join(map(_shown, value))
    return msgspec.json.encode(value).decode()
