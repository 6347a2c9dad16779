from pathlib import Path
from typing import Annotated

import typer

from gpuwarden.cli import options
from gpuwarden.session import inspect as session
from gpuwarden.session.inspect import InspectFormat


def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", readable=False, show_default=False)],
    format: Annotated[
        InspectFormat, typer.Option("--format", help="Text for people, or one JSON document.")
    ] = InspectFormat.TEXT,
    output: options.OutputOption = None,
    brief: Annotated[
        bool, typer.Option("--brief", help="Leave the table of kernels out of the text.")
    ] = False,
) -> None:
    """List the GPU code in a file, and what is suspicious in it.

    FILE is a library, executable, static archive, wheel, fatbin, cubin or PTX file. Nothing in it
    is run. Needs neither root nor a GPU.
    """
    session.inspect(file, format, output, brief)
