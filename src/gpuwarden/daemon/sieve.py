"""Tells a receiver that will never take one finding from a receiver that is out of order.

A firewall answers 403 to text that looks like an attack, and a workload chooses some of a finding's
text. It must not be able to hold up every later finding that way. A wrong token gets 403 too.
"""

import time
from collections.abc import Sequence

import msgspec

from gpuwarden.daemon import notices
from gpuwarden.destinations import DeliveryError, Destination
from gpuwarden.model.findings import Severity
from gpuwarden.outputs.finding_lines import FindingLine
from gpuwarden.outputs.jsonl import finding_line

PATIENCE_SECONDS = 60
# After one such finding, others get no patience for this long, or each would cost a minute.
WARY_SECONDS = 600
TRIES = 3


class Sieve:
    """A destination for which such a finding counts as refused."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._stuck: tuple[str, float] | None = None  # a finding's id, and since when
        self._wary_until = 0.0

    def send(self, findings: Sequence[FindingLine]) -> None:
        try:
            self._destination.send(findings)
            return
        except DeliveryError as error:
            if not error.may_be_content:
                self._stuck = None
                raise
            if not self._has_waited_for(findings[error.delivered]["id"]):
                raise
            start = error.delivered
        for index in range(start, len(findings)):
            try:
                self._send_alone(findings[index])
            except DeliveryError as error:
                error.delivered = index
                raise

    def close(self) -> None:
        self._destination.close()

    def _has_waited_for(self, finding_id: str) -> bool:
        now = time.monotonic()
        if not self._stuck or self._stuck[0] != finding_id:
            self._stuck = (finding_id, now)
        return now < self._wary_until or now - self._stuck[1] >= PATIENCE_SECONDS

    def _send_alone(self, finding: FindingLine) -> None:
        """Refused only if it fails again and again between two successes."""
        if not (failure := self._failure_of(finding)):
            return
        notice = notices.held_up(finding["id"], finding["rule"], Severity(finding["severity"]))
        witness = msgspec.json.decode(finding_line(notice, finding.get("node")))
        self._require_working(witness, failure)
        if all(self._failure_of(finding) for _ in range(TRIES)):
            self._require_working(witness, failure)
            self._wary_until = time.monotonic() + WARY_SECONDS
            raise DeliveryError(f"{failure} to it alone", refused=1)

    def _failure_of(self, finding: FindingLine) -> DeliveryError | None:
        try:
            self._destination.send([finding])
        except DeliveryError as error:
            if not error.may_be_content:
                raise
            return error
        return None

    def _require_working(self, witness: FindingLine, failure: DeliveryError) -> None:
        try:
            self._destination.send([witness])
        except DeliveryError:
            raise failure from None
