"""Carries findings from the outbox to one destination, in order and at least once."""

import contextlib
import random
import threading
import time
from typing import Any

from gpuwarden.daemon.health import Health
from gpuwarden.daemon.outbox import Outbox
from gpuwarden.destinations import DeliveryError, Destination
from gpuwarden.model.errors import UserError
from gpuwarden.model.findings import Severity

BATCH = 100
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 30
LONGEST_ASKED_PAUSE = 300
PATIENCE_SECONDS = 60  # a receiver's restart is no finding


class Courier:
    def __init__(
        self, name: str, destination: Destination, least: Severity, outbox: Outbox, health: Health
    ) -> None:
        self.name = name
        self.part = f"Destination {name}"
        self._pace_part = f"Delivery to {name}"  # a slow receiver's successes must not clear it
        self._milestone: tuple[int, float] | None = None  # a finding, and since when it waits
        self.delivered = 0
        self.failures = 0
        self._destination = destination
        self._least = least
        self._outbox = outbox
        self._health = health
        self._replacement: tuple[Destination, Severity] | None = None
        self._nudged = threading.Event()
        self._is_draining = False
        self._is_dismissed = False
        outbox.subscribe(name)
        self._thread = threading.Thread(target=self._work, name=self.part, daemon=True)
        self._thread.start()

    @property
    def backlog(self) -> int:
        return self._outbox.last_seq - self._outbox.cursor(self.name)

    def check_pace(self) -> None:
        """For another thread: this one may be held by a receiver that is slow but never fails."""
        now = time.monotonic()
        if not self.backlog:
            self._milestone = None
            self._health.worked(self._pace_part)
        elif (
            self._milestone is None
            or self._outbox.cursor(self.name) >= self._milestone[0]
            or not self._health.is_up(self.part)  # an outage is reported as that
        ):
            self._milestone = (self._outbox.last_seq, now)
        elif now - self._milestone[1] >= PATIENCE_SECONDS:
            cause = f"its receiver is too slow, and it is {self.backlog:,} behind"
            self._health.failed(self._pace_part, cause)

    def replace(self, destination: Destination, least: Severity) -> None:
        with self._outbox.changed:
            if self._replacement:
                self._replacement[0].close()
            self._replacement = (destination, least)
        self._nudge()

    def dismiss(self) -> None:
        self._is_dismissed = True
        self._outbox.unsubscribe(self.name)
        self._nudge()

    def drain(self) -> None:
        """It ends once it has caught up, or at its next failure."""
        self._is_draining = True
        self._nudge()

    def join(self, deadline: float) -> None:
        self._thread.join(deadline - time.monotonic())

    def _nudge(self) -> None:
        with self._outbox.changed:
            self._nudged.set()
            self._outbox.changed.notify_all()

    def _work(self) -> None:
        pause = FIRST_PAUSE
        while self._await_findings():
            is_last_chance = self._is_draining
            try:
                self._deliver_some()
                pause = FIRST_PAUSE
            except Exception as error:  # even a bug must not end deliveries unnoticed
                self.failures += 1
                self._health.failed(self.part, cause_of(error), PATIENCE_SECONDS)
                if is_last_chance:
                    break
                asked = min(getattr(error, "retry_after", None) or 0, LONGEST_ASKED_PAUSE)
                # The jitter keeps a fleet from returning to a receiver all at once.
                self._nudged.wait(max(asked, pause * random.uniform(0.5, 1)))
                pause = min(pause * 2, LONGEST_PAUSE)
        self._destination.close()

    def _await_findings(self) -> bool:
        with self._outbox.changed:
            self._outbox.changed.wait_for(
                lambda: self.backlog or self._is_draining or self._is_dismissed
            )
            self._nudged.clear()
            replacement, self._replacement = self._replacement, None
        if replacement:
            self._destination.close()
            self._destination, self._least = replacement
        return bool(self.backlog) and not self._is_dismissed

    def _deliver_some(self) -> None:
        cursor = self._outbox.cursor(self.name)
        found, end = self._outbox.after(cursor, BATCH)
        readable: dict[int, dict[str, Any]] = {}
        for stored in found:
            with contextlib.suppress(UserError):
                readable[stored.seq] = stored.fields
        wanted = [
            seq
            for seq, fields in readable.items()
            if Severity(fields["severity"]).rank >= self._least.rank
        ]
        try:
            if wanted:
                self._destination.send([readable[seq] for seq in wanted])
                self._health.worked(self.part)
            self.delivered += len(wanted)
        except DeliveryError as error:
            self.delivered += error.delivered
            settled = wanted[: error.delivered + error.refused]
            end = settled[-1] if settled else cursor
            if error.retryable:
                raise
            self._health.lost("delivery_refused", error.refused)
            self._health.failed(self.part, f"a finding was refused, since {error}")
        except BaseException:
            end = cursor
            raise
        finally:
            if expired := end - cursor - sum(seq <= end for seq in readable):
                self._health.lost("delivery_expired", expired)
                self._health.failed(self._pace_part, "findings were dropped before it had them")
            self._outbox.advance(self.name, end)


def cause_of(error: Exception) -> str:
    if isinstance(error, DeliveryError | UserError):
        return str(error).rstrip(".")
    return f"an unexpected {type(error).__name__}"  # its text might hold a secret
