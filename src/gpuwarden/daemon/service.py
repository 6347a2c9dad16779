"""Joins the store, the destinations, the rolling capture and the endpoints to a running watch."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from gpuwarden.daemon import notices, outbox, recorder, report, rolling
from gpuwarden.daemon.caches import Caches
from gpuwarden.daemon.courier import Courier
from gpuwarden.daemon.endpoints import Endpoints
from gpuwarden.daemon.health import Health
from gpuwarden.daemon.metrics import Delivery, Snapshot
from gpuwarden.daemon.sieve import Sieve
from gpuwarden.daemon.status import Status
from gpuwarden.daemon.systemd import Notifier
from gpuwarden.destinations import Destination, DestinationSettings, open_destination
from gpuwarden.model.findings import Finding, Severity, Summary
from gpuwarden.model.records import Record, SourceInfo
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.sink import Sink

TICK_SECONDS = 1
DELIVERY_DRAIN_SECONDS = 7
DRAIN_SECONDS = 10

Opened = list[tuple[DestinationSettings, Destination]]


class StoreSettings(NamedTuple):
    path: Path
    days: int
    size_limit: int


class CaptureSettings(NamedTuple):
    folder: Path
    size_limit: int


def open_all(destinations: Sequence[DestinationSettings]) -> Opened:
    """Contacts none of them."""
    return [(settings, Sieve(open_destination(settings))) for settings in destinations]


class Service:
    """Its methods are for the sensor's thread. Only leaving it waits for anything."""

    def __init__(
        self,
        store: StoreSettings | None,
        captures: CaptureSettings | None,
        listen: str | None,
        destinations: Opened,
    ) -> None:
        self.health = Health()
        self._notifier = Notifier()
        self._status = Status()
        self._endpoints = Endpoints(listen, self._status.routes) if listen else None
        self._outbox = outbox.Outbox(*store, self.health) if store else None
        self._rolling = rolling.RollingCapture(*captures, self.health) if captures else None
        self._sink: report.PatientSink | None = None
        self._recorder: recorder.Recorder | None = None
        self._couriers: dict[str, Courier] = {}
        self._findings = Counter[tuple[str, Severity, str]]()
        self._node: str | None = None
        self._has_reloaded_well = True
        self._next_tick = 0.0
        self._caches = Caches()
        self.deliver_to(destinations)
        if self._outbox:
            self._outbox.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        began = time.monotonic()
        self._raise_notices()
        for courier in self._couriers.values():
            courier.drain()
        for courier in self._couriers.values():
            courier.join(began + DELIVERY_DRAIN_SECONDS)
            if courier.backlog:
                self.health.log(
                    f"{courier.part} is {courier.backlog:,} behind, and catches up after a start."
                )
        if self._outbox:
            self._outbox.close(began + DRAIN_SECONDS)
        if self._rolling:
            self._rolling.close(began + DRAIN_SECONDS)
        if self._sink:
            self._sink.drain(began + DRAIN_SECONDS)
        if self._recorder:
            self._recorder.drain(began + DRAIN_SECONDS)
        if self._endpoints:
            self._endpoints.close()
        self.health.drain(time.monotonic() + 0.5)

    def patient(self, sink: Sink) -> Sink:
        self._sink = report.PatientSink(sink, self.health)
        return self._sink

    def recording(self, sink: Sink) -> Sink:
        self._recorder = recorder.Recorder(sink, self.health)
        return self._recorder

    def deliver_to(self, destinations: Opened) -> None:
        former, self._couriers = self._couriers, {}
        for settings, destination in destinations:
            assert self._outbox, "the config was checked for a store"
            name, least = settings.name, settings.min_severity
            if courier := former.pop(name, None):
                courier.replace(destination, least)
            self._couriers[name] = courier or Courier(
                name, destination, least, self._outbox, self.health
            )
        for courier in former.values():
            courier.dismiss()

    def between_records(self) -> None:
        if self._rolling:
            self._rolling.cut_if_due()

    def record(self, record: Record) -> None:
        if isinstance(record, SourceInfo):
            self._node = record.node
        if self._rolling:
            self._rolling.record(record)

    def finding(self, finding: Finding) -> None:
        self._keep(finding, self._rolling.keep() if self._rolling else None)

    def flush(self) -> None:
        if self._rolling:
            self._rolling.flush()

    def ready(self) -> None:
        self._status.phase = "watching"
        self._notifier.ready("Watching.")
        if self._endpoints:
            self.health.log(f"Metrics are at {self._endpoints.url}/metrics.")

    def reloading(self) -> None:
        self._notifier.reloading()

    def reloaded(self, is_success: bool, outcome: str) -> None:
        self._has_reloaded_well, self._next_tick = is_success, 0
        self.health.log(outcome)
        self._notifier.ready(printable(outcome))

    def stopping(self) -> None:
        self._status.phase = "stopping"
        self._notifier.stopping()

    @property
    def is_tick_due(self) -> bool:
        return time.monotonic() >= self._next_tick

    def tick(
        self, summary: Summary, rules: int, enforcement: str, holders: Mapping[str, object]
    ) -> None:
        """The proof of progress: the watchdog and /healthz hear of nothing else."""
        self._next_tick = time.monotonic() + TICK_SECONDS
        for courier in self._couriers.values():
            courier.check_pace()
        self._raise_notices()
        self._notifier.progressed()
        if self._endpoints:
            self._status.progressed(self._snapshot(summary, rules, enforcement, holders))

    def _snapshot(
        self, summary: Summary, rules: int, enforcement: str, holders: Mapping[str, object]
    ) -> Snapshot:
        is_up = self.health.is_up
        parts = (
            ("store", self._outbox, outbox.PART),
            ("capture", self._rolling, rolling.PART),
            ("output", self._sink, report.PART),
            ("record", self._recorder, recorder.PART),
        )
        return Snapshot(
            time=time.time(),
            events=summary.events,
            findings=dict(self._findings),
            losses=Counter(summary.losses) + self.health.losses(),
            caches=self._caches.sizes_in(holders),
            attach=dict(summary.coverage.attach),
            enforcement=enforcement,
            rules=rules,
            has_reloaded_well=self._has_reloaded_well,
            components={label: is_up(part) for label, present, part in parts if present},
            destinations={
                name: Delivery(is_up(c.part), c.delivered, c.failures, c.backlog)
                for name, c in self._couriers.items()
            },
            store_bytes=self._outbox.size if self._outbox else 0,
            capture_bytes=self._rolling.size if self._rolling else 0,
        )

    def _raise_notices(self) -> None:
        while self.health.notices:
            self._keep(notices.degraded(self.health.notices.popleft()), None)

    def _keep(self, finding: Finding, piece: str | None) -> None:
        self._findings[finding.rule, finding.severity, finding.action] += 1
        if self._outbox:
            self._outbox.add(finding, self._node, piece)
