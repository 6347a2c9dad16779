from typing import Annotated

import typer

from gpuwarden.cli import options
from gpuwarden.session import live
from gpuwarden.session.analysis import Format, Options


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", show_default=False)],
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
    """Run a command, and watch it and its descendants. Needs root.

    The report goes to standard error, and the exit status is the command's.
    """
    chosen = Options(format, output, events, rules or [], driver_version, fail_on, record)
    sensing = live.SensorOptions(device or [], runtime_path or [], attach)
    raise typer.Exit(live.run(command, chosen, sensing))
