"""The metrics: what each means, and how it is read from a snapshot of the daemon."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gpuwarden import __version__
from gpuwarden.model.findings import Severity

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Delivery(NamedTuple):
    is_up: bool
    delivered: int
    failures: int
    backlog: int


@dataclass(frozen=True)
class Snapshot:
    """Taken by the sensor's thread, so that a scrape touches nothing that changes."""

    time: float
    events: Mapping[str, int]
    findings: Mapping[tuple[str, Severity, str], int]  # by rule, severity and action
    losses: Mapping[str, int]
    caches: Mapping[str, tuple[int, int]]  # entries and evictions
    attach: Mapping[str, str]
    enforcement: str
    rules: int
    has_reloaded_well: bool
    components: Mapping[str, bool]
    destinations: Mapping[str, Delivery]
    store_bytes: int
    capture_bytes: int


class Metric(NamedTuple):
    name: str
    type: Literal["counter", "gauge"]
    labels: tuple[str, ...]
    help: str
    # A number; or, with labels, a mapping from a label's value, or a tuple of them, to numbers.
    read: Callable[[Snapshot], Any]


def _by_severity(snapshot: Snapshot) -> Counter[Severity]:
    counts = Counter(dict.fromkeys(Severity, 0))
    for (_, severity, _), count in snapshot.findings.items():
        counts[severity] += count
    return counts


def _of_destinations(field: str) -> Callable[[Snapshot], Any]:
    return lambda now: {name: getattr(state, field) for name, state in now.destinations.items()}


# fmt: off
METRICS = (
    Metric("gpuwarden_events_total", "counter", ("kind",),
           "Events, with those that were folded as repeats.",
           lambda now: now.events),
    Metric("gpuwarden_findings_total", "counter", ("severity",),
           "Findings. Every severity starts at 0, so increase() sees the first one.",
           _by_severity),
    Metric("gpuwarden_rule_findings_total", "counter", ("rule", "severity", "action"),
           "Findings by rule. A series appears with its first finding.",
           lambda now: now.findings),
    Metric("gpuwarden_dropped_total", "counter", (),
           "Losses of every cause. It starts at 0.",
           lambda now: sum(now.losses.values())),
    Metric("gpuwarden_losses_total", "counter", ("cause",),
           "Records, lines and findings that were lost. A series appears with its first loss.",
           lambda now: now.losses),
    Metric("gpuwarden_cache_entries", "gauge", ("cache",),
           "Entries in a bounded cache. The names of caches may change between releases.",
           lambda now: {name: entries for name, (entries, _) in now.caches.items()}),
    Metric("gpuwarden_cache_evictions_total", "counter", ("cache",),
           "Entries that a full cache forgot.",
           lambda now: {name: evictions for name, (_, evictions) in now.caches.items()}),
    Metric("gpuwarden_attach_info", "gauge", ("layer", "depth"),
           "1 for the depth at which a layer is attached.",
           lambda now: dict.fromkeys(now.attach.items(), 1)),
    Metric("gpuwarden_enforcement_info", "gauge", ("mode",),
           "1 for the enforcement mode in force, which is off without --enforce.",
           lambda now: {now.enforcement: 1}),
    Metric("gpuwarden_build_info", "gauge", ("version",),
           "1 for the release that is running.",
           lambda _: {__version__: 1}),
    Metric("gpuwarden_rules", "gauge", (),
           "Rules in force.",
           lambda now: now.rules),
    Metric("gpuwarden_last_reload_successful", "gauge", (),
           "0 after a reload that was refused, until one succeeds.",
           lambda now: now.has_reloaded_well),
    Metric("gpuwarden_last_progress_timestamp_seconds", "gauge", (),
           "When the main loop last finished a round. The other values are as of then.",
           lambda now: now.time),
    Metric("gpuwarden_component_up", "gauge", ("component",),
           "0 while the store, capture, output or record cannot be written.",
           lambda now: now.components),
    Metric("gpuwarden_destination_up", "gauge", ("destination",),
           "0 if the last attempt to deliver failed.",
           _of_destinations("is_up")),
    Metric("gpuwarden_delivered_total", "counter", ("destination",),
           "Findings that a destination accepted.",
           _of_destinations("delivered")),
    Metric("gpuwarden_delivery_failures_total", "counter", ("destination",),
           "Attempts to deliver that failed, and will be repeated.",
           _of_destinations("failures")),
    Metric("gpuwarden_delivery_backlog", "gauge", ("destination",),
           "Findings that wait for a destination, before its min_severity is applied.",
           _of_destinations("backlog")),
    Metric("gpuwarden_store_bytes", "gauge", (),
           "The size of the store's files.",
           lambda now: now.store_bytes),
    Metric("gpuwarden_capture_bytes", "gauge", (),
           "The size of the rolling capture.",
           lambda now: now.capture_bytes),
)
# fmt: on


def exposition(snapshot: Snapshot) -> bytes:
    # Imported here: a daemon that nobody scrapes need not carry it.
    from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    class Collector:
        def collect(self) -> Iterator[CounterMetricFamily | GaugeMetricFamily]:
            for metric in METRICS:
                kind = CounterMetricFamily if metric.type == "counter" else GaugeMetricFamily
                family = kind(metric.name, metric.help, labels=metric.labels)
                values = metric.read(snapshot)
                for key, value in values.items() if metric.labels else [((), values)]:
                    labels = key if isinstance(key, tuple) else (key,)
                    family.add_metric([str(label) for label in labels], value)
                yield family

    registry = CollectorRegistry()
    registry.register(Collector())
    ProcessCollector(registry=registry)
    return generate_latest(registry)


def reference() -> str:
    """The text of docs/metrics.md."""
    rows = (
        f"| `{m.name}` | {m.type} | {', '.join(f'`{label}`' for label in m.labels)} | {m.help} |\n"
        for m in METRICS
    )
    return (
        "# Metrics\n\n"
        "[The daemon](daemon.md#metrics-and-health) serves these at `/metrics`, with Prometheus's\n"
        "usual `process_*` metrics. No label holds text from a workload.\n\n"
        "| Name | Type | Labels | Meaning |\n|---|---|---|---|\n"
        f"{''.join(rows)}\n"
        "`python -m gpuwarden.daemon.metrics > docs/metrics.md` writes this page.\n"
    )


if __name__ == "__main__":
    print(reference(), end="")
