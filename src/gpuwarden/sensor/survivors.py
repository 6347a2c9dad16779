"""Finds the processes that a hook leaves running."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from gpuwarden.host import procfs
from gpuwarden.model.records import HookSurvivor, Loss, ProcessInfo, Record
from gpuwarden.sensor.text_samples import TextSample

# Helpers that die with their parent take a moment to do so.
GRACE_SECONDS = 1.0
CHILD_LIMIT = 16384


@dataclass(slots=True)
class _Child:
    hook_pid: int
    start_id: int
    is_announced: bool = False


class Survivors:
    def __init__(self) -> None:
        self._children: dict[int, _Child] = {}
        self._by_hook: dict[int, set[int]] = {}
        self._ended_hooks: deque[tuple[float, int]] = deque(maxlen=CHILD_LIMIT)
        self._untracked = 0

    def forked(self, sample: TextSample) -> None:
        self._forget(sample.related_pid)
        if len(self._children) >= CHILD_LIMIT:
            self._untracked += 1
            return
        self._children[sample.related_pid] = _Child(sample.hook_pid, sample.start_id)
        self._by_hook.setdefault(sample.hook_pid, set()).add(sample.related_pid)

    def announced(self, pid: int) -> None:
        if child := self._children.get(pid):
            child.is_announced = True

    def exited(self, pid: int) -> None:
        self._forget(pid)
        if pid in self._by_hook:
            self._ended_hooks.append((time.monotonic() + GRACE_SECONDS, pid))

    def due(self, is_last_call: bool = False) -> Iterator[Record]:
        while self._ended_hooks and (is_last_call or self._ended_hooks[0][0] <= time.monotonic()):
            deadline, hook_pid = self._ended_hooks.popleft()
            pids = sorted(self._by_hook.pop(hook_pid, ()))
            if any(map(procfs.is_running, pids)):
                time.sleep(max(0, deadline - time.monotonic()))
            for pid in pids:
                child = self._children.pop(pid)
                if not procfs.is_running(pid):
                    continue
                if not child.is_announced:
                    comm, exe = procfs.program_of(pid)
                    yield ProcessInfo(pid, comm, exe, role="hook", start_id=child.start_id)
                yield HookSurvivor(time.time_ns(), pid, hook_pid)
        if self._untracked:
            yield Loss("hook_children_untracked", self._untracked, "hooks", time.time_ns())
            self._untracked = 0

    def _forget(self, pid: int) -> None:
        if child := self._children.pop(pid, None):
            siblings = self._by_hook[child.hook_pid]
            siblings.discard(pid)
            if not siblings:
                del self._by_hook[child.hook_pid]
