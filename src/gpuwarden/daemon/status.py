"""What the HTTP endpoints answer."""

import threading
import time
from collections.abc import Callable
from http import HTTPStatus

from gpuwarden.daemon import metrics
from gpuwarden.daemon.endpoints import Response

STALL_SECONDS = 30


class Status:
    def __init__(self) -> None:
        self.phase = "starting"
        self._snapshot: metrics.Snapshot | None = None
        self._progress = time.monotonic()
        self._rendering = threading.Lock()
        self._rendered: tuple[metrics.Snapshot | None, bytes] = (None, b"")

    @property
    def routes(self) -> dict[str, Callable[[], Response]]:
        return {"/metrics": self._metrics, "/healthz": self._liveness, "/readyz": self._readiness}

    def progressed(self, snapshot: metrics.Snapshot) -> None:
        self._snapshot, self._progress = snapshot, time.monotonic()

    def _metrics(self) -> Response:
        snapshot = self._snapshot
        if snapshot is None:
            return self._readiness()
        with self._rendering:  # once for each snapshot, however often it is asked for
            if self._rendered[0] is not snapshot:
                self._rendered = (snapshot, metrics.exposition(snapshot))
            return Response(HTTPStatus.OK, self._rendered[1], metrics.CONTENT_TYPE)

    def _liveness(self) -> Response:
        """A failing disk or receiver does not count, since a restart would not mend it."""
        stalled = time.monotonic() - self._progress
        if stalled > STALL_SECONDS:
            return _unavailable(f"no progress for {stalled:.0f} s")
        return Response(HTTPStatus.OK, b"ok\n")

    def _readiness(self) -> Response:
        return self._liveness() if self.phase == "watching" else _unavailable(self.phase)


def _unavailable(why: str) -> Response:
    return Response(HTTPStatus.SERVICE_UNAVAILABLE, f"{why}\n".encode())
