"""Who uses which GPU, with what code, and their findings, in bounded memory."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from gpuwarden.model import records
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.events import Event
from gpuwarden.model.events.driver import (
    ContextCreated,
    ContextDestroyed,
    DriverIoctl,
    MemoryAllocated,
)
from gpuwarden.model.findings import Finding, Severity, Summary
from gpuwarden.model.identity import Container, Process
from gpuwarden.outputs.code_used import CodeUsed
from gpuwarden.outputs.gpus_used import GpusUsed

PROCESS_LIMIT = 256
GROUP_LIMIT = 256
MODULE_LIMIT = 20
EXIT_LIMIT = 4096


@dataclass
class User:
    """A process that has used the driver or libcuda."""

    number: int
    process: Process
    container: Container | None
    gpus: GpusUsed = field(default_factory=GpusUsed)
    code: CodeUsed = field(default_factory=lambda: CodeUsed(MODULE_LIMIT))
    severities: Counter[Severity] = field(default_factory=Counter)
    contexts: int = 0
    memory: int = 0
    peak_memory: int = 0
    calls: int = 0
    last_active: int = 0
    ended_at: float | None = None

    @property
    def worst(self) -> Severity | None:
        return max(self.severities, key=lambda severity: severity.rank, default=None)

    def add(self, event: Event) -> None:
        self.process, self.container = event.process, event.container
        if isinstance(event, DriverIoctl):
            self.calls += event.count
        elif isinstance(event, ContextCreated):
            self.contexts += 1
        elif isinstance(event, ContextDestroyed):
            self.contexts = max(0, self.contexts - 1)
        elif isinstance(event, MemoryAllocated):
            self.peak_memory = max(self.peak_memory, event.reserved)
        self.code.add(event)
        self.gpus.add(event)


@dataclass
class Group:
    """The findings of one rule in one container."""

    number: int
    latest: Finding
    count: int = 0
    last_active: int = 0


class Usage:
    """An output of the pipeline, which must also be shown each record: an exit is no event."""

    def __init__(self) -> None:
        self.node: str | None = None
        self.closing: Summary | None = None
        self.users: dict[int, User] = {}
        self.groups: dict[object, Group] = {}
        self.severities: Counter[Severity] = Counter()
        self.events = 0
        self.forgotten = 0
        self._by_pid: dict[int | None, User] = {}
        # A load that waits for the parser may be a process's first event, and follow its exit.
        self._exits: BoundedCache[int | None, float] = BoundedCache(EXIT_LIMIT)
        self._numbers = count()

    def begin(self, source: records.SourceInfo) -> None:
        self.node = source.node

    def record(self, record: records.Record) -> None:
        if isinstance(record, records.ProcessExit):
            now = self._exits[record.pid] = time.monotonic()
            if user := self._by_pid.get(record.pid):
                user.ended_at, user.memory = now, 0
        elif isinstance(record, records.ProcessInfo):
            self._exits.pop(record.pid)
            user = self._by_pid.get(record.pid)
            if user and user.ended_at is not None:  # the pid is another's now
                del self._by_pid[record.pid]

    def event(self, event: Event) -> None:
        self.events += event.count
        if event.kind.startswith(("driver.", "gpu.")):
            user = self._by_pid.get(event.process.pid) or self._new_user(event)
            user.last_active = self.events
            user.add(event)

    def finding(self, finding: Finding) -> None:
        self.severities[finding.severity] += 1
        user = self._by_pid.get(finding.process.pid)
        if user and user.container == finding.container:
            user.severities[finding.severity] += 1
        place = finding.container.id if finding.container else None
        key = (place, finding.rule, finding.severity, finding.action)
        group = self.groups.setdefault(key, Group(next(self._numbers), finding))
        group.latest, group.last_active = finding, next(self._numbers)
        group.count += finding.count
        if len(self.groups) > GROUP_LIMIT:
            del self.groups[min(self.groups, key=lambda key: urgency(self.groups[key]))]
            self.forgotten += 1

    def summary(self, summary: Summary) -> None:
        self.closing = summary

    def measure(self, reserved_by: Callable[[int | None], int]) -> None:
        """Memory is asked for, since a free is no event."""
        for pid, user in self._by_pid.items():
            user.memory = reserved_by(pid)

    def _new_user(self, event: Event) -> User:
        if len(self.users) >= PROCESS_LIMIT:
            least = min(self.users.values(), key=lambda user: (*standing(user), user.last_active))
            del self.users[least.number]
            if self._by_pid.get(least.process.pid) is least:
                del self._by_pid[least.process.pid]
            self.forgotten += least.ended_at is None
        user = User(next(self._numbers), event.process, event.container)
        user.ended_at = self._exits.get(event.process.pid)
        self.users[user.number] = self._by_pid[event.process.pid] = user
        return user


def standing(user: User) -> tuple[bool, int, int, int]:
    worst = user.worst
    return user.ended_at is None, worst.rank if worst else -1, user.memory, user.peak_memory


def urgency(group: Group) -> tuple[int, int]:
    return group.latest.severity.rank, group.last_active
