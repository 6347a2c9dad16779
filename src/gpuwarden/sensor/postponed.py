"""Loads whose images are still to be read from their processes."""

from collections import Counter, deque
from collections.abc import Hashable
from typing import NamedTuple

from gpuwarden.model.records import ModuleLoad

LIMIT_BYTES = 48 << 20  # one tenant may take half
ENTRY_BYTES = 700


class Postponed(NamedTuple):
    load: ModuleLoad
    tenant: Hashable
    address: int

    @property
    def cost(self) -> int:
        return ENTRY_BYTES + len(self.load.source or "")


class PostponedLoads:
    def __init__(self) -> None:
        self._queues: dict[int, deque[Postponed]] = {}  # processes, in the order of their turns
        self._bytes: Counter[Hashable] = Counter()

    def __contains__(self, pid: int) -> bool:
        return pid in self._queues

    def add(self, entry: Postponed) -> bool:
        is_greedy = self._bytes[entry.tenant] + entry.cost > LIMIT_BYTES // 2
        if is_greedy or self._bytes.total() + entry.cost > LIMIT_BYTES:
            return False
        self._bytes[entry.tenant] += entry.cost
        self._queues.setdefault(entry.load.pid, deque()).append(entry)
        return True

    def oldest(self) -> list[Postponed]:
        """One of each process."""
        return [queue[0] for queue in self._queues.values()]

    def take(self, pid: int) -> Postponed:
        queue = self._queues.pop(pid)
        entry = queue.popleft()
        if queue:
            self._queues[pid] = queue
        self._bytes[entry.tenant] -= entry.cost
        if not self._bytes[entry.tenant]:
            del self._bytes[entry.tenant]
        return entry
