"""Turns a YAML document into a rule, or into changes to one."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, get_args

from gpuwarden.model.events import EVENT_TYPES
from gpuwarden.model.findings import Severity
from gpuwarden.policy.conditions import field_named, parse_condition
from gpuwarden.policy.document import Node
from gpuwarden.policy.message import parse_message
from gpuwarden.policy.rule import (
    Action,
    Escalation,
    Exemption,
    Group,
    Repeats,
    Rule,
    Step,
    Window,
)
from gpuwarden.policy.tree import ALWAYS

FORMAT_VERSION = 1
COUNT_LIMIT = 10_000
STEP_LIMIT = 8
EXCEPTION_LIMIT = 1000
DURATION_LIMIT = timedelta(hours=24)
ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
DURATION = re.compile(r"([0-9]{1,9}) ?(ms|s|m|h)")

STEP_KEYS = ("events", "match", "count", "distinct")
SETTINGS = (
    *("title", "description", "severity", "action", "enabled", "within", "per", "same"),
    *("exceptions", "escalate", "repeats", "message", "advice", "references", "examples"),
)
RULE_KEYS = ("version", "id", "sequence", *STEP_KEYS, *SETTINGS)
OVERRIDE_KEYS = ("version", "override", "match", "count", *SETTINGS)
EXCEPTION_KEYS = ("name", "when", "reason", "step")

_UNITS = {"ms": "milliseconds", "s": "seconds", "m": "minutes", "h": "hours"}
Keys = dict[str, Node]


def is_override(document: Node) -> bool:
    """Also checks the version, and first, since a later format may have other keys."""
    keys = document.mapping("a rule")
    if "version" in keys and str(keys["version"].value) != str(FORMAT_VERSION):
        raise keys["version"].error(
            f"this release reads rules of 'version: {FORMAT_VERSION}' only."
        )
    if "override" not in keys:
        document.mapping("a rule", (*RULE_KEYS, "override"))
        return False
    _require(document, "override", document.mapping("an override", OVERRIDE_KEYS), "version")
    return True


def parse_rule(document: Node) -> Rule:
    keys = document.mapping("a rule", RULE_KEYS)
    _require(document, "rule", keys, "version", "id", "severity", "message")
    rule_id = keys["id"].text("'id'")
    if not ID.fullmatch(rule_id):
        raise keys["id"].error("an id has up to 100 letters, digits, dots, hyphens or underscores.")
    steps = _sequence(keys) if "sequence" in keys else (_step(document, "rule", keys),)
    rule = Rule(
        id=rule_id,
        title=rule_id,
        severity=_severity(keys["severity"]),
        steps=steps,
        message=parse_message(keys["message"], [step.kinds for step in steps]),
        place=document.place,
    )
    return _with_settings(rule, document, keys)


def overridden(rule: Rule, document: Node) -> Rule:
    """An override's exceptions and examples are added. Its other keys replace the rule's."""
    keys = document.mapping("an override", OVERRIDE_KEYS)
    steps = rule.steps
    for key in ("match", "count"):
        if key in keys and len(steps) > 1:
            raise keys[key].key_error(f"a sequence has no single '{key}' to replace.")
    if "match" in keys:
        steps = (replace(steps[0], match=parse_condition(keys["match"], steps[0].kinds)),)
    if "count" in keys:
        steps = (replace(steps[0], count=_count(keys["count"])),)
    rule = replace(rule, steps=steps, overridden_at=(*rule.overridden_at, document.place))
    if "message" in keys:
        rule = replace(rule, message=parse_message(keys["message"], [step.kinds for step in steps]))
    if "severity" in keys:
        # Whoever sets a severity expects to see it, and not the rule's own escalation.
        rule = replace(rule, severity=_severity(keys["severity"]), escalation=None)
    return _with_settings(rule, document, keys)


def duration(node: Node, what: str, may_be_zero: bool = False) -> timedelta:
    written = DURATION.fullmatch(node.value.strip()) if isinstance(node.value, str) else None
    if not written:
        raise node.error(f"{what} takes a whole number with a unit, such as 500ms, 30s, 5m or 1h.")
    length = timedelta(**{_UNITS[written[2]]: int(written[1])})
    if length > DURATION_LIMIT or not (length or may_be_zero):
        raise node.error(f"{what} must be from 1ms to 24h.")
    return length


def _with_settings(rule: Rule, document: Node, keys: Keys) -> Rule:
    readers: dict[str, Callable[[Node], Any]] = {
        "title": lambda node: node.text("'title'"),
        "description": _description,
        "advice": lambda node: node.text("'advice'"),
        "references": lambda node: [item.text("a reference") for item in node.items()],
        "action": lambda node: node.choice("action", get_args(Action)),
        "enabled": lambda node: node.flag("'enabled'"),
        "repeats": lambda node: _repeats(node, rule),
    }
    changes = {key: read(keys[key]) for key, read in readers.items() if key in keys}
    if "action" in keys:
        changes["action_place"] = keys["action"].place
    if "escalate" in keys:
        changes["escalation"] = _escalation(keys["escalate"], rule.kinds)
    steps = rule.steps
    for exception in keys["exceptions"].items() if "exceptions" in keys else ():
        steps = _with_exception(steps, exception)
    return replace(rule, steps=steps, window=_window(rule, document, keys), **changes)


def _require(node: Node, what: str, keys: Keys, *required: str) -> None:
    for key in required:
        if key not in keys:
            raise node.error(f"this {what} lacks the key '{key}'.")


def _description(node: Node) -> str | None:
    """Rule files have always been free to put anything here."""
    return None if node.value is None else str(node.plain()).strip()


def _sequence(keys: Keys) -> tuple[Step, ...]:
    for key in STEP_KEYS:
        if key in keys:
            raise keys[key].key_error(f"in a sequence, '{key}' belongs to a step.")
    items = keys["sequence"].items()
    if not 2 <= len(items) <= STEP_LIMIT:
        raise keys["sequence"].error(f"'sequence' takes a list of 2 to {STEP_LIMIT} steps.")
    return tuple(_step(item, "step", item.mapping("a step", STEP_KEYS)) for item in items)


def _step(node: Node, what: str, keys: Keys) -> Step:
    _require(node, what, keys, "events")
    listed = [item.choice("event kind", EVENT_TYPES) for item in keys["events"].items()]
    if not listed:
        raise keys["events"].error("'events' must name at least one kind.")
    kinds = tuple(dict.fromkeys(listed))
    if "distinct" in keys and "count" not in keys:
        raise keys["distinct"].key_error("'distinct' needs 'count': how many different values.")
    return Step(
        kinds,
        match=parse_condition(keys["match"], kinds) if "match" in keys else ALWAYS,
        count=_count(keys["count"]) if "count" in keys else 1,
        distinct=_fields(keys["distinct"], kinds) if "distinct" in keys else (),
    )


def _fields(node: Node, kinds: Sequence[str]) -> tuple[str, ...]:
    return tuple(field_named(item, kinds) for item in node.some_items())


def _count(node: Node) -> int:
    return node.number("'count'", 1, COUNT_LIMIT)


def _window(rule: Rule, document: Node, keys: Keys) -> Window | None:
    counts = len(rule.steps) > 1 or rule.steps[0].count > 1 or "count" in keys
    if not counts and rule.window is None:
        for key in ("within", "per", "same"):
            if key in keys:
                raise keys[key].key_error(f"'{key}' applies only with 'count' or 'sequence'.")
        return None
    changes: dict[str, Any] = {}
    if "within" in keys:
        changes["within"] = duration(keys["within"], "'within'")
    if "per" in keys:
        changes["per"] = keys["per"].choice("group", get_args(Group))
    if "same" in keys:
        changes["same"] = _fields(keys["same"], [k for step in rule.steps for k in step.kinds])
    if rule.window:
        return replace(rule.window, **changes)
    if "within" not in changes or "per" not in changes:
        raise document.error(
            "a count or a sequence needs 'within', such as 30s, and 'per', such as container."
        )
    return Window(**changes)


def _with_exception(steps: tuple[Step, ...], node: Node) -> tuple[Step, ...]:
    keys = node.mapping("an exception", EXCEPTION_KEYS)
    _require(node, "exception", keys, "name", "when")
    name = keys["name"].text("'name'")
    reason = keys["reason"].text("'reason'") if "reason" in keys else None
    only = keys["step"].number("'step'", 1, len(steps)) if "step" in keys else None

    def excepted(step: Step) -> Step:
        if len(step.exceptions) >= EXCEPTION_LIMIT:
            raise node.error(f"a rule may have {EXCEPTION_LIMIT:,} exceptions; list values in one.")
        for other in step.exceptions:
            if other.name == name:
                raise node.error(f"the exception '{name}' is already given at {other.place}.")
        exception = Exemption(name, parse_condition(keys["when"], step.kinds), reason, node.place)
        return replace(step, exceptions=(*step.exceptions, exception))

    return tuple(
        excepted(step) if only in (None, number) else step for number, step in enumerate(steps, 1)
    )


def _repeats(node: Node, rule: Rule) -> Repeats:
    keys = node.mapping("'repeats'", ("every", "by"))
    repeats = rule.repeats
    if "every" in keys:
        repeats = replace(repeats, every=duration(keys["every"], "'every'", may_be_zero=True))
    if "by" in keys:
        fields = tuple(field_named(item, rule.kinds) for item in keys["by"].items())
        repeats = replace(repeats, by=fields)
    return repeats


def _severity(node: Node) -> Severity:
    return Severity(node.choice("severity", [str(level) for level in Severity]))


def _escalation(node: Node, kinds: list[str]) -> Escalation:
    keys = node.mapping("'escalate'", ("to", "when"))
    if len(keys) < 2:
        raise node.error("'escalate' needs both 'to' and 'when'.")
    return Escalation(_severity(keys["to"]), parse_condition(keys["when"], kinds))
