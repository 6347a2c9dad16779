"""A daemon's `record`, which may end early but never stalls or ends the daemon."""

from gpuwarden.daemon.health import Health
from gpuwarden.daemon.spool import Spool
from gpuwarden.model.errors import reason
from gpuwarden.outputs.sink import Sink

PART = "The recording"
QUEUE_BYTES = 8 << 20


class Recorder(Sink):
    """Takes one record with each write. A hole would mislead, so the first failure ends it."""

    def __init__(self, target: Sink, health: Health) -> None:
        self._target = target
        self._health = health
        self._buffer = bytearray()
        self._buffered_records = 0
        self._has_overflowed = False
        self._is_unwritable = False  # known only to the spool's thread
        self._spool = Spool[tuple[bytearray, int]]("record", self._write_all, QUEUE_BYTES)

    def write(self, data: bytes) -> None:
        self._buffered_records += 1
        super().write(data)

    def flush(self) -> None:
        data, records = self._buffer, self._buffered_records
        self._buffer, self._buffered_records = bytearray(), 0
        if self._has_overflowed:
            self._health.lost("record_full", records)
        elif data and not self._spool.offer((data, records), len(data)):
            self._has_overflowed = True
            self._end(records, "it is written too slowly")

    def drain(self, deadline: float) -> None:
        if not self._spool.drain(deadline):
            self._health.log("The end of the recording could not be written.")

    def _write_all(self, chunk: tuple[bytearray, int]) -> None:
        rest, records = memoryview(chunk[0]), chunk[1]
        if self._is_unwritable:
            self._health.lost("record_full", records)
            return
        try:
            while rest:
                rest = rest[self._target.write_some(rest) :]
        except OSError as error:
            self._is_unwritable = True
            self._end(records, reason(error))

    def _end(self, records: int, cause: str) -> None:
        self._health.lost("record_full", records)
        self._health.failed(PART, f"{cause}, so it ends here")
