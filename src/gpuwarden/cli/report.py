import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpuwarden.cli import options
from gpuwarden.model.errors import UserError
from gpuwarden.session.analysis import Options
from gpuwarden.store import DEFAULT_PATH

DEFAULT_OUTPUT = Path("gpuwarden-report.html")


def report(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", readable=False, show_default=False)
    ] = None,
    output: options.OutputOption = None,
    container: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Only this container: the start of its id, its pod or its image."
        ),
    ] = None,
    rules: options.RulesOption = None,
    driver_version: options.DriverVersionOption = None,
) -> None:
    """Write one offline HTML page about a capture, a log or a store.

    Without FILE, reads the daemon's store. The page goes to --output or standard output, and in
    place of a terminal to gpuwarden-report.html.
    """
    from gpuwarden.session import report as session

    if file is None and not os.path.exists(DEFAULT_PATH.parent):
        raise UserError(f"Name a capture, a log or a store; there is no store at {DEFAULT_PATH}.")
    if output is None and sys.stdout and sys.stdout.isatty():
        output = DEFAULT_OUTPUT
    chosen = Options(output=output, rules=rules or [], driver_version=driver_version)
    session.report(file or DEFAULT_PATH, chosen, container)
