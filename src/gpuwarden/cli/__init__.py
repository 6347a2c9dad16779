"""The command line.

A module here is a command if it has a function, or a Typer app of subcommands, of its own name.
Only the module of the command that runs is imported, so start-up does not grow with their number.
"""

import importlib
import os
import pkgutil
import signal
import sys
from typing import Annotated

import typer

from gpuwarden import __version__
from gpuwarden.model.errors import UserError
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.sink import ReaderGoneError

EXIT_BAD_INPUT = 2
FIRST_IN_HELP = ("run", "watch", "replay", "top", "report", "findings", "inspect", "audit")
# What follows the first word that is no option belongs to the user's own command.
TAKE_A_COMMAND = ("run",)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"gpuwarden {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Runtime security for NVIDIA GPU containers: OCI hooks, driver ioctls and GPU code.

    Start with 'gpuwarden doctor'.
    """


def application(first_word: str | None = None) -> typer.Typer:
    """With the one command that `first_word` names, or else with all of them."""
    app = typer.Typer(
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    names = _module_names()
    if first_word == "--version" or (first_word in names and _register(app, first_word)):
        return app
    for name in names:
        _register(app, name)
    return app


def _module_names() -> list[str]:
    found = [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]
    return [name for name in dict.fromkeys((*FIRST_IN_HELP, *found)) if name in found]


def _register(app: typer.Typer, name: str) -> bool:
    identifier = name.replace("-", "_")
    command = getattr(importlib.import_module(f"{__name__}.{identifier}"), identifier, None)
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=name)
    elif callable(command):
        settings = {"allow_interspersed_args": False} if name in TAKE_A_COMMAND else None
        app.command(name, context_settings=settings)(command)
    return callable(command)


def _first_word() -> str | None:
    words = sys.argv
    if "_GPUWARDEN_COMPLETE" in os.environ:  # the shell asks, and passes the line so far
        line = os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS", "")
        words = line.split()[:-1]
    return words[1] if len(words) > 1 else None


def main() -> None:
    try:
        application(_first_word())(prog_name="gpuwarden")
    except UserError as error:
        typer.echo(f"gpuwarden: {printable(str(error))}", err=True)
        sys.exit(EXIT_BAD_INPUT)
    except ReaderGoneError:
        sys.exit(128 + signal.SIGPIPE)
    except SystemExit as ending:
        # Typer ends quietly by itself when its own writes meet a closed pipe, but with status 1.
        if isinstance(ending.__context__, BrokenPipeError):
            sys.exit(128 + signal.SIGPIPE)
        raise
