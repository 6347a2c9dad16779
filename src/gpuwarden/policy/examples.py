"""Runs a rule's examples."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec
from msgspec import inspect

from gpuwarden.model.events import EVENT_TYPES, Event
from gpuwarden.policy.document import Node
from gpuwarden.policy.engine import Engine
from gpuwarden.policy.parser import duration
from gpuwarden.policy.rule import Rule
from gpuwarden.policy.schema import type_of

GROUPS = ("match", "benign")
_START = datetime(2000, 1, 1, tzinfo=UTC)


class Result(NamedTuple):
    place: str
    problem: str | None


def run_examples(rule: Rule, node: Node) -> Iterator[Result]:
    """An example is an event, or a list of events in their order."""
    for group, examples in node.mapping("'examples'", GROUPS).items():
        for example in examples.items():
            matched = _fires(rule, list(_events(rule, example)))
            problem = "matches this benign example" if matched else "misses this example"
            is_right = matched == (group == "match")
            yield Result(example.place, None if is_right else f"the rule '{rule.id}' {problem}.")


def _fires(rule: Rule, events: list[Event]) -> bool:
    if rule.window is None:
        return any(map(rule.matches, events))
    engine = Engine([rule])
    return any(engine.judge(event, None) for event in events)


def _events(rule: Rule, example: Node) -> Iterator[Event]:
    offset = timedelta()
    for item in example.some_items():
        keys = dict(item.mapping("an example"))
        if "at" in keys:
            offset = duration(keys.pop("at"), "'at'", may_be_zero=True)
        kind = keys.pop("kind").choice("event kind", EVENT_TYPES) if "kind" in keys else None
        event = _event(Node(keys, item.place), kind or rule.steps[0].kinds[0])
        time = event.time or _START + offset
        if not 1970 <= time.year < 9999:
            raise item.error("an example's time must be from 1970 to 9998.")
        yield msgspec.structs.replace(event, time=time.replace(tzinfo=time.tzinfo or UTC))


def _event(example: Node, kind: str) -> Event:
    _check_keys(example, type_of(kind), f"this example is not a {kind} event: it", "kind", "at")
    try:
        return msgspec.convert(example.plain(), EVENT_TYPES[kind])
    except msgspec.ValidationError as error:
        raise example.error(f"this example is not a {kind} event ({error}).") from error


def _check_keys(node: Node, info: inspect.Type, what: str, *more_keys: str) -> None:
    """msgspec lets some structs pass over a misspelt key, and suggests no other."""
    if isinstance(info, inspect.UnionType):
        for option in info.types:
            _check_keys(node, option, what)
    elif isinstance(info, inspect.ListType) and isinstance(node.value, list):
        for item in node.value:
            _check_keys(item, info.item_type, what)
    elif isinstance(info, inspect.StructType) and isinstance(node.value, dict):
        types = {field.encode_name: field.type for field in info.fields}
        for key, child in node.mapping(what, [*types, *more_keys]).items():
            _check_keys(child, types[key], f"the example's '{key}'")
