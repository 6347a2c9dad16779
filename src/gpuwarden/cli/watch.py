from pathlib import Path
from typing import Annotated

import typer

from gpuwarden.cli import options
from gpuwarden.session import live
from gpuwarden.session.analysis import Format, Options


def watch(
    cgroup: Annotated[
        Path | None,
        typer.Option(metavar="PATH", readable=False, help="Watch only this cgroup v2 subtree."),
    ] = None,
    format: options.FormatOption = Format.TEXT,
    output: options.OutputOption = None,
    events: options.EventsOption = False,
    rules: options.RulesOption = None,
    driver_version: options.DriverVersionOption = None,
    fail_on: options.FailOnOption = None,
    record: options.RecordOption = None,
    device: options.DeviceOption = None,
    runtime_path: options.RuntimePathOption = None,
    attach: options.AttachOption = live.Attach.DEEPEST,
) -> None:
    """Watch the node, or one cgroup, until stopped. Needs root."""
    chosen = Options(format, output, events, rules or [], driver_version, fail_on, record)
    sensing = live.SensorOptions(device or [], runtime_path or [], attach)
    raise typer.Exit(live.watch(cgroup, chosen, sensing))
