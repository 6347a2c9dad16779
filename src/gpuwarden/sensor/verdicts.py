"""The numbers by which the kernel names rules, and the verdicts in its samples."""

from functools import cache

from gpuwarden.model.records import Verdict
from gpuwarden.sensor.enforce_layouts import QUESTION_BITS, VerdictFlag

# A number is never given out twice, so a sample from before a reload still names its rule.
_RULES: list[str | None] = [None]


@cache
def leaf_for(rule: str | None) -> int:
    if rule not in _RULES:
        _RULES.append(rule)
    return _RULES.index(rule) << QUESTION_BITS


@cache
def verdict_of(number: int) -> Verdict | None:
    if not number:
        return None
    is_denied, is_unreadable = number & VerdictFlag.DENIED, number & VerdictFlag.UNREADABLE
    rule = _RULES[number >> QUESTION_BITS] or ""
    return Verdict("denied" if is_denied else "killed", rule, bool(is_unreadable))
