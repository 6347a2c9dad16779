"""Tells a search of the address space from one bug, however many threads or restarts it has."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuwarden.model.bounded import BoundedCache

THRESHOLD = 16
WINDOW_SECONDS = 60
WINDOW_LIMIT = 4096
PROCESS_LIMIT = 64

_WINDOW = WINDOW_SECONDS * 10**9
_PAGE = 4 << 10
_BLOCK = 2 << 20  # CUDA aligns its mappings to this
_NEARBY = 1 << 30  # address space randomisation seldom moves a mapping by less


class Fault(NamedTuple):
    clock: int
    pid: int | None
    address: int | None


@dataclass(slots=True)
class _Window:
    latest: Fault
    places: dict[Hashable, Fault] = field(default_factory=dict)  # never more than the threshold
    pids: BoundedCache[int | None, bool] = field(
        default_factory=lambda: BoundedCache(PROCESS_LIMIT)
    )
    faults: int = 0
    is_reported: bool = False


class FaultBursts:
    """A burst is reported once, and ends after one quiet window."""

    def __init__(self) -> None:
        self._windows: BoundedCache[Hashable, _Window] = BoundedCache(WINDOW_LIMIT)

    def observe(self, key: Hashable, fault: Fault) -> list[Fault]:
        """The faults of the burst, if this one completes it."""
        window = self._windows.get(key)
        if window is None or abs(fault.clock - window.latest.clock) > _WINDOW:
            window = self._windows[key] = _Window(fault)
        place = _place(fault, window)
        window.latest = fault
        window.pids[fault.pid] = True
        window.faults += 1
        if window.is_reported:
            return []
        recent = {
            at: old for at, old in window.places.items() if abs(fault.clock - old.clock) <= _WINDOW
        }
        window.places = recent | {place: fault}
        window.is_reported = len(window.places) >= THRESHOLD
        return list(window.places.values()) if window.is_reported else []


def _place(fault: Fault, window: _Window) -> Hashable:
    """The same for the faults of a program that is restarted and meets the same bug."""
    is_new_process = fault.pid is None or not window.pids.get(fault.pid)
    if fault.address is None:
        # A fault ends a CUDA context, so a process that goes on faulting means to.
        return "exception" if is_new_process else ("exception", window.faults)
    before = window.latest.address
    if is_new_process and before is not None and abs(fault.address - before) > _NEARBY:
        return "offset", fault.address % _BLOCK // _PAGE
    return fault.address // _PAGE
