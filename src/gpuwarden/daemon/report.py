"""The report of a daemon, which outlasts a reader that is slow or gone, and a full disk."""

import time

from gpuwarden.daemon.health import Health
from gpuwarden.daemon.spool import Spool
from gpuwarden.model.errors import reason
from gpuwarden.outputs.sink import Sink

PART = "The output"
QUEUE_BYTES = 4 << 20
RETRY_SECONDS = 1


class PatientSink(Sink):
    """Drops whole lines when its queue is full, and counts them."""

    def __init__(self, target: Sink, health: Health) -> None:
        self._target = target
        self._health = health
        self._buffer = bytearray()
        self._spool = Spool[bytearray]("output", self._write_all, QUEUE_BYTES)

    @property
    def is_terminal(self) -> bool:
        return self._target.is_terminal

    def flush(self) -> None:
        lines, self._buffer = self._buffer, bytearray()
        if lines and not self._spool.offer(lines, len(lines)):
            self._health.lost("output_full", lines.count(b"\n"))
            self._health.failed(PART, "it is not read fast enough, so lines are dropped")

    def drain(self, deadline: float) -> None:
        if not self._spool.drain(deadline):
            self._health.log("The end of the report could not be written.")

    def _write_all(self, lines: bytearray) -> None:
        rest = memoryview(lines)
        while rest:
            try:
                rest = rest[self._target.write_some(rest) :]
            except OSError as error:
                self._health.failed(PART, reason(error))
                time.sleep(RETRY_SECONDS)
        self._health.worked(PART)
