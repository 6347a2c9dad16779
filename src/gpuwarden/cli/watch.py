from pathlib import Path
from typing import Annotated

import typer

from gpuwarden.cli.options import with_settings
from gpuwarden.session import live
from gpuwarden.session.analysis import Options


@with_settings
def watch(
    options: Options,
    sensing: live.SensorOptions,
    cgroup: Annotated[
        Path | None,
        typer.Option(metavar="PATH", readable=False, help="Watch only this cgroup v2 subtree."),
    ] = None,
) -> None:
    """Watch the node, or one cgroup, until stopped. Needs root."""
    raise typer.Exit(live.watch(cgroup, options, sensing))
