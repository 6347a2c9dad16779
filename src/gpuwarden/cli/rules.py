import os
from pathlib import Path
from typing import Annotated

import typer

from gpuwarden.cli import options
from gpuwarden.session import rules as session
from gpuwarden.session.analysis import Format

rules = typer.Typer(help="List, show, check and test rules.", no_args_is_help=True)

Paths = Annotated[
    list[Path] | None, typer.Argument(metavar="PATH", readable=False, show_default=False)
]


@rules.command("list")
def list_rules(
    paths: Paths = None,
    rules: options.RulesOption = None,
    config: options.ConfigOption = None,
    format: options.FormatOption = Format.TEXT,
) -> None:
    """List the built-in rules, with those in each PATH."""
    session.list_rules(_all(paths, rules, config), as_json=format == Format.JSONL)


@rules.command()
def show(
    rule: Annotated[str, typer.Argument(metavar="ID", show_default=False)],
    paths: Paths = None,
    rules: options.RulesOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Print a rule as it is in force, after the overrides in each PATH."""
    session.show(rule, _all(paths, rules, config))


@rules.command()
def check(
    paths: Paths = None, rules: options.RulesOption = None, config: options.ConfigOption = None
) -> None:
    """Load rule files as a run would, and look for names that no driver has."""
    session.check(_all(paths, rules, config))


@rules.command("test")
def run_examples(
    paths: Paths = None, rules: options.RulesOption = None, config: options.ConfigOption = None
) -> None:
    """Run the examples in each PATH, or else those of the built-in rules."""
    session.test(_all(paths, rules, config))


@rules.command()
def fields(
    kind: Annotated[str | None, typer.Argument(metavar="KIND", show_default=False)] = None,
) -> None:
    """List the kinds of event, or the fields of one."""
    session.fields(kind)


@rules.command()
def schema() -> None:
    """Print the JSON Schema of rule files, for an editor."""
    session.schema()


def _all(paths: list[Path] | None, rules: list[Path] | None, config: Path | None) -> list[Path]:
    """Those that `watch` would load, and then each PATH."""
    if not rules and (config or "GPUWARDEN_RULES" in os.environ):
        from gpuwarden.session.config import load  # which imports the whole sensor

        rules = load(config, {}, os.environ).options.rules
    return [*(rules or []), *(paths or [])]
