"""Loads the built-in rules and the user's, and applies overrides."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from gpuwarden.model.errors import UserError, reason
from gpuwarden.policy.document import Node, read_documents, suggestion
from gpuwarden.policy.examples import run_examples
from gpuwarden.policy.parser import is_override, overridden, parse_rule
from gpuwarden.policy.rule import Rule
from gpuwarden.policy.tree import leaves

__all__ = ["BUILT_IN", "Rule", "all_rules", "load_rules", "rule_files"]

BUILT_IN = Path(__file__).parent.parent / "rules"
_GUESSED_FIELD = "signals"


def load_rules(paths: Iterable[Path] = ()) -> list[Rule]:
    """The rules in force."""
    return [rule for rule in all_rules(paths) if rule.enabled]


def all_rules(paths: Iterable[Path] = ()) -> list[Rule]:
    """Disabled ones too. A user's rule replaces a built-in one of the same id."""
    built_in, _ = _load([BUILT_IN])
    own, overrides = _load(paths)
    for rule in own.values():
        for examples in rule.examples:
            _check_examples(rule, examples)
    rules = built_in | own
    for override in overrides:
        for rule_id in _targets(override, rules):
            rules[rule_id] = _overridden(rules[rule_id], override)
    for rule in rules.values():
        _check_action(rule)
    return list(rules.values())


def rule_files(paths: Iterable[Path]) -> list[Path]:
    return list(
        {os.path.realpath(file): file for path in paths for file in _files_in(path)}.values()
    )


def _load(paths: Iterable[Path]) -> tuple[dict[str, Rule], list[Node]]:
    rules: dict[str, Rule] = {}
    overrides = []
    for file in rule_files(paths):
        documents = read_documents(file)
        if not documents:
            raise UserError(f"{file} holds no rule.")
        for document in documents:
            if is_override(document):
                overrides.append(document)
                continue
            rule = parse_rule(document)
            if rule.id in rules:
                raise document.error(
                    f"the id '{rule.id}' is already used at {rules[rule.id].place}."
                )
            rules[rule.id] = rule
    return rules, overrides


def _targets(override: Node, rules: dict[str, Rule]) -> Iterable[str]:
    targets: dict[str, None] = {}
    for item in override.mapping("an override")["override"].some_items():
        pattern = item.text("the id of a rule")
        found = [rule_id for rule_id in rules if fnmatchcase(rule_id, pattern)]
        if not found:
            raise item.error(f"there is no rule '{pattern}'{suggestion(pattern, rules)}")
        targets |= dict.fromkeys(found)
    return targets


def _overridden(rule: Rule, override: Node) -> Rule:
    try:
        return overridden(rule, override)
    except UserError as error:
        raise UserError(f"{error} (While overriding '{rule.id}'.)") from error


def _check_action(rule: Rule) -> None:
    if rule.action == "alert" or not rule.enabled:
        return
    for step in rule.steps:
        fields = [*(leaf.field for leaf in leaves(step.tree)), *step.distinct]
        if any(field.partition(".")[0] == _GUESSED_FIELD for field in fields):
            raise UserError(
                f"{rule.action_place}: '{rule.id}' rests on static signals of GPU code, which are "
                f"only suspicions, so it may alert but not {rule.action}."
            )
    if rule.action == "deny" and rule.window:
        raise UserError(
            f"{rule.action_place}: the kernel cannot count or follow a sequence for '{rule.id}', "
            "so it cannot deny; use 'action: kill'."
        )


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


def _check_examples(rule: Rule, examples: Node) -> None:
    for place, problem in run_examples(rule, examples):
        if problem:
            raise UserError(f"{place}: {problem}")
