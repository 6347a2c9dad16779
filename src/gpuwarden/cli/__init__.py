"""The command line: one module per command."""

import signal
import sys
from typing import Annotated

import typer

from gpuwarden import __version__
from gpuwarden.cli.audit import audit
from gpuwarden.cli.doctor import doctor
from gpuwarden.cli.inspect import inspect
from gpuwarden.cli.replay import replay
from gpuwarden.cli.run import run
from gpuwarden.cli.watch import watch
from gpuwarden.model.errors import UserError
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.sink import ReaderGoneError
from gpuwarden.session.analysis import EXIT_BAD_INPUT

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(context_settings={"allow_interspersed_args": False})(run)
app.command()(watch)
app.command()(replay)
app.command()(inspect)
app.command()(audit)
app.command()(doctor)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"gpuwarden {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Runtime security for NVIDIA GPU containers: OCI hooks, driver ioctls and GPU code.

    Start with 'gpuwarden doctor'.
    """


def main() -> None:
    try:
        app(prog_name="gpuwarden")
    except UserError as error:
        typer.echo(f"gpuwarden: {printable(str(error))}", err=True)
        sys.exit(EXIT_BAD_INPUT)
    except ReaderGoneError:
        sys.exit(128 + signal.SIGPIPE)
