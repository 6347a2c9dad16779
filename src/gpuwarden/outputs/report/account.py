"""All that the page says, gathered in one pass and in bounded memory."""

from collections import Counter, deque
from dataclasses import dataclass, field
from datetime import datetime

from gpuwarden.model.events import Event
from gpuwarden.model.events.driver import DriverIoctl
from gpuwarden.model.events.hooks import HookEvent
from gpuwarden.model.findings import Finding, Severity, Summary
from gpuwarden.model.identity import Container
from gpuwarden.model.records import SourceInfo
from gpuwarden.outputs.code_used import CodeUsed
from gpuwarden.outputs.gpus_used import GpusUsed
from gpuwarden.outputs.report.hook_tree import HookTree
from gpuwarden.outputs.report.selection import Selection
from gpuwarden.outputs.report.sharing import Sharing, link_of
from gpuwarden.outputs.report.shortlist import Shortlist
from gpuwarden.outputs.report.timeline import LANES, Timeline, lane_of
from gpuwarden.outputs.tally import Tally

TENANT_LIMIT = 100
FINDING_LIMIT = 300
REPEAT_LIMIT = 10
SAMPLE_SIZE = 20
LEAD_UP_SIZE = 6
MODULE_LIMIT = 50
CALL_LIMIT = 200


@dataclass
class Lane:
    """Its first and last events stand for the rest."""

    count: int = 0
    first: list[Event] = field(default_factory=list)
    last: deque[Event] = field(default_factory=lambda: deque(maxlen=SAMPLE_SIZE))

    @property
    def skipped(self) -> int:
        return self.count - sum(event.count for event in (*self.first, *self.last))

    def add(self, event: Event) -> None:
        self.count += event.count
        (self.first if len(self.first) < SAMPLE_SIZE else self.last).append(event)


class Tenant:
    """A container, or the host."""

    def __init__(self, container: Container | None) -> None:
        self.container = container
        self.timeline = Timeline()
        self.lanes = [Lane() for _ in LANES]
        self.hooks = HookTree()
        self.code = CodeUsed(MODULE_LIMIT)
        self.calls = Tally(CALL_LIMIT)
        self.failed_calls = Tally(CALL_LIMIT)
        self.gpus = GpusUsed()
        self.severities: Counter[Severity] = Counter()
        self.worst_rank = -1
        self.recent: deque[Event] = deque(maxlen=LEAD_UP_SIZE + 1)
        self.last_active = 0

    def add(self, event: Event, position: int) -> None:
        self.container = event.container
        lane = lane_of(event.kind)
        self.timeline.add(position, lane, event.count)
        self.lanes[lane].add(event)
        self.recent.append(event)
        if isinstance(event, DriverIoctl):
            name = event.control or event.class_ or event.name or f"{event.number:#x}"
            self.calls.add(name, event.count)
            if event.outcome == "failed":
                self.failed_calls.add(name, event.count)
        elif isinstance(event, HookEvent):
            self.hooks.add(event)
        else:
            self.code.add(event)
            self.gpus.add(event)

    def note(self, finding: Finding) -> None:
        self.severities[finding.severity] += 1
        self.worst_rank = max(self.worst_rank, finding.severity.rank)
        for event in finding.evidence:
            if isinstance(event, HookEvent):
                self.hooks.mark(event, finding.severity)


@dataclass
class Case:
    """A finding, with the later ones that only count its repeats."""

    finding: Finding
    position: int
    lead_up: list[Event]
    capture: str | None
    repeats: int = 0
    last_repeat: datetime | None = None


class Account:
    """An output of the pipeline."""

    def __init__(self, only: Selection | None = None) -> None:
        self.only = only or Selection()
        self.node: str | None = None
        self.closing: Summary | None = None
        self.from_store = False
        self.notes: list[str] = []
        self.is_timed = False
        self.tenants: dict[str | None, Tenant] = {}
        self.set_aside = 0
        self.cases: Shortlist[Case] = Shortlist(FINDING_LIMIT, REPEAT_LIMIT)
        self.sharing = Sharing()
        self.severities: Counter[Severity] = Counter()
        self.events = 0
        self.span: tuple[int, int] | None = None
        self._position = 0

    def begin(self, source: SourceInfo) -> None:
        self.node = source.node

    def event(self, event: Event) -> None:
        if not self.only.has_time(event.time):
            return
        link, is_chosen = link_of(event, self.from_store), self.only.has_container(event.container)
        if link and (is_chosen or self.only.has_container(link.owner.container)):
            self.sharing.add(link, event)
        if is_chosen:
            self._advance(event)
            self.events += event.count
            self.tenant(event.container).add(event, self._position)

    def finding(self, finding: Finding, capture: str | None = None) -> None:
        if not (self.only.has_container(finding.container) and self.only.has_time(finding.time)):
            return
        self.severities[finding.severity] += 1
        tenant = self.tenant(finding.container)
        tenant.note(finding)
        if finding.repeat_of and (first := self.cases.get(finding.repeat_of)):
            first.repeats += finding.count
            first.last_repeat = finding.time
            return
        position = _microseconds(finding.time) if finding.time and self.is_timed else self._position
        earlier = [] if self.from_store or finding.repeat_of else list(tenant.recent)[:-1]
        self.cases.offer(finding, Case(finding, position, earlier, capture))

    def stored_finding(self, finding: Finding, node: str | None, capture: str | None) -> None:
        """A store keeps no events but evidence, which two findings may share."""
        self.node = node
        for event in finding.evidence:
            if event not in self.tenant(event.container).recent:
                self.event(event)
        self.finding(finding, capture)

    def summary(self, summary: Summary) -> None:
        self.closing = summary

    def tenant(self, container: Container | None) -> Tenant:
        """Room is made by setting aside the most harmless, and of those the longest silent."""
        key = container.id if container else None
        tenants = self.tenants
        if key not in tenants:
            if len(tenants) >= TENANT_LIMIT:
                del tenants[
                    min(tenants, key=lambda k: (tenants[k].worst_rank, tenants[k].last_active))
                ]
                self.set_aside += 1
            tenants[key] = Tenant(container)
        tenants[key].last_active = self.events
        return tenants[key]

    def _advance(self, event: Event) -> None:
        if event.time and (self.is_timed or not self.events):
            self.is_timed = True
            self._position = position = _microseconds(event.time)
            first, last = self.span or (position, position)
            self.span = min(first, position), max(last, position)
        elif not self.is_timed:
            self._position += 1


def _microseconds(time: datetime) -> int:
    return round(time.timestamp() * 1e6)
