"""Wires records to the layers, their events to policy, and both to the output."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from gpuwarden.device.faults import FaultLayer
from gpuwarden.device.layer import DeviceLayer
from gpuwarden.driver.layer import DriverLayer
from gpuwarden.driver.parties import tenant_of
from gpuwarden.hooks.layer import HookLayer, start_unseen, toolkit_changed
from gpuwarden.identity.tracker import IdentityTracker
from gpuwarden.losses import LossLedger
from gpuwarden.model import records
from gpuwarden.model.events import Event, moment
from gpuwarden.model.events.driver import ContextCreated, DriverIoctl
from gpuwarden.model.findings import Coverage, Finding, Severity, Summary
from gpuwarden.outputs.sink import Output
from gpuwarden.policy.engine import Engine
from gpuwarden.policy.rules import Rule
from gpuwarden.profiles.drift import Drift
from gpuwarden.profiles.images import Profiles

NOTE_LIMIT = 32


class Pipeline:
    def __init__(
        self, rules: list[Rule], output: Output, show_events: bool, driver_version: str | None
    ) -> None:
        self._output = output
        self._show_events = show_events
        self._engine = Engine(rules)
        self.outcomes = self._engine.outcomes
        self._drift: Drift | None = None
        self._identities = IdentityTracker()
        self._hooks = HookLayer()
        self._driver = DriverLayer(driver_version)
        self._device = DeviceLayer(self._identities.actor)
        self._faults = FaultLayer(tenant_of)
        self._source = records.SourceInfo("sensor", "full")
        self._events: defaultdict[type[Event], int] = defaultdict(int)
        self._severities: Counter[Severity] = Counter()
        self._losses = LossLedger()
        self._attach: dict[str, str] = {}
        self._notes: dict[str, None] = {}
        self._recap_left = 0

    def use_profiles(self, profiles: Profiles) -> None:
        self._drift = Drift(profiles) if profiles.all else None

    def feed(self, record: records.Record) -> None:
        if self._recap_left:
            self._recap_left -= 1
            list(self._events_of(record))  # the layers learn from it
        elif type(record) is records.Ioctl:  # nearly all are
            self._judge(self._driver.called(record, self._identities.actor(record.pid)))
        else:
            self._judge(self._events_of(record))

    def finish(self) -> None:
        """Reports all that was waiting for a later record."""
        self._judge(self._device.finish())
        self._report(self._engine.finish())

    def replace_rules(self, rules: list[Rule]) -> None:
        self._engine.replace_rules(rules)

    def clock(self, time_ns: int) -> list[records.Record]:
        """For a live run to feed after each poll. Empty unless something has fallen due."""
        now = moment(time_ns)
        is_due = now and (now >= self._engine.next_due or self._device.unseen.is_due(now))
        return [records.Clock(time_ns)] if is_due else []

    def reserved_by(self, pid: int | None) -> int:
        """The bytes that a process holds now. A free makes no event that says so."""
        return self._driver.reserved_by(pid)

    def summary(self) -> Summary:
        losses = self._losses.totals + Counter(self._driver.losses())
        losses += Counter(processes_forgotten=self._identities.evictions)
        losses += Counter(rule_windows_forgotten=self._engine.windows_forgotten)
        return Summary(
            events=dict(sorted((str(t.__struct_config__.tag), n) for t, n in self._events.items())),
            findings=self._severities.total(),
            severities=dict(sorted(self._severities.items(), key=lambda item: -item[0].rank)),
            dropped=losses.total(),
            losses=dict(losses),
            coverage=Coverage(
                source=self._source.kind,
                scope=self._source.scope,
                payloads=self._source.payloads,
                driver_version=self._driver.version,
                driver_table=self._driver.table_name,
                stand_ins=self._source.stand_ins,
                attach=self._attach,
                enforcement=self.outcomes.mode,
                notes=[*self._notes, *self._driver.notes(), *self._device.notes()],
            ),
        )

    def _judge(self, events: Iterable[Event]) -> None:
        if self._drift:
            events = self._drift.follow(events, self._source)
        for event in events:
            self._events[type(event)] += event.count
            if self._show_events:
                self._output.event(event)
            if findings := self._engine.judge(event, self._source.node):
                self._report(findings)
            # Only the sensor can see a load, so only there does the lack of one say anything.
            if type(event) is ContextCreated and self._source.kind == "sensor":
                self._judge(self._device.unseen.context_created(event))

    def _report(self, findings: list[Finding]) -> None:
        for finding in findings:
            self._severities[finding.severity] += 1
            self._output.finding(finding)

    def _events_of(self, record: records.Record) -> Iterable[Event]:
        actor = self._identities.actor
        match record:
            case records.Ioctl():
                return self._driver.called(record, actor(record.pid))
            case records.Repeats():
                return self._driver.repeated(record, actor(record.pid))
            case records.Flood():
                return self._driver.flooded(record, actor(record.pid))
            case records.Loss():
                self._driver.records_lost(record.cause, record.layer)
                if record.calls:
                    self._events[DriverIoctl] += record.calls
                return self._losses.add(record)
            case records.DriverClose():
                return self._driver.closed(record)
            case records.DriverOpen():
                opener = actor(record.pid)
                cause = self._identities.take_unseen(record.pid)
                unseen = [start_unseen(cause, record.time, opener)] if cause else []
                return (*unseen, self._driver.opened(record, opener))
            case _ if isinstance(record, records.HookRecord):
                declared = self._identities.declared(record.pid)
                return self._hooks.observe(record, actor(record.pid), declared)
            case records.ToolkitChange():
                return (toolkit_changed(record, actor(record.pid)),)
            case _ if isinstance(record, records.DeviceRecord):
                return self._device.observe(record)
            case records.Xid() | records.UvmActivity() | records.UvmFatalFault():
                return self._faults.observe(record, actor(record.pid))
            case records.ProcessExit():
                self._faults.process_exited(record, actor(record.pid))
                ended = self._driver.process_exited(record)
                self._hooks.process_exited(record.pid)
                self._engine.process_exited(record.pid)
                self._identities.process_exited(record.pid)
                return (*ended, *self._device.unseen.process_exited(record.pid))
        self._remember(record)
        return ()

    def _remember(self, record: records.Record) -> None:
        match record:
            case records.ProcessInfo():
                self._identities.process_seen(record)
                self._engine.process_seen(record.pid)
            case records.Clock() if now := moment(record.time):
                self._judge(self._device.unseen.due(now))
                self._report(self._engine.advance(now))
            case records.RuntimeStart():
                self._identities.runtime_started(record)
            case records.ContainerFound():
                self._identities.container_found(record)
            case records.ToolkitInfo():
                self._hooks.toolkit = record
            case records.Enforcing():
                self.outcomes.mode = record.mode
            case records.Killed():
                self.outcomes.process_killed(record.pid)
            case records.Attachment():
                self._attach[record.layer] = record.depth
            case records.Rootfs():
                self._identities.rootfs_found(record)
            case records.DriverVersion():
                self._driver.version_found(record.version)
            case records.SourceInfo():
                self._source = record
                self._engine.events_seen = self._events if record.positional_ids else None
                self._driver.payloads = record.payloads
                self._output.begin(record)
            case records.Recap():
                self._recap_left = record.count
            case records.Gap():
                has_room = record.note in self._notes or len(self._notes) < NOTE_LIMIT
                self._notes[record.note if has_room else "Further notes are left out."] = None
