"""Loads the built-in rules and the user's, and applies overrides."""

import os
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpuwarden.model.errors import UserError, reason
from gpuwarden.policy.document import Node, read_documents, read_own_documents, suggestion
from gpuwarden.policy.examples import run_examples
from gpuwarden.policy.parser import is_override, overridden, parse_rule
from gpuwarden.policy.rule import Rule
from gpuwarden.policy.tree import leaves

__all__ = ["BUILT_IN", "Rule", "RuleSet", "load_rules", "read_rules", "rule_files"]

BUILT_IN = Path(__file__).parent.parent / "rules"
RULE_LIMIT = 5000
OVERRIDDEN_VALUE_LIMIT = 500_000  # an override's values count once for each rule that it names
_GUESSED_FIELDS = ("signals", "suspects")


class Examples(NamedTuple):
    rule: Rule
    node: Node


class RuleSet(NamedTuple):
    rules: list[Rule]  # disabled ones too
    built_in_examples: list[Examples]
    own_examples: list[Examples]


def load_rules(paths: Iterable[Path] = ()) -> list[Rule]:
    """The rules in force. The user's examples must pass; the built-in ones are left to tests."""
    rule_set = read_rules(paths)
    check_examples(rule_set.own_examples)
    return [rule for rule in rule_set.rules if rule.enabled]


def read_rules(paths: Iterable[Path] = ()) -> RuleSet:
    """A user's rule replaces a built-in one of the same id. Overrides come last, in their order.

    A rule's examples are for the rule as written, and an override's for the rule as it ends up.
    """
    built_in, built_in_examples = _built_in()
    documents = _documents(paths, read_documents)
    overrides = [document for document in documents if is_override(document)]
    own, own_examples = _parsed([document for document in documents if not is_override(document)])
    rules = built_in | own
    own_examples += _apply(overrides, rules)
    for rule in rules.values():
        _check_action(rule)
    return RuleSet(list(rules.values()), built_in_examples, own_examples)


def check_examples(groups: list[Examples]) -> None:
    for rule, node in groups:
        for place, problem in run_examples(rule, node):
            if problem:
                raise UserError(f"{place}: {problem}")


def rule_files(paths: Iterable[Path]) -> list[Path]:
    return list(
        {os.path.realpath(file): file for path in paths for file in _files_in(path)}.values()
    )


@cache
def _built_in() -> tuple[dict[str, Rule], list[Examples]]:
    """Read once, so that a reload after an upgrade gives this code no later release's rules."""
    return _parsed(_documents([BUILT_IN], read_own_documents))


def _documents(paths: Iterable[Path], read: Callable[[Path], list[Node]]) -> list[Node]:
    documents: list[Node] = []
    for file in rule_files(paths):
        found = read(file)
        if not found:
            raise UserError(f"{file} holds no rule.")
        documents += found
        if len(documents) > RULE_LIMIT:
            raise documents[RULE_LIMIT].error(f"there may be {RULE_LIMIT:,} rules and overrides.")
    return documents


def _parsed(documents: list[Node]) -> tuple[dict[str, Rule], list[Examples]]:
    rules: dict[str, Rule] = {}
    examples: list[Examples] = []
    for document in documents:
        rule = parse_rule(document)
        if rule.id in rules:
            raise document.error(f"the id '{rule.id}' is already used at {rules[rule.id].place}.")
        rules[rule.id] = rule
        examples += _examples(rule, document)
    return rules, examples


def _apply(overrides: list[Node], rules: dict[str, Rule]) -> list[Examples]:
    applied: list[tuple[str, Node]] = []
    values = 0
    for override in overrides:
        targets = _targets(override, rules)
        values += override.size() * len(targets)
        if values > OVERRIDDEN_VALUE_LIMIT:
            raise override.error(f"overrides expand to over {OVERRIDDEN_VALUE_LIMIT:,} values.")
        for rule_id in targets:
            rules[rule_id] = _overridden(rules[rule_id], override)
            applied.append((rule_id, override))
    return [found for rule_id, override in applied for found in _examples(rules[rule_id], override)]


def _examples(rule: Rule, document: Node) -> list[Examples]:
    node = document.mapping("a rule").get("examples")
    return [Examples(rule, node)] if node else []


def _targets(override: Node, rules: dict[str, Rule]) -> list[str]:
    targets: dict[str, None] = {}
    for item in override.mapping("an override")["override"].some_items():
        pattern = item.text("the id of a rule")
        found = [rule_id for rule_id in rules if fnmatchcase(rule_id, pattern)]
        if not found:
            raise item.error(f"there is no rule '{pattern}'{suggestion(pattern, rules)}")
        targets |= dict.fromkeys(found)
    return list(targets)


def _overridden(rule: Rule, override: Node) -> Rule:
    try:
        return overridden(rule, override)
    except UserError as error:
        raise UserError(f"Cannot override '{rule.id}': {error}") from error


def _check_action(rule: Rule) -> None:
    if rule.action == "alert" or not rule.enabled:
        return
    for step in rule.steps:
        fields = [*(leaf.field for leaf in leaves(step.tree)), *step.distinct]
        fields += rule.window.same if rule.window else ()
        if any(field.partition(".")[0] in _GUESSED_FIELDS for field in fields):
            raise UserError(
                f"{rule.action_place}: '{rule.id}' rests on static signals of GPU code, which are "
                f"only suspicions, so it may alert but not {rule.action}."
            )
    if rule.action == "deny" and rule.window:
        raise UserError(
            f"{rule.action_place}: the kernel cannot count or follow a sequence for '{rule.id}', "
            "so it cannot deny; use 'action: kill'."
        )
    # An exception to a built-in deny rule stops no one who does not enforce.
    if rule.action == "deny" and not rule.action_place.startswith(str(BUILT_IN)):
        from gpuwarden.policy.deny import check_deniable

        check_deniable(rule)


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
