"""The formats that hold findings only."""

import json
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from gpuwarden.model.events import Event
from gpuwarden.model.findings import Finding, Summary
from gpuwarden.model.records import SourceInfo
from gpuwarden.outputs.falco import falco_alert
from gpuwarden.outputs.finding_lines import FindingLine
from gpuwarden.outputs.ocsf import detection_finding
from gpuwarden.outputs.sink import Sink

AlertFormat = Literal["jsonl", "falco", "ocsf"]

_SHAPES: dict[str, Callable[[FindingLine], dict[str, Any]]] = {
    "jsonl": dict,
    "falco": falco_alert,
    "ocsf": detection_finding,
}


def render(finding: FindingLine, format_name: str) -> bytes:
    """One line of printable ASCII, without its end."""
    return json.dumps(_SHAPES[format_name](finding), separators=(",", ":")).encode()


class Alerts:
    """`--format falco` and `--format ocsf`."""

    def __init__(self, sink: Sink, format_name: str) -> None:
        self._sink = sink
        self._format = format_name
        self._node: str | None = None

    def begin(self, source: SourceInfo) -> None:
        self._node = source.node

    def event(self, event: Event) -> None:
        """These formats have no place for one."""

    def finding(self, finding: Finding) -> None:
        line = {"node": self._node, **msgspec.json.decode(msgspec.json.encode(finding))}
        self._sink.write(render(line, self._format) + b"\n")

    def summary(self, summary: Summary) -> None:
        """These formats have no place for one."""
