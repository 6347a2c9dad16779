"""What an audit gathers: findings, what it could not tell, and the files it could not read."""

import contextlib
import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from gpuwarden.model.errors import UserError
from gpuwarden.model.findings import Finding, Severity
from gpuwarden.model.identity import Process
from gpuwarden.model.text import as_text

LISTED = 8
FINDING_LIMIT = 1_000  # for each rule, so that a flood of one cannot hide another
NOTE_LIMIT = 1_000
TEXT_LIMIT = 8_192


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
    files: list[str] = field(default_factory=list)  # those that were audited
    failures: dict[str, str] = field(default_factory=dict)  # the others, and why
    versions: list[str] = field(default_factory=list)
    driver_version: str | None = None
    losses: Counter[str] = field(default_factory=Counter)
    _per_rule: Counter[str] = field(default_factory=Counter)

    @property
    def problems(self) -> list[str]:
        return list(self.failures.values())

    @contextlib.contextmanager
    def trying(self, path: str) -> Iterator[None]:
        """One bad file does not cost the findings of the others."""
        try:
            yield
        except UserError as error:
            self.failures[path] = _shortened(str(error))

    def add(
        self, check: Check, place: Place | None, text: str, advice: str, lines: Sequence[int] = ()
    ) -> None:
        self._per_rule[check.rule] += 1
        if self._per_rule[check.rule] > FINDING_LIMIT:
            self.losses["findings"] += 1
            return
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
        if len(self.notes) < NOTE_LIMIT:
            self.notes.append(_shortened(as_text(text)))
        else:
            self.losses["notes"] += 1


def listed(items: Sequence[object]) -> str:
    more = f" and {len(items) - LISTED:,} more" if len(items) > LISTED else ""
    return ", ".join(map(str, items[:LISTED])) + more


def _shortened(text: str) -> str:
    """A message may quote a file's key, which can be as long as the file."""
    half = TEXT_LIMIT // 2
    return text if len(text) <= TEXT_LIMIT else f"{text[:half]}...{text[-half:]}"
