"""What the screen says at one moment. It shares nothing that changes, so it can cross threads."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuwarden.model.findings import Severity
from gpuwarden.model.identity import Container, Process
from gpuwarden.model.text import counted
from gpuwarden.outputs import describe, describe_device
from gpuwarden.outputs.describe_finding import action_tag, finding_rows
from gpuwarden.outputs.top.usage import Group, Usage, User, standing, urgency
from gpuwarden.outputs.words import byte_size, clock, some

LINGER_SECONDS = 30


class Row(NamedTuple):
    key: int
    cells: dict[str, str]
    severity: Severity | None
    heading: str
    details: list[tuple[str, str]]
    has_ended: bool = False


@dataclass(frozen=True)
class Snapshot:
    title: str = ""
    totals: str = ""
    gpus: str = ""
    notes: list[str] = field(default_factory=list)
    severities: list[tuple[Severity, int]] = field(default_factory=list)
    users: list[Row] = field(default_factory=list)
    findings: list[Row] = field(default_factory=list)


class Camera:
    """Live, it gives rates and lets ended processes go. On a file, it gives totals."""

    def __init__(self, usage: Usage, is_live: bool) -> None:
        self._usage = usage
        self._is_live = is_live
        self._taken_at = time.monotonic()
        self._calls: dict[int, int] = {}

    def take(self, source: str) -> Snapshot:
        usage, now = self._usage, time.monotonic()
        users = sorted(usage.users.values(), key=standing, reverse=True)
        groups = sorted(usage.groups.values(), key=urgency, reverse=True)
        snapshot = Snapshot(
            title=f"{usage.node}: {source}" if usage.node else source,
            totals=self._totals(),
            gpus=_gpus([user for user in users if user.ended_at is None or not self._is_live]),
            notes=list(self._notes()),
            severities=sorted(usage.severities.items(), key=lambda item: -item[0].rank),
            users=[self._user_row(user, now) for user in users if self._shows(user, now)],
            findings=[_finding_row(group) for group in groups],
        )
        self._taken_at, self._calls = now, {user.number: user.calls for user in users}
        return snapshot

    def _shows(self, user: User, now: float) -> bool:
        if not self._is_live or user.ended_at is None or user.severities:
            return True
        return now - user.ended_at < LINGER_SECONDS

    def _totals(self) -> str:
        closing = self._usage.closing
        if closing is None:
            return ""
        lost = f"{counted(closing.dropped, 'record')} lost" if closing.dropped else "nothing lost"
        return f"{counted(self._usage.events, 'event')}, {lost}"

    def _notes(self) -> Iterator[str]:
        if closing := self._usage.closing:
            for name, path in closing.coverage.stand_ins.items():
                yield f"{path} is a stand-in for {name}, not a real GPU."
            yield from closing.coverage.notes
        if self._usage.forgotten:
            yield f"{counted(self._usage.forgotten, 'row')} made way for more pressing ones."

    def _user_row(self, user: User, now: float) -> Row:
        calls = user.calls
        if self._is_live:
            calls = round(
                (calls - self._calls.get(user.number, 0)) / max(now - self._taken_at, 0.1)
            )
        worst, has_ended = user.worst, user.ended_at is not None
        memory = user.memory if self._is_live else user.peak_memory
        cells = {
            "container": _place(user.container, user.process),
            "process": describe.process_name(user.process) or "unknown",
            "gpu": ",".join(user.gpus.names()),
            "contexts": "ended" if has_ended else str(user.contexts),
            "memory": byte_size(memory) if memory else "",
            "calls": f"{calls:,}",
            "findings": f"{user.severities[worst]:,} {worst}" if worst else "",
            "code": _code(user),
        }
        heading = describe.describe_process(user.process)
        return Row(user.number, cells, worst, heading, list(_user_details(user)), has_ended)


def _place(container: Container | None, process: Process) -> str:
    if container:
        return describe.container_name(container)
    return "host" if process.role else "unknown"


def _gpus(users: list[User]) -> str:
    sharers = Counter(name for user in users for name in user.gpus.names())
    return "   ".join(
        f"{name}: {counted(count, 'process', 'processes')}"
        for name, count in sorted(sharers.items())
    )


def _code(user: User) -> str:
    """The kernel launched most, or else one that was loaded."""
    if user.code.launches:
        return some([name for name, _ in user.code.launches.counts.most_common()], 1)
    loads = [module.first_load for module in user.code.ranked_modules()]
    names = [name for load in loads for name in load.kernels or ()]
    if names:
        return some(names, 1, sum(load.kernel_count or 0 for load in loads))
    return counted(user.code.loads, "load") if loads else ""


def _user_details(user: User) -> Iterator[tuple[str, str]]:
    if user.container:
        yield "container", describe.describe_container(user.container)
    if user.gpus.names():
        yield "GPUs", ", ".join(user.gpus.names())
    yield "driver", counted(user.calls, "call")
    if user.peak_memory:
        now, peak = byte_size(user.memory), byte_size(user.peak_memory)
        yield "memory", f"{now}, and {peak} at its peak, with host memory that the driver holds"
    if copies := user.code.copies():
        yield "copies", copies
    for name, count in user.code.launches.counts.most_common(5):
        yield "launched", f"{name}, {counted(count, 'time')}"
    for module in user.code.ranked_modules():
        load = module.first_load
        identity = f"sha256 {load.sha256[:16]}" if load.sha256 else f"not hashed: {load.reason}"
        facts = (describe_device.image_of(load), identity, describe_device.origin_of(load))
        yield "module", ", ".join(filter(None, facts))
        if load.kernels:
            yield "  kernels", describe_device.kernels_of(load, 5)
        for suspicion in describe_device.suspicions_of(load)[:5]:
            yield "  signal", suspicion
    if user.code.unlisted_loads:
        yield "module", f"and {counted(user.code.unlisted_loads, 'load')} of others"


def _finding_row(group: Group) -> Row:
    finding = group.latest
    tag = action_tag(finding)
    cells = {
        "severity": finding.severity.value,
        "time": clock(finding.time)[:8] if finding.time else "",
        "container": _place(finding.container, finding.process),
        "count": f"{group.count:,}",
        "title": (f"[{tag}] " if tag else "") + finding.title,
    }
    details = finding_rows(finding) + ([("next", finding.advice)] if finding.advice else [])
    return Row(group.number, cells, finding.severity, finding.message, details)
