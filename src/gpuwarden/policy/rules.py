"""Loads rules from YAML files and checks them, examples included."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpuwarden.model.errors import UserError, reason
from gpuwarden.model.events import EVENT_TYPES, Event
from gpuwarden.model.findings import Severity
from gpuwarden.policy.conditions import Condition, compile_condition
from gpuwarden.policy.document import Node, read_documents
from gpuwarden.policy.message import compile_message

BUILT_IN = Path(__file__).parent.parent / "rules"
FORMAT_VERSION = 1

_REQUIRED = ("version", "id", "severity", "events", "message")
_KEYS = (
    *_REQUIRED,
    "title",
    "description",
    "match",
    "escalate",
    "advice",
    "references",
    "examples",
)
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


@dataclass(frozen=True)
class Rule:
    id: str
    title: str
    severity: Severity
    kinds: list[str]
    matches: Condition
    message: Callable[[Event], str]
    advice: str | None
    references: list[str]
    escalation: tuple[Severity, Condition] | None = None

    def severity_of(self, event: Event) -> Severity:
        if self.escalation and self.escalation[1](event):
            return self.escalation[0]
        return self.severity


def load_rules(paths: Iterable[Path] = ()) -> list[Rule]:
    """The built-in rules and the user's. A user's rule replaces a built-in one of the same id."""
    return list((_load([BUILT_IN]) | _load(paths)).values())


def rule_files(paths: Iterable[Path]) -> list[Path]:
    return list(
        {os.path.realpath(file): file for path in paths for file in _files_in(path)}.values()
    )


def _load(paths: Iterable[Path]) -> dict[str, Rule]:
    rules: dict[str, Rule] = {}
    places: dict[str, str] = {}
    for file in rule_files(paths):
        documents = read_documents(file)
        if not documents:
            raise UserError(f"{file} holds no rule.")
        for document in documents:
            rule = _compile(document)
            if rule.id in rules:
                raise document.error(f"the id '{rule.id}' is already used at {places[rule.id]}.")
            rules[rule.id], places[rule.id] = rule, document.place
    return rules


def _files_in(path: Path) -> list[Path]:
    try:
        if not path.is_dir():
            path.stat()
            return [path]
        files = sorted(
            file
            for file in path.iterdir()
            if file.suffix.lower() in (".yaml", ".yml") and not file.name.startswith(".")
        )
    except OSError as error:
        raise UserError(f"Cannot read the rules in {path}: {reason(error)}.") from error
    if not files:
        raise UserError(f"The folder {path} holds no .yaml or .yml file.")
    return files


def _compile(document: Node) -> Rule:
    # First, since a later format may have other keys.
    version = document.mapping("a rule").get("version")
    if version and str(version.value) != str(FORMAT_VERSION):
        raise version.error(f"this release reads rules of 'version: {FORMAT_VERSION}' only.")
    keys = document.mapping("a rule", _KEYS)
    for key in _REQUIRED:
        if key not in keys:
            raise document.error(f"this rule lacks the key '{key}'.")
    rule_id = keys["id"].text("'id'")
    if not _ID.fullmatch(rule_id):
        raise keys["id"].error("an id has up to 100 letters, digits, dots, hyphens or underscores.")
    listed = [item.choice("event kind", EVENT_TYPES) for item in keys["events"].items()]
    if not listed:
        raise keys["events"].error("'events' must name at least one kind.")
    kinds = list(dict.fromkeys(listed))
    references = keys["references"].items() if "references" in keys else []
    rule = Rule(
        id=rule_id,
        title=keys["title"].text("'title'") if "title" in keys else rule_id,
        severity=_severity(keys["severity"]),
        kinds=kinds,
        matches=compile_condition(keys["match"], kinds) if "match" in keys else lambda _: True,
        message=compile_message(keys["message"], kinds),
        advice=keys["advice"].text("'advice'") if "advice" in keys else None,
        references=[item.text("a reference") for item in references],
        escalation=_escalation(keys["escalate"], kinds) if "escalate" in keys else None,
    )
    if "examples" in keys:
        _check_examples(rule, keys["examples"])
    return rule


def _severity(node: Node) -> Severity:
    return Severity(node.choice("severity", [str(level) for level in Severity]))


def _escalation(node: Node, kinds: list[str]) -> tuple[Severity, Condition]:
    keys = node.mapping("'escalate'", ("to", "when"))
    if len(keys) < 2:
        raise node.error("'escalate' needs both 'to' and 'when'.")
    return _severity(keys["to"]), compile_condition(keys["when"], kinds)


def _check_examples(rule: Rule, node: Node) -> None:
    for group, examples in node.mapping("'examples'", ("match", "benign")).items():
        for example in examples.items():
            event = _example_event(rule, example)
            matched = event.kind in rule.kinds and rule.matches(event)
            if matched != (group == "match"):
                outcome = "matches this benign example" if matched else "misses this example"
                raise example.error(f"the rule '{rule.id}' {outcome}.")


def _example_event(rule: Rule, example: Node) -> Event:
    kind_node = example.mapping("an example").get("kind")
    kind = kind_node.choice("event kind", EVENT_TYPES) if kind_node else rule.kinds[0]
    try:
        return msgspec.convert(example.plain(), EVENT_TYPES[kind])
    except msgspec.ValidationError as error:
        raise example.error(f"this example is not a {kind} event ({error}).") from error
