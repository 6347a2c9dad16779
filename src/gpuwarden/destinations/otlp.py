"""OTLP logs, as protobuf over HTTP. Field numbers are those of opentelemetry-proto's logs.proto."""

import itertools
import time
from collections.abc import Mapping, Sequence

from gpuwarden import __version__
from gpuwarden.destinations.delivery import DeliveryError
from gpuwarden.destinations.http import Connection, Endpoint
from gpuwarden.destinations.protobuf import first_field, fixed64, integer, nested, string
from gpuwarden.destinations.settings import OtlpSettings
from gpuwarden.outputs.alerts import render
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.finding_lines import (
    FindingLine,
    epoch_microseconds,
    present,
)

# INFO, INFO2, WARN, ERROR and FATAL
SEVERITY_NUMBERS = {"info": 9, "low": 10, "medium": 13, "high": 17, "critical": 21}


class Otlp:
    def __init__(self, settings: OtlpSettings) -> None:
        self._resource = settings.resource
        self._endpoint = Endpoint(settings, "application/x-protobuf", usual_path="/v1/logs")

    def send(self, findings: Sequence[FindingLine]) -> None:
        if findings:
            with self._endpoint.connect() as connection:
                self._export(connection, findings, 0)

    def close(self) -> None:
        """Nothing is held between batches."""

    def _export(self, connection: Connection, findings: Sequence[FindingLine], done: int) -> None:
        try:
            answer = connection.post(_request(findings, self._resource), {})
        except DeliveryError as error:
            if error.retryable or len(findings) == 1:
                error.delivered = done
                raise
            # Halving finds a size that fits, or the one finding that the receiver objects to.
            half = len(findings) // 2
            self._export(connection, findings[:half], done)
            self._export(connection, findings[half:], done + half)
            return
        # The protocol forbids a retry after a partial success, and does not say which failed.
        if rejected := min(_rejected(answer), len(findings)):
            raise DeliveryError(
                f"the receiver rejected {rejected} of {len(findings)} log records",
                delivered=done + len(findings) - rejected,
                refused=rejected,
            )


def _rejected(answer: bytes) -> int:
    partial_success = first_field(answer, 1)
    count = first_field(partial_success, 1) if isinstance(partial_success, bytes) else None
    return count if isinstance(count, int) else 0


def _request(findings: Sequence[FindingLine], resource: Mapping[str, str]) -> bytes:
    scope = nested(1, string(1, "gpuwarden"), string(2, __version__))
    request = b""
    for node, group in itertools.groupby(findings, lambda finding: finding.get("node")):
        own = {"service.name": "gpuwarden", "service.version": __version__, "host.name": node}
        records = (nested(2, _log_record(finding)) for finding in group)
        request += nested(
            1, nested(1, _attributes(1, own | dict(resource))), nested(2, scope, *records)
        )
    return request


def _log_record(finding: FindingLine) -> bytes:
    process, container = finding.get("process") or {}, finding.get("container") or {}
    attributes = {
        "log.record.uid": finding["id"],
        "gpuwarden.rule": finding["rule"],
        "gpuwarden.action": finding.get("action"),
        "gpuwarden.count": finding.get("count"),
        "process.pid": process.get("pid"),
        "process.parent_pid": process.get("ppid"),
        "process.user.id": process.get("uid"),
        "process.executable.name": process.get("comm"),
        "process.executable.path": process.get("exe"),
        "container.id": container.get("id"),
        "container.image.name": container.get("image"),
        "k8s.pod.name": container.get("pod"),
        "k8s.pod.uid": container.get("pod_uid"),
        "k8s.namespace.name": container.get("namespace"),
        "gpuwarden.finding": render(finding, "jsonl").decode(),
    }
    known_time = finding.get("time") and max(epoch_microseconds(finding), 0) * 1000
    return b"".join(
        (
            fixed64(1, known_time) if known_time and known_time < 1 << 64 else b"",
            integer(2, SEVERITY_NUMBERS[finding["severity"]]),
            string(3, finding["severity"]),
            nested(5, string(1, printable(finding["message"]))),
            _attributes(6, attributes),
            fixed64(11, time.time_ns()),
            string(12, "gpuwarden.finding"),
        )
    )


def _attributes(field: int, values: Mapping[str, str | int | None]) -> bytes:
    return b"".join(
        nested(
            field,
            string(1, key),
            nested(2, string(1, value) if isinstance(value, str) else integer(3, value)),
        )
        for key, value in present(values).items()
    )
