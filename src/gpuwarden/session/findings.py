"""Lists stored findings."""

import os
import re
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

from gpuwarden.model.errors import UserError
from gpuwarden.model.findings import Severity
from gpuwarden.model.text import as_text, counted
from gpuwarden.outputs.alerts import render
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.sink import Sink
from gpuwarden.outputs.text import LABEL_WIDTH, Text
from gpuwarden.session.analysis import EXIT_FINDINGS, ReportFormat, reaches
from gpuwarden.session.config import load
from gpuwarden.store import DEFAULT_PATH
from gpuwarden.store.reader import Query, StoreReader, as_finding

UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def moment(text: str | None, flag: str, now: datetime) -> datetime | None:
    """A time without an offset is local, as the text report's times are."""
    if text is None:
        return None
    try:
        if age := re.fullmatch(r"([0-9]+) ?([smhdw])", text.strip()):
            return now - timedelta(**{UNITS[age[2]]: int(age[1])})
        return datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError) as error:
        raise UserError(
            f"{flag} takes an age such as 2h, or a time such as 2026-03-01T14:00, "
            f"not '{as_text(text)}'."
        ) from error


def list_findings(
    store: Path | None,
    config: Path | None,
    query: Query,
    format: ReportFormat,
    fail_on: Severity | None,
) -> int:
    if query.since and query.until and query.since >= query.until:
        raise UserError("--since must be earlier than --until.")
    own = load(config, {"store": store} if store else {}, os.environ).watching
    if not own.store and not os.path.lexists(DEFAULT_PATH.parent):
        raise UserError(f"There is no store at {DEFAULT_PATH}; give --store or --config.")
    sink = Sink.standard(use_stderr=False)
    # A filter may leave out the finding that a repeat refers to.
    text = Text(sink, shows_events=False, shortens_repeats=False)
    severities = Counter[Severity]()
    with StoreReader(own.store or DEFAULT_PATH) as reader:
        try:
            for stored in reader.findings(query):
                fields = stored.fields
                finding = as_finding(fields)
                severities[finding.severity] += 1
                if format == ReportFormat.TEXT:
                    text.finding(finding)
                    if stored.capture:
                        sink.write(_capture_row(stored.capture, own.capture_dir))
                elif format == ReportFormat.JSONL:
                    sink.write(render(fields | {"capture": stored.capture}, "jsonl") + b"\n")
                else:
                    sink.write(render(fields, format) + b"\n")
            if format == ReportFormat.TEXT:
                sink.write(f"{_total(severities)}.\n".encode())
        finally:
            sink.flush()
    return EXIT_FINDINGS if reaches(severities, fail_on) else 0


def _capture_row(name: str, folder: Path | None) -> bytes:
    place = name
    if folder:
        place = as_text(folder / name) + ("" if os.path.exists(folder / name) else " (removed)")
    return f"  {'capture':<{LABEL_WIDTH}}{printable(place)}\n\n".encode()


def _total(severities: Counter[Severity]) -> str:
    levels = [f"{severities[level]:,} {level}" for level in reversed(Severity) if severities[level]]
    if not levels:
        return "No stored finding matches"
    return f"{counted(severities.total(), 'finding')} ({', '.join(levels)})"
