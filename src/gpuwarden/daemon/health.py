"""What is failing, for the log, the metrics and the operator's own alerting."""

import contextlib
import os
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass

from gpuwarden.daemon.spool import Spool
from gpuwarden.outputs.escape import printable

LOG_BYTES = 1 << 16
# A part that fails and recovers all the time is mentioned this often, and no more.
LOG_SECONDS = 60
NOTICE_SECONDS = 600


@dataclass
class _Part:
    failing_since: float | None = None
    is_logged: bool = False
    is_noticed: bool = False
    next_log: float = 0
    next_notice: float = 0


class Health:
    """For any thread. A part is named as a sentence would begin: "The store"."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._parts: dict[str, _Part] = {}
        self._losses = Counter[str]()
        self._log = Spool[bytes]("log", _write_log, LOG_BYTES)
        self.notices = deque[str]()  # each is to become a finding

    def log(self, sentence: str) -> None:
        line = f"gpuwarden: {printable(sentence)}\n".encode()
        self._log.offer(line, len(line))

    def failed(self, name: str, cause: str, patience: float = 0) -> None:
        """The failure becomes a finding once it has lasted for `patience` seconds."""
        now = time.monotonic()
        sentence = f"{name} is failing: {cause}."
        with self._lock:
            part = self._parts.setdefault(name, _Part())
            part.failing_since = part.failing_since or now
            if not part.is_logged and now >= part.next_log:
                part.is_logged, part.next_log = True, now + LOG_SECONDS
                self.log(sentence)
            if not part.is_noticed and now >= max(part.next_notice, part.failing_since + patience):
                part.is_noticed, part.next_notice = True, now + NOTICE_SECONDS
                self.notices.append(sentence)

    def worked(self, name: str) -> None:
        with self._lock:
            if part := self._parts.get(name):
                if part.is_logged:
                    self.log(f"{name} works again.")
                part.failing_since, part.is_logged, part.is_noticed = None, False, False

    def is_up(self, name: str) -> bool:
        return self._parts.get(name, _Part()).failing_since is None

    def lost(self, cause: str, count: int) -> None:
        with self._lock:
            self._losses[cause] += count

    def losses(self) -> Counter[str]:
        with self._lock:
            return +self._losses

    def drain(self, deadline: float) -> None:
        self._log.drain(deadline)


def _write_log(line: bytes) -> None:
    with contextlib.suppress(OSError):
        os.write(2, line)
