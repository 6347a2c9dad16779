"""Says when a process has a GPU context, and none of its code was seen."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.events.device import CodeUnseen
from gpuwarden.model.events.driver import ContextCreated

PROCESS_LIMIT = 16384
# A lazy runtime loads its first module at the first launch.
GRACE = timedelta(seconds=60)


class UnseenCode:
    def __init__(self) -> None:
        self._settled: BoundedCache[int, bool] = BoundedCache(PROCESS_LIMIT)
        self._waiting: dict[int, ContextCreated] = {}  # oldest first
        self.count = 0

    def context_created(self, context: ContextCreated) -> Iterator[CodeUnseen]:
        pid = context.process.pid
        if pid is not None and not context.graphics and not self._settled.get(pid):
            self._waiting.setdefault(pid, context)
        if len(self._waiting) > PROCESS_LIMIT:
            yield self._report(next(iter(self._waiting)))

    def load_seen(self, pid: int) -> None:
        self._settled[pid] = True
        self._waiting.pop(pid, None)

    def process_exited(self, pid: int) -> list[CodeUnseen]:
        events = [self._report(pid)] if pid in self._waiting else []
        self._settled.pop(pid)
        return events

    def due(self, now: datetime | None) -> Iterator[CodeUnseen]:
        """With no time, all that are waiting."""
        while self.is_due(now):
            yield self._report(next(iter(self._waiting)))

    def is_due(self, now: datetime | None) -> bool:
        oldest = next(iter(self._waiting.values()), None)
        return oldest is not None and not (now and oldest.time and now - oldest.time < GRACE)

    def _report(self, pid: int) -> CodeUnseen:
        context = self._waiting.pop(pid)
        self._settled[pid] = True
        self.count += 1
        return CodeUnseen(
            time=context.time,
            process=context.process,
            container=context.container,
            gpu=context.gpu,
            libcuda=context.libcuda,
        )
