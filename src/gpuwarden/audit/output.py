"""Writes an audit in the formats of the other commands."""

from collections import Counter

from msgspec.structs import replace

from gpuwarden.audit.advisories import catalogue
from gpuwarden.audit.report import Report
from gpuwarden.model.findings import Coverage, Summary
from gpuwarden.model.text import as_text, counted
from gpuwarden.outputs.jsonl import JsonLines
from gpuwarden.outputs.sink import Sink
from gpuwarden.outputs.text import BOLD, Text, verdict


class AuditCoverage(Coverage, kw_only=True):
    files: list[str]
    errors: list[str]
    versions: list[str]
    advisories_as_of: str


def write_jsonl(report: Report, sink: Sink) -> None:
    _AuditLines(sink).report(report)


def write_text(report: Report, sink: Sink) -> None:
    _AuditText(sink, shows_events=False).report(report)


def _summary(report: Report) -> Summary:
    return Summary(
        events={},
        findings=len(report.findings),
        severities=dict(Counter(finding.severity for finding in report.findings)),
        dropped=report.losses.total(),
        losses=dict(report.losses),
        coverage=AuditCoverage(
            source="audit",
            scope=report.scope,
            payloads="none",
            driver_version=report.driver_version,
            driver_table=None,
            stand_ins={},
            notes=[*(f"Not audited: {problem}" for problem in report.problems), *report.notes],
            files=list(map(as_text, report.files)),
            errors=report.problems,
            versions=report.versions,
            advisories_as_of=catalogue().as_of.isoformat(),
        ),
    )


class _AuditLines(JsonLines):
    def report(self, report: Report) -> None:
        self._set_node(report.node)
        for finding in report.findings:
            self.finding(finding)
        self.summary(_summary(report))


class _AuditText(Text):
    """An audit has no events, so its account is of files and versions."""

    def report(self, report: Report) -> None:
        for finding in report.findings:
            # Without a time, two audits of an unchanged host are the same text.
            self.finding(replace(finding, time=None))
        summary = _summary(report)
        read = counted(len(report.files), "file")
        failed = f", and {len(report.problems):,} could not be" if report.problems else ""
        self._line(self._styled(f"{verdict(summary)}; {read} audited{failed}.", BOLD))
        self._counts("left out", summary.losses)
        for file in report.files if report.scope == "host" else ():
            self._row("file", as_text(file))
        for version in report.versions:
            self._row("version", version)
        for note in summary.coverage.notes:
            self._row("note", note)
