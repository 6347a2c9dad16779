"""Lists, shows, checks and tests rules."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuwarden.model.errors import UserError
from gpuwarden.model.events import EVENT_TYPES
from gpuwarden.model.text import as_text, counted
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.sink import Sink
from gpuwarden.policy.document import suggestion
from gpuwarden.policy.examples import run_examples
from gpuwarden.policy.json_schema import json_schema
from gpuwarden.policy.printer import as_document, as_yaml
from gpuwarden.policy.rules import BUILT_IN, Rule, check_examples, read_rules, rule_files
from gpuwarden.policy.schema import Field, fields_of
from gpuwarden.session.rule_names import unknown_names

_TYPE_NAMES = {str: "text", int: "number", bool: "true or false", dict: "mapping", object: "parts"}


def list_rules(paths: list[Path], as_json: bool) -> None:
    rules = sorted(read_rules(paths).rules, key=lambda rule: rule.id)
    if as_json:
        _print(json.dumps({**as_document(rule), "from": as_text(_origin(rule))}) for rule in rules)
        return
    rows = [
        (rule.id, _severities(rule), rule.action if rule.enabled else "off", _origin(rule))
        for rule in rules
    ]
    _print(_table([("RULE", "SEVERITY", "ACTION", "FROM"), *rows]))


def show(rule_id: str, paths: list[Path]) -> None:
    rules = {rule.id: rule for rule in read_rules(paths).rules}
    if rule_id not in rules:
        raise UserError(f"There is no rule '{rule_id}'{suggestion(rule_id, rules)}")
    rule = rules[rule_id]
    origins = ["# Built in" if _is_built_in(rule) else f"# From {rule.place}"]
    origins += (f"# Overridden at {place}" for place in rule.overridden_at)
    _print([*origins, *as_yaml(rule).removesuffix("\n").split("\n")])


def check(paths: list[Path]) -> None:
    rule_set = read_rules(paths)
    check_examples(rule_set.own_examples)
    own = [rule for rule in rule_set.rules if not _is_built_in(rule)]
    changed = [rule for rule in rule_set.rules if rule.overridden_at]
    warnings = dict.fromkeys(text for rule in (*own, *changed) for text in unknown_names(rule))
    in_force = sum(rule.enabled for rule in rule_set.rules)
    checked = counted(len(rule_files(paths)), "file") if paths else "the built-in rules"
    verdict = (
        f"No errors in {checked}: {counted(len(own), 'rule')} of your own, "
        f"{len(changed):,} overridden, {in_force:,} in force."
    )
    _print([*(f"warning: {warning}" for warning in warnings), verdict])


def test(paths: list[Path]) -> None:
    """The examples in the given files, or else those of the built-in rules."""
    rule_set = read_rules(paths)
    groups = rule_set.own_examples if paths else rule_set.built_in_examples
    results = [result for rule, node in groups for result in run_examples(rule, node)]
    failures = [f"{place}: {problem}" for place, problem in results if problem]
    tested = {rule.id for rule, _ in groups}
    untested = [
        f"warning: {rule.place}: the rule '{rule.id}' has no examples."
        for rule in rule_set.rules
        if rule.id not in tested and not _is_built_in(rule)
    ]
    _print([*untested, *failures])
    if failures:
        raise UserError(f"{len(failures):,} of {counted(len(results), 'example')} failed.")
    _print([f"{counted(len(results), 'example')} of {counted(len(tested), 'rule')} passed."])


def fields(kind: str | None) -> None:
    if kind is None:
        _print(EVENT_TYPES)
    elif kind in EVENT_TYPES:
        _print(_table([(name, _type_of(field)) for name, field in fields_of(kind).items()]))
    else:
        raise UserError(f"There is no event kind '{kind}'{suggestion(kind, EVENT_TYPES)}")


def schema() -> None:
    _print(json.dumps(json_schema(), indent=2).split("\n"))


def _is_built_in(rule: Rule) -> bool:
    return Path(rule.place).parent == BUILT_IN


def _origin(rule: Rule) -> str:
    origin = "built in" if _is_built_in(rule) else rule.place
    return f"{origin}, overridden" if rule.overridden_at else origin


def _severities(rule: Rule) -> str:
    return f"{rule.severity} or {rule.escalation.to}" if rule.escalation else str(rule.severity)


def _type_of(field: Field) -> str:
    name = ", ".join(field.choices) or _TYPE_NAMES[field.type or object]
    return f"list of: {name}" if field.listed else name


def _table(rows: list[tuple[str, ...]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _print(lines: Iterable[str]) -> None:
    sink = Sink.standard(use_stderr=False)
    for line in lines:
        sink.write(f"{printable(line)}\n".encode())
    sink.flush()
