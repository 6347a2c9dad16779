"""What policy concludes, and the account that closes every run."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from gpuwarden.model.events import Event
from gpuwarden.model.identity import Container, Process
from gpuwarden.model.records import EnforcementMode, Payloads


class Severity(StrEnum):
    INFO = "info"
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


class Finding(Struct, kw_only=True):
    id: str
    rule: str
    severity: Severity
    action: Literal["alert", "denied", "killed"] = "alert"
    title: str
    message: str
    advice: str | None
    references: list[str]
    time: datetime | None
    process: Process
    container: Container | None
    evidence: list[Event]
    count: int = 1  # above 1 where it stands for repeats
    repeat_of: str | None = None  # the id of the finding whose repeats this one counts
    would: Literal["deny", "kill"] | None = None  # what --enforce would have done


class Coverage(Struct, kw_only=True):
    source: str
    scope: str | None
    payloads: Payloads
    driver_version: str | None
    driver_table: str | None
    stand_ins: dict[str, str]
    attach: dict[str, str] = {}
    enforcement: EnforcementMode = "off"
    notes: list[str]


class Summary(Struct, kw_only=True):
    events: dict[str, int]
    findings: int
    severities: dict[Severity, int]
    dropped: int
    losses: dict[str, int]
    coverage: Coverage
