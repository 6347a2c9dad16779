"""What an audit gathers: findings, what it could not tell, and the files it could not read."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from gpuwarden.model.findings import Finding, Severity
from gpuwarden.model.identity import Process
from gpuwarden.model.text import as_text

LISTED = 8


class Place(NamedTuple):
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return as_text(self.file) + (f":{self.line}" if self.line else "")


class Check(NamedTuple):
    rule: str
    severity: Severity
    title: str
    references: Sequence[str] = ()


class AuditFinding(Finding, kw_only=True):
    file: str | None
    line: int | None
    lines: list[int]


@dataclass
class Report:
    scope: Literal["host", "files"]
    node: str = field(default_factory=lambda: as_text(os.uname().nodename))
    findings: list[AuditFinding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # all that were tried
    problems: list[str] = field(default_factory=list)  # one for each that failed
    versions: list[str] = field(default_factory=list)
    driver_version: str | None = None

    def add(
        self, check: Check, place: Place | None, text: str, advice: str, lines: Sequence[int] = ()
    ) -> None:
        message = as_text(f"{place}: {text}" if place else text)
        line = place.line if place else None
        # The same in every audit of a host, so that two reports can be compared.
        identity = f"{self.node} {check.rule} {message}"
        finding = AuditFinding(
            id=hashlib.sha256(identity.encode()).hexdigest()[:24],
            rule=check.rule,
            severity=check.severity,
            title=check.title,
            message=message,
            advice=as_text(advice),
            references=list(check.references),
            time=datetime.now(UTC),
            process=Process(),
            container=None,
            evidence=[],
            file=as_text(place.file) if place else None,
            line=line,
            lines=list(lines) or ([line] if line else []),
        )
        self.findings.append(finding)

    def note(self, text: str) -> None:
        self.notes.append(as_text(text))


def listed(items: Sequence[object]) -> str:
    more = f" and {len(items) - LISTED:,} more" if len(items) > LISTED else ""
    return ", ".join(map(str, items[:LISTED])) + more
