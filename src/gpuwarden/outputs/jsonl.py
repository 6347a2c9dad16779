"""One JSON object per line."""

import json
import re

import msgspec

from gpuwarden.model.events import Event
from gpuwarden.model.findings import Finding, Summary
from gpuwarden.model.records import SourceInfo
from gpuwarden.outputs.sink import Sink

SCHEMA_VERSION = 1
# JSON lets these through, but terminals obey U+009B, and many readers end a line at U+2028.
_NOT_PLAIN = re.compile(rb"[\x7f-\xff]+")


def finding_line(finding: Finding, node: str | None) -> bytes:
    """The object that JsonLines writes, without the line's end."""
    return b"%b,%b" % (_opening("finding", node), msgspec.json.encode(finding)[1:])


def _opening(line_type: str, node: str | None) -> bytes:
    opening = {"schema_version": SCHEMA_VERSION, "node": node, "type": line_type}
    return msgspec.json.encode(opening)[:-1]


class JsonLines:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._encode = msgspec.json.Encoder().encode
        self._set_node(None)

    def begin(self, source: SourceInfo) -> None:
        self._set_node(source.node)

    def event(self, event: Event) -> None:
        self._write("event", event)

    def finding(self, finding: Finding) -> None:
        self._write("finding", finding)

    def summary(self, summary: Summary) -> None:
        self._write("summary", summary)

    def _set_node(self, node: str | None) -> None:
        self._openings = {name: _opening(name, node) for name in ("event", "finding", "summary")}

    def _write(self, line_type: str, body: msgspec.Struct) -> None:
        line = b"%b,%b\n" % (self._openings[line_type], self._encode(body)[1:])
        if not line.isascii() or 0x7F in line:
            line = _NOT_PLAIN.sub(_escaped, line)
        self._sink.write(line)


def _escaped(text: re.Match[bytes]) -> bytes:
    return json.dumps(text[0].decode())[1:-1].encode()
