"""The report for people. Only the project's own prose is wrapped, so a path is never broken."""

import os
import textwrap

from gpuwarden.model.events import Event
from gpuwarden.model.findings import Finding, Severity, Summary
from gpuwarden.model.records import SourceInfo
from gpuwarden.model.text import counted
from gpuwarden.outputs import describe
from gpuwarden.outputs.describe_finding import action_tag, finding_rows, repetition
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.progress import ProgressBar
from gpuwarden.outputs.sink import Sink
from gpuwarden.outputs.words import clock

WIDTH = 100
LABEL_WIDTH = 11
COUNTS_PER_LINE = 4
BOLD, DIM = "1", "2"
SEVERITY_STYLES = {
    Severity.INFO: "1;34",
    Severity.LOW: "1;36",
    Severity.MEDIUM: "1;33",
    Severity.HIGH: "1;31",
    Severity.CRITICAL: "1;97;41",
}


class Text:
    def __init__(self, sink: Sink, shows_events: bool, shortens_repeats: bool = True) -> None:
        self._sink = sink
        self._shows_events = shows_events
        self._shortens_repeats = shortens_repeats
        self._on_terminal = sink.is_terminal
        self._coloured = (
            self._on_terminal
            and not os.environ.get("NO_COLOR")
            and os.environ.get("TERM") != "dumb"
        )
        self._after_blank_line = True

    def begin(self, source: SourceInfo) -> None:
        for name, path in source.stand_ins.items():
            self._line(self._styled(f"{path} is a stand-in for {name}, not a real GPU.", DIM))

    def event(self, event: Event) -> None:
        repeats = describe.repeats(event)
        columns = (
            self._styled(clock(event.time), DIM) if event.time else "",
            self._styled(f"{event.kind:<19}", BOLD),
            self._styled(describe.describe_actor(event), DIM),
            printable(describe.describe_event(event)),
            self._styled(f"({repeats})", DIM) if repeats else "",
        )
        self._line("  ".join(filter(None, columns)))

    def finding(self, finding: Finding) -> None:
        if self._on_terminal:
            ProgressBar.make_way()
        self._gap()
        severity = self._styled(finding.severity.upper(), SEVERITY_STYLES[finding.severity])
        tag = action_tag(finding)
        title = self._styled(finding.title + (f" [{tag}]" if tag else ""), BOLD)
        self._line(f"{severity}  {title}")
        self._line(f"  {printable(finding.message)}")
        if finding.repeat_of and self._shortens_repeats:
            self._line(f"  Repeated {repetition(finding.count, finding.time)}.")
            self._gap()
            return
        self._gap()
        for label, text in finding_rows(finding):
            self._row(label, text)
        self._prose("next", finding.advice or "")
        self._gap()

    def summary(self, summary: Summary) -> None:
        self._gap()
        total = sum(summary.events.values())
        lost = f"{counted(summary.dropped, 'record')} lost" if summary.dropped else "nothing lost"
        self._line(self._styled(f"{verdict(summary)} in {counted(total, 'event')}; {lost}.", BOLD))
        self._counts("events", summary.events)
        self._counts("lost", summary.losses)
        if summary.coverage.driver_version:
            self._row("driver", summary.coverage.driver_version)
        if summary.coverage.enforcement != "off":
            self._row("enforcing", f"by {summary.coverage.enforcement}")
        for note in summary.coverage.notes:
            self._row("note", note)
        if total and not self._shows_events:
            self._row("next", "Add --events to list the events.")

    def _row(self, label: str, text: str) -> None:
        if text:
            self._line(f"  {self._styled(label.ljust(LABEL_WIDTH), DIM)}{printable(text)}")

    def _prose(self, label: str, text: str) -> None:
        width = WIDTH - LABEL_WIDTH - 2
        lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
        for index, line in enumerate(lines):
            self._row("" if index else label, line)

    def _counts(self, label: str, counts: dict[str, int]) -> None:
        entries = [f"{count:,} {name}" for name, count in counts.items()]
        for start in range(0, len(entries), COUNTS_PER_LINE):
            self._row("" if start else label, ", ".join(entries[start : start + COUNTS_PER_LINE]))

    def _styled(self, text: str, style: str) -> str:
        text = printable(text)
        return f"\x1b[{style}m{text}\x1b[0m" if self._coloured and text else text

    def _gap(self) -> None:
        if not self._after_blank_line:
            self._line("")

    def _line(self, text: str) -> None:
        self._after_blank_line = not text
        self._sink.write(f"{text}\n".encode())


def verdict(summary: Summary) -> str:
    levels = ", ".join(f"{count:,} {level}" for level, count in summary.severities.items())
    return f"{counted(summary.findings, 'finding')} ({levels})" if levels else "No findings"
