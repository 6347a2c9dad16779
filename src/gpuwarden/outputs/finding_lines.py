"""A finding as the object on its JSON line, which is how it is stored and handed on."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from gpuwarden.outputs.escape import printable

FindingLine = Mapping[str, Any]

_EPOCH = datetime.fromtimestamp(0, UTC)


def moment_of(finding: FindingLine) -> datetime:
    """The present, for a finding from a log without times: other formats demand one."""
    time = finding.get("time")
    return datetime.fromisoformat(time).astimezone(UTC) if time else datetime.now(UTC)


def epoch_microseconds(finding: FindingLine) -> int:
    return (moment_of(finding) - _EPOCH) // timedelta(microseconds=1)


def first_gpu(finding: FindingLine) -> Mapping[str, Any]:
    return next((event["gpu"] for event in finding.get("evidence", ()) if event.get("gpu")), {})


def present(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Without the empty fields, and with text that a chat or a terminal can show as it is."""
    return {
        key: printable(value) if isinstance(value, str) else value
        for key, value in fields.items()
        if value not in (None, "", [], {})
    }
