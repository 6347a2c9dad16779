"""Ties each pid to its process and container."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.cgroups import container_id_in
from gpuwarden.model.identity import Actor, Container, Declared, Process
from gpuwarden.model.records import (
    CREATING_VERBS,
    ContainerFound,
    ProcessInfo,
    Rootfs,
    RuntimeStart,
    Unseen,
)

PROCESS_LIMIT = 65536
START_LIMIT = 8192


@dataclass(slots=True)
class _Start:
    container: Container
    declared: Declared = field(default_factory=lambda: Declared([], []))
    unseen: Unseen | None = None


class IdentityTracker:
    def __init__(self) -> None:
        self._processes: BoundedCache[int, tuple[Actor, _Start | None]] = BoundedCache(
            PROCESS_LIMIT
        )
        self._starts: BoundedCache[int, _Start] = BoundedCache(START_LIMIT)
        self._containers: BoundedCache[str, _Start] = BoundedCache(START_LIMIT)

    @property
    def evictions(self) -> int:
        return self._processes.evictions

    def runtime_started(self, record: RuntimeStart) -> None:
        # `exec`, `start` and `delete` name no bundle, and continue the story of `create`.
        is_new = record.verb in CREATING_VERBS
        start = None if is_new else self._containers.get(record.container_id)
        if start is None:
            hooks = [hook for hook in record.hooks if is_new or hook.stage.startswith("post")]
            start = _Start(_container(record), Declared(hooks, record.variables))
            self._containers[record.container_id] = start
        self._starts[record.start_id] = start

    def container_found(self, record: ContainerFound) -> None:
        self._containers[record.container_id] = _Start(_container(record), unseen=record.cause)

    def rootfs_found(self, record: Rootfs) -> None:
        if start := self._starts.get(record.start_id):
            start.container = replace(start.container, rootfs=record.path)

    def process_seen(self, record: ProcessInfo) -> None:
        role = record.role
        start = self._starts.get(record.start_id)
        if start is None:
            start = self._start_by_cgroup(record)
            if start and role == "host":
                role = "workload"
        process = Process(
            record.pid, record.comm, record.exe, record.ppid, record.uid, role, record.admin
        )
        self._processes[record.pid] = (Actor(process, start.container if start else None), start)

    def process_exited(self, pid: int) -> None:
        self._processes.pop(pid)

    def actor(self, pid: int | None) -> Actor:
        known = None if pid is None else self._processes.get(pid)
        if known is None:
            return Actor(Process(pid), None)
        actor, start = known
        if start is None or start.container is actor.container:
            return actor
        actor = Actor(actor.process, start.container)  # its rootfs has been found since
        self._processes[actor.process.pid or 0] = (actor, start)
        return actor

    def declared(self, pid: int) -> Declared:
        start = self._start_of(pid)
        return start.declared if start else Declared([], [])

    def take_unseen(self, pid: int | None) -> Unseen | None:
        """Why the start of the process's container was missed, once for each container."""
        start = self._start_of(pid)
        if start is None:
            return None
        cause, start.unseen = start.unseen, None
        return cause

    def _start_of(self, pid: int | None) -> _Start | None:
        known = None if pid is None else self._processes.get(pid)
        return known[1] if known else None

    def _start_by_cgroup(self, record: ProcessInfo) -> _Start | None:
        cgroup = record.cgroup or ""
        container_id = container_id_in(cgroup)
        if container_id is None and record.role == "workload":
            # Known to be contained, though its start was lost or forgotten.
            container_id = cgroup.rpartition("/")[2] or "unknown"
        if container_id is None:
            return None
        return self._containers.get(container_id) or _Start(Container(container_id))


def _container(record: RuntimeStart | ContainerFound) -> Container:
    labels = (record.image, record.pod, record.namespace)
    return Container(record.container_id, *labels, record.bundle, record.rootfs, record.pod_uid)
