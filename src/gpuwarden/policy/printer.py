"""Writes a rule, as it is in force, as YAML that loads again to the same rule."""

import io
from datetime import timedelta
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarint import HexInt
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from gpuwarden.policy.parser import FORMAT_VERSION
from gpuwarden.policy.rule import Repeats, Rule, Step
from gpuwarden.policy.tree import ALWAYS, AllOf, AnyOf, Compare, Exists, Masked, Not, Tree, Value

_INLINE_WIDTH = 64
_UNITS = {"h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}


def as_document(rule: Rule) -> dict[str, Any]:
    window, escalation = rule.window, rule.escalation
    steps = [_step(step, is_counted=bool(window) and not rule.steps[1:]) for step in rule.steps]
    document = {
        "version": FORMAT_VERSION,
        "id": rule.id,
        "title": rule.title,
        "description": rule.description,
        "enabled": rule.enabled,
        "severity": str(rule.severity),
        "action": rule.action,
        **({"sequence": steps} if steps[1:] else steps[0]),
        "within": window and _duration(window.within),
        "per": window and window.per,
        "same": list(window.same) if window else None,
        "exceptions": _exceptions(rule),
        "escalate": escalation and {"to": str(escalation.to), "when": _condition(escalation.when)},
        "repeats": _repeats(rule.repeats),
        "message": rule.message.template,
        "advice": rule.advice,
        "references": rule.references,
    }
    return _given(document)


def as_yaml(rule: Rule) -> str:
    yaml = YAML()
    yaml.width = 1 << 30  # so that no path is broken across lines
    yaml.indent(mapping=2, sequence=4, offset=2)
    text = io.StringIO()
    yaml.dump(CommentedMap({key: _styled(v) for key, v in as_document(rule).items()}), text)
    return text.getvalue()


def _duration(length: timedelta) -> str:
    total = length // timedelta(milliseconds=1)
    if not total:
        return "0s"
    return next(f"{total // size}{unit}" for unit, size in _UNITS.items() if total % size == 0)


def _given(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value not in (None, [], "")}


def _step(step: Step, is_counted: bool) -> dict[str, Any]:
    return _given(
        {
            "events": list(step.kinds),
            "match": None if step.match == ALWAYS else _condition(step.match),
            "count": step.count if is_counted or step.count > 1 or step.distinct else None,
            "distinct": list(step.distinct),
        }
    )


def _exceptions(rule: Rule) -> list[dict[str, Any]]:
    return [
        _given(
            {
                "name": exception.name,
                "step": number if rule.steps[1:] else None,
                "when": _condition(exception.when),
                "reason": exception.reason,
            }
        )
        for number, step in enumerate(rule.steps, 1)
        for exception in step.exceptions
    ]


def _repeats(repeats: Repeats) -> dict[str, Any]:
    every = {"every": _duration(repeats.every)}
    return every if repeats.by is None else {**every, "by": list(repeats.by)}


def _condition(tree: Tree) -> dict[str, Any]:
    match tree:
        case AllOf(parts):
            conditions = [_condition(part) for part in parts]
            merged = {key: value for condition in conditions for key, value in condition.items()}
            return merged if len(merged) == len(conditions) else {"all": conditions}
        case AnyOf(parts):
            return {"any": [_condition(part) for part in parts]}
        case Not(Exists(field)):
            return {field: {"exists": False}}
        case Not(AnyOf(parts)):
            return {"not": [_condition(part) for part in parts]}
        case Exists(field):
            return {field: {"exists": True}}
        case Masked(field, mask, values):
            return {field: {"mask": HexInt(mask), "equals": _operand(values, in_hex=True)}}
        case Compare(field, operator, values):
            in_hex = operator.endswith("_bits") or field.endswith("_id") or field == "request"
            operand = _operand(values, in_hex)
            return {field: operand if operator == "equals" else {operator: operand}}
    return {"not": _condition(tree.part)}


def _operand(values: tuple[Value, ...], in_hex: bool) -> Any:
    shown = [HexInt(v) if in_hex and type(v) is int and v >= 0 else v for v in values]
    return shown if shown[1:] else shown[0]


def _styled(value: Any) -> Any:
    """What is short stands on one line, and what would act on a terminal is escaped."""
    styled: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        styled = CommentedMap({_styled(key): _styled(child) for key, child in value.items()})
    elif isinstance(value, list):
        styled = CommentedSeq(map(_styled, value))
    elif isinstance(value, str) and (not value.isprintable() or value.startswith(("?", ":"))):
        return DoubleQuotedScalarString(value)  # ruamel would leave those two bare in a list
    else:
        return value
    if len(str(value)) <= _INLINE_WIDTH:
        styled.fa.set_flow_style()
    return styled
