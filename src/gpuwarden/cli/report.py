import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuwarden.cli import options
from gpuwarden.cli.findings import TIME_HELP
from gpuwarden.model.text import as_text
from gpuwarden.outputs.report.selection import Selection
from gpuwarden.session.analysis import Options
from gpuwarden.session.findings import moment

DEFAULT_OUTPUT = Path("gpuwarden-report.html")


@options.with_flags(Options, only=("output", "rules", "profile", "driver_version"))
def report(
    flags: dict[str, Any],
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", readable=False, show_default=False)
    ] = None,
    config: options.ConfigOption = None,
    container: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The start of an id, an image, a pod or NAMESPACE/POD."),
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"From {TIME_HELP}")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help=f"Before {TIME_HELP}")] = None,
) -> None:
    """Write one offline HTML page about a capture, a log or a store.

    Without FILE, reads the daemon's store. The page goes to --output or standard output; if that is
    a terminal, to gpuwarden-report.html.
    """
    from gpuwarden.session import report as session

    now = datetime.now(UTC)
    period = moment(since, "--since", now), moment(until, "--until", now)
    only = Selection(container and as_text(container), *period)
    if sys.stdout and sys.stdout.isatty():
        flags.setdefault("output", DEFAULT_OUTPUT)
    session.report(file or session.daemons_store(config), Options(**flags), only)
