from typing import Annotated

import typer

from gpuwarden.cli import options
from gpuwarden.session import audit as session
from gpuwarden.session.analysis import Format


def audit(
    files: Annotated[list[str] | None, typer.Argument(metavar="FILE", show_default=False)] = None,
    runtime: Annotated[
        list[str] | None,
        typer.Option(
            "--runtime",
            metavar="NAME=VERSION",
            help="Judge for this runtime, such as runc=1.1.5 or crun=1.28, and not for the "
            "installed ones. May be repeated.",
        ),
    ] = None,
    format: options.FormatOption = Format.TEXT,
    output: options.OutputOption = None,
    fail_on: options.FailOnOption = None,
) -> None:
    """Say whether this host is exposed, and what the fix is.

    With FILEs, audits only those: CDI specs, the toolkit's config.toml, OCI configs and hooks.d
    files. The kind of each is detected. A folder stands for the JSON, YAML and TOML files in it.
    """
    raise typer.Exit(session.audit(files or [], runtime or [], format, output, fail_on))
