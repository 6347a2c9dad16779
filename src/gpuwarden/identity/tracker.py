"""Ties each pid to its process and container."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from gpuwarden.identity.cgroups import container_id_in
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.identity import Actor, Container, Process
from gpuwarden.model.records import DeclaredHook, ProcessInfo, Rootfs, RuntimeStart

PROCESS_LIMIT = 65536
START_LIMIT = 8192
CREATING_VERBS = ("create", "run", "restore")


@dataclass(slots=True)
class _Start:
    container: Container
    hooks_to_come: list[DeclaredHook] = field(default_factory=list)


class IdentityTracker:
    def __init__(self) -> None:
        self._processes: BoundedCache[int, tuple[Process, _Start | None]] = BoundedCache(
            PROCESS_LIMIT
        )
        self._starts: BoundedCache[int, _Start] = BoundedCache(START_LIMIT)
        self._containers: BoundedCache[str, _Start] = BoundedCache(START_LIMIT)

    @property
    def evictions(self) -> int:
        return self._processes.evictions

    def runtime_started(self, record: RuntimeStart) -> None:
        # `exec`, `start` and `delete` name no bundle, and continue the story of `create`.
        start = None if record.verb in CREATING_VERBS else self._containers.get(record.container_id)
        if start is None:
            container = Container(
                record.container_id, record.image, record.pod, record.namespace, record.bundle
            )
            start = self._containers[record.container_id] = _Start(container, list(record.hooks))
        self._starts[record.start_id] = start

    def rootfs_found(self, record: Rootfs) -> None:
        start = self._starts.get(record.start_id)
        if start and start.container.rootfs is None:
            start.container = replace(start.container, rootfs=record.path)

    def process_seen(self, record: ProcessInfo) -> None:
        role = record.role
        start = self._starts.get(record.start_id)
        if start is None:
            start = self._start_by_cgroup(record)
            if start and role == "host":
                role = "workload"
        process = Process(record.pid, record.comm, record.exe, record.ppid, record.uid, role)
        self._processes[record.pid] = (process, start)

    def process_exited(self, pid: int) -> None:
        self._processes.pop(pid)

    def actor(self, pid: int | None) -> Actor:
        known = None if pid is None else self._processes.get(pid)
        if known is None:
            return Actor(Process(pid), None)
        process, start = known
        return Actor(process, start.container if start else None)

    def hooks_to_come(self, pid: int) -> list[DeclaredHook]:
        """The hooks that the process's bundle declares, less those the caller has removed."""
        known = self._processes.get(pid)
        return known[1].hooks_to_come if known and known[1] else []

    def _start_by_cgroup(self, record: ProcessInfo) -> _Start | None:
        cgroup = record.cgroup or ""
        container_id = container_id_in(cgroup)
        if container_id is None and record.role == "workload":
            # Known to be contained, though its start was lost or forgotten.
            container_id = cgroup.rpartition("/")[2] or "unknown"
        if container_id is None:
            return None
        return self._containers.get(container_id) or _Start(Container(container_id))
