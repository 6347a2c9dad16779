from pathlib import Path
from typing import Annotated, Any

import typer

from gpuwarden.cli import options
from gpuwarden.session.analysis import Options
from gpuwarden.session.live import SensorOptions
from gpuwarden.session.settings import build

JUDGING = ("rules", "profile", "driver_version")
SENSING = ("device", "runtime_path", "attach", "launches", "uvm", "nvml")


@options.with_flags(Options, SensorOptions, only=(*JUDGING, *SENSING))
def top(
    flags: dict[str, Any],
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", readable=False, show_default=False)
    ] = None,
    cgroup: Annotated[
        Path | None,
        typer.Option(metavar="PATH", readable=False, help="Watch only this cgroup v2 subtree."),
    ] = None,
) -> None:
    """Show who uses which GPU, with what code, and their findings.

    Without FILE it watches the node, which needs root. FILE is a capture, a log, or a store whose
    new findings it follows.
    """
    from gpuwarden.session import top as session

    session.top(file, cgroup, build(Options, flags), build(SensorOptions, flags))
