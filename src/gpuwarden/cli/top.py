from pathlib import Path
from typing import Annotated, Any

import typer

from gpuwarden.cli import options
from gpuwarden.session.analysis import Options
from gpuwarden.session.live import SensorOptions


@options.with_flags(SensorOptions, only=("device", "runtime_path", "attach"))
def top(
    flags: dict[str, Any],
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", readable=False, show_default=False)
    ] = None,
    cgroup: Annotated[
        Path | None,
        typer.Option(metavar="PATH", readable=False, help="Watch only this cgroup v2 subtree."),
    ] = None,
    rules: options.RulesOption = None,
    driver_version: options.DriverVersionOption = None,
) -> None:
    """Show who uses which GPU, with what code, and their findings.

    Without FILE it watches the node, which needs root. FILE is a capture, a log, or a store whose
    new findings it follows.
    """
    from gpuwarden.session import top as session

    chosen = Options(rules=rules or [], driver_version=driver_version)
    session.top(file, cgroup, chosen, SensorOptions(**flags))
