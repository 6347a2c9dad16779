"""Tells the kernel which container is behind each runtime invocation and each cgroup."""

import contextlib
import os
from collections.abc import Callable

from gpuwarden.host import cgroups, procfs
from gpuwarden.host.bundles import Bundle
from gpuwarden.host.deadline import Deadline
from gpuwarden.host.engines import Engines
from gpuwarden.model import records
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.cgroups import container_id_in, pod_uid_in
from gpuwarden.model.identity import Container
from gpuwarden.model.text import as_text
from gpuwarden.sensor.enforce_tables import DecisionTables
from gpuwarden.sensor.enforcer import CONTAINER_LIMIT

# Each sort of key has its own share, so that health checks by `exec` push out no container.
SHARE = CONTAINER_LIMIT // 4
TABLE_FULL = "The kernel's table is full, so some containers are judged as if they had no labels."


class DescribedContainers:
    def __init__(self, tables: DecisionTables, note: Callable[[str], None]) -> None:
        self._tables = tables
        self._note = note
        self._known: BoundedCache[str, Container] = BoundedCache(CONTAINER_LIMIT)
        # From a key to its container's id, the oldest first.
        self._creations: dict[int, str] = {}
        self._visits: dict[int, str] = {}
        self._cgroups: dict[int, str] = {}
        self._roots = {mount.point for mount in procfs.mounts() if mount.type == "cgroup2"}

    def describe_running(self) -> None:
        deadline = Deadline()
        for root in self._roots:
            for folder, below, _ in os.walk(root):
                if container_id := container_id_in(folder):
                    below.clear()
                    bundle = _bundle_of(container_id, deadline)
                    labels = (bundle.image, bundle.pod, bundle.namespace)
                    place = as_text(bundle.folder) if bundle.folder else None
                    pod_uid = pod_uid_in(folder, container_id)
                    container = Container(container_id, *labels, place, pod_uid=pod_uid)
                    self._known[container_id] = container
                    self._describe_cgroup(folder, container)

    def observe(self, record: records.Record) -> None:
        if isinstance(record, records.RuntimeStart):
            self._runtime_started(record)
        elif isinstance(record, records.ContainerFound):
            self._known[record.container_id] = _container(record)
        elif isinstance(record, records.ProcessInfo) and record.cgroup:
            self._process_seen(record.cgroup)

    def _runtime_started(self, record: records.RuntimeStart) -> None:
        is_new = record.verb in records.CREATING_VERBS
        container = None if is_new else self._known.get(record.container_id)
        container = self._known[record.container_id] = container or _container(record)
        self._describe(self._creations if is_new else self._visits, record.start_id, container)

    def _process_seen(self, cgroup: str) -> None:
        """The cgroup still tells the container when its start is forgotten, or was never seen."""
        container = self._known.get(container_id_in(cgroup) or "")
        if container is None:
            return
        while container_id_in(os.path.dirname(cgroup)):
            cgroup = os.path.dirname(cgroup)
        for root in self._roots:
            self._describe_cgroup(root + cgroup, container)

    def _describe_cgroup(self, folder: str, container: Container) -> None:
        with contextlib.suppress(OSError):  # it has gone
            self._describe(self._cgroups, os.stat(folder).st_ino, container)

    def _describe(self, share: dict[int, str], key: int, container: Container) -> None:
        share.pop(key, None)
        share[key] = container.id
        if len(share) > SHARE:
            self._forget_ended(share)
        try:
            self._tables.describe(key, container)
        except OSError:
            self._note(TABLE_FULL)

    def _forget_ended(self, share: dict[int, str]) -> None:
        """Those whose cgroup has gone go first: a container may run for months without a record."""
        running = cgroups.running_containers()
        ended_first = sorted(list(share)[:-1], key=lambda key: share[key] in running)
        for key in ended_first[: SHARE // 4]:
            del share[key]
            self._tables.forget(key)


def _bundle_of(container_id: str, deadline: Deadline) -> Bundle:
    try:
        return deadline.run(lambda: Engines().find(container_id))
    except OSError:
        return Bundle()


def _container(record: records.RuntimeStart | records.ContainerFound) -> Container:
    labels = (record.image, record.pod, record.namespace, record.bundle)
    return Container(record.container_id, *labels, pod_uid=record.pod_uid)
