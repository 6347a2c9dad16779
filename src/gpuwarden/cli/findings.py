from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from gpuwarden.cli import options
from gpuwarden.model.findings import Severity
from gpuwarden.session import findings as session
from gpuwarden.session.analysis import ReportFormat
from gpuwarden.store import DEFAULT_PATH
from gpuwarden.store.reader import Query

TIME_HELP = "an age such as 30m, 2h or 7d, or a time such as 2026-03-01T14:00."


def findings(
    store: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            readable=False,
            help=f"The default is the config's store, or {DEFAULT_PATH}.",
        ),
    ] = None,
    config: options.ConfigOption = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"From {TIME_HELP}")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help=f"Before {TIME_HELP}")] = None,
    container: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The start of an id, an image, a pod or NAMESPACE/POD."),
    ] = None,
    rule: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A rule, or a glob. May be repeated.")
    ] = None,
    severity: Annotated[
        Severity | None, typer.Option(case_sensitive=False, help="This severity or higher.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=10**12, help="Only the newest N.")
    ] = None,
    format: options.ReportFormatOption = ReportFormat.TEXT,
    fail_on: options.FailOnOption = None,
) -> None:
    """List the findings that the daemon has stored, oldest first."""
    now = datetime.now(UTC)
    start, end = session.moment(since, "--since", now), session.moment(until, "--until", now)
    query = Query(start, end, container, rule or (), severity, limit=limit)
    raise typer.Exit(session.list_findings(store, config, query, format, fail_on))
