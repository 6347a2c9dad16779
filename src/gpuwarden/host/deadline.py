"""Runs reads that a workload can stall, through FUSE or userfaultfd, without stalling with them."""

import errno
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")

SECONDS = 2.0
STALLED_LIMIT = 4


class Deadline:
    """A stalled read cannot be cancelled. With a few of them outstanding, new ones are refused."""

    def __init__(self, seconds: float = SECONDS) -> None:
        self._seconds = seconds
        self._slots = threading.Semaphore(STALLED_LIMIT)

    def run(self, work: Callable[[], Result]) -> Result:
        if not self._slots.acquire(blocking=False):
            raise OSError(errno.EBUSY, "Earlier reads have not returned")
        future: Future[Result] = Future()

        def attempt() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
            finally:
                self._slots.release()

        threading.Thread(target=attempt, daemon=True).start()
        try:
            return future.result(self._seconds)
        except TimeoutError as error:
            raise OSError(errno.ETIMEDOUT, "The read did not return in time") from error
