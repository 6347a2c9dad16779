from typing import Annotated

import typer

from gpuwarden.cli.options import with_settings
from gpuwarden.session import live
from gpuwarden.session.analysis import Options


@with_settings
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", show_default=False)],
    options: Options,
    sensing: live.SensorOptions,
) -> None:
    """Run a command, and watch it and its descendants. Needs root.

    The report goes to standard error, and the exit status is the command's.
    """
    raise typer.Exit(live.run(command, options, sensing))
