from pathlib import Path
from typing import Annotated

import typer

from gpuwarden.cli import options
from gpuwarden.session import replay as session
from gpuwarden.session.analysis import Format, Options


def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", readable=False, show_default=False)],
    format: options.FormatOption = Format.TEXT,
    output: options.OutputOption = None,
    events: options.EventsOption = False,
    rules: options.RulesOption = None,
    driver_version: options.DriverVersionOption = None,
    fail_on: options.FailOnOption = None,
) -> None:
    """Analyse a capture, a strace log or an ioctl log.

    The file may be gzipped, and its format is detected. Needs neither root nor a GPU.
    """
    chosen = Options(format, output, events, rules or [], driver_version, fail_on)
    raise typer.Exit(session.replay(file, chosen))
