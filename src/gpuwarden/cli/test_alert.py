# ruff: noqa: PT028 (the command is no pytest test)
from typing import Annotated

import typer

from gpuwarden.cli.options import ConfigOption
from gpuwarden.model.findings import Severity
from gpuwarden.outputs.escape import printable
from gpuwarden.session import test_alert as session


def test_alert(
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME", show_default=False)] = None,
    config: ConfigOption = None,
    severity: Annotated[
        Severity | None,
        typer.Option(case_sensitive=False, help="The default is each one's min_severity."),
    ] = None,
) -> None:
    """Send a test alert to each destination of the config.

    With NAMEs, only to those. Needs no running daemon.
    """
    session.send(config, names or [], severity, lambda line: typer.echo(printable(line)))
