import os

import msgspec
import typer

from gpuwarden.cli import options
from gpuwarden.host.procfs import node_name
from gpuwarden.model.errors import UserError
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.jsonl import SCHEMA_VERSION
from gpuwarden.session.analysis import Format
from gpuwarden.session.doctor import examine

COLOURS = {"ok": "green", "limited": "yellow", "failed": "red"}


def doctor(format: options.FormatOption = Format.TEXT) -> None:
    """Say what gpuwarden can see here, and how to get the rest."""
    checks = examine()
    for check in checks:
        if format == Format.JSONL:
            opening = {"schema_version": SCHEMA_VERSION, "node": node_name(), "type": "check"}
            typer.echo(msgspec.json.encode(opening | msgspec.structs.asdict(check)))
        else:
            status = typer.style(f"{check.status:<8}", COLOURS[check.status], bold=True)
            typer.echo(
                f"{status} {check.name:<11} {printable(check.detail)}",
                color=False if os.environ.get("NO_COLOR") else None,
            )
    failed = [check.name for check in checks if check.status == "failed"]
    if failed:
        raise UserError(f"Only replay works here until this is fixed: {', '.join(failed)}.")
