"""The options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gpuwarden.model.findings import Severity
from gpuwarden.session.analysis import Format
from gpuwarden.session.live import Attach

# Typer's own check of a path would put a usage screen ahead of the one-sentence error.
FormatOption = Annotated[Format, Option("--format", help="Text for people, or JSON lines.")]
OutputOption = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", readable=False, help="Write the report here."),
]
EventsOption = Annotated[bool, Option("--events", help="Report every event, not only findings.")]
RulesOption = Annotated[
    list[Path] | None,
    Option(
        "--rules",
        metavar="PATH",
        readable=False,
        help="Add the rules in a YAML file or a folder. May be repeated.",
    ),
]
DriverVersionOption = Annotated[
    str | None,
    Option("--driver-version", metavar="V", help="Decode for this driver, such as 580.126.20."),
]
FailOnOption = Annotated[
    Severity | None,
    Option(
        "--fail-on",
        case_sensitive=False,
        help="Exit with status 3 after a finding of this severity or higher.",
    ),
]
RecordOption = Annotated[
    Path | None,
    Option("--record", metavar="FILE", readable=False, help="Also save a capture for replay."),
]
RuntimePathOption = Annotated[
    list[str] | None,
    Option(
        "--runtime-path",
        metavar="FILE",
        help="A runc or crun that is in no usual place. May be repeated.",
    ),
]
AttachOption = Annotated[
    Attach,
    Option("--attach", help="Use security hooks and driver probes where allowed, or never."),
]
DeviceOption = Annotated[
    list[str] | None,
    Option(
        "--device",
        metavar="NAME=PATH",
        help="Treat a character device as nvidiactl, nvidia0 or nvidia-uvm, to try gpuwarden "
        "without a GPU. May be repeated.",
    ),
]
