"""Tells cheaply whether anything has changed among some files and folders."""

import os
import time
from collections.abc import Iterable

from gpuwarden.host import root

# For what no stamp shows, such as a new link on the way to a folder.
LONGEST_SECONDS = 30.0
# A filesystem's clock is coarse: a second change this soon may leave the same stamp.
SETTLING_NS = 2 * 10**9

Stamp = tuple[int, int, int] | None


class Stamps:
    def __init__(self) -> None:
        self._paths: list[str] = []
        self._stamps: list[Stamp] = []
        self._expiry = 0.0

    def take(self, paths: Iterable[str], since_ns: int) -> None:
        """After a search that began at `since_ns`. A folder stands for the names in it."""
        self._paths = [*dict.fromkeys(map(root.reach, paths))]
        self._stamps = [*map(_stamp, self._paths)]
        newest = max((stamp[2] for stamp in self._stamps if stamp), default=0)
        is_settled = newest < since_ns - SETTLING_NS
        self._expiry = time.monotonic() + LONGEST_SECONDS if is_settled else 0.0

    def are_stale(self) -> bool:
        return time.monotonic() >= self._expiry or self._stamps != [*map(_stamp, self._paths)]


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_ctime_ns
