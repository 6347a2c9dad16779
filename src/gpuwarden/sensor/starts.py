"""Looks up the container behind each runtime invocation, and behind processes that had none."""

import contextlib
import os
from collections.abc import Iterator

from gpuwarden.host import cgroups, paths, runtimes
from gpuwarden.host.bundles import Bundle
from gpuwarden.host.deadline import Deadline
from gpuwarden.host.engines import Engines
from gpuwarden.model import records
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.cgroups import container_id_in, pod_uid_in
from gpuwarden.model.errors import reason
from gpuwarden.model.records import Record
from gpuwarden.model.text import as_text
from gpuwarden.sensor.layouts import Launcher, Tag
from gpuwarden.sensor.text_samples import TextSample

START_LIMIT = 8192


class Starts:
    def __init__(self) -> None:
        self._deadline = Deadline()
        self._containers: BoundedCache[int, str] = BoundedCache(START_LIMIT)
        self._rootfs: BoundedCache[str, bytes] = BoundedCache(START_LIMIT)  # empty if unknown
        self._queries: BoundedCache[int, bool] = BoundedCache(START_LIMIT)
        self._before_watch: set[str] = set()

    def watch_began(self) -> None:
        self._before_watch = cgroups.running_containers()

    def rootfs_of(self, start_id: int) -> bytes | None:
        rootfs = self._rootfs.get(self._containers.get(start_id) or "")
        return rootfs if rootfs and rootfs != b"/" else None

    def is_query(self, start_id: int) -> bool:
        """True for the likes of `nvidia-container-cli info`, which act for no container."""
        return bool(self._queries.get(start_id))

    def began(self, sample: TextSample) -> Iterator[Record]:
        arguments, cwd = sample.strings.get(Tag.ARGUMENT, []), sample.path()
        if sample.number == Launcher.CLI:
            yield from self._cli_began(sample, runtimes.configured_rootfs(arguments, cwd))
        elif invocation := runtimes.parse_invocation(arguments, cwd):
            yield from self._runtime_began(sample, invocation)

    def rootfs_found(self, sample: TextSample) -> Record:
        if container_id := self._containers.get(sample.start_id):
            self._rootfs[container_id] = sample.path()
        return records.Rootfs(sample.start_id, as_text(sample.path()))

    def introduce(self, process: records.ProcessInfo) -> Iterator[Record]:
        """The process's container, if nothing has described it yet."""
        cgroup = process.cgroup or ""
        container_id = None if self._containers.get(process.start_id) else container_id_in(cgroup)
        if container_id is None or self._rootfs.get(container_id) is not None:
            return
        cause: records.Unseen = "not_recorded" if process.start_id else "unknown_runtime"
        if container_id in self._before_watch:
            cause = "before_watch"
        bundle = Bundle()
        with contextlib.suppress(OSError):
            bundle = self._deadline.run(lambda: Engines().find(container_id))
        self._rootfs[container_id] = os.fsencode(bundle.rootfs or "")
        yield records.ContainerFound(
            container_id,
            cause,
            _text(bundle.folder),
            bundle.image,
            bundle.pod,
            bundle.namespace,
            _text(bundle.rootfs),
            pod_uid_in(cgroup, container_id),
        )

    def _runtime_began(
        self, sample: TextSample, invocation: runtimes.Invocation
    ) -> Iterator[Record]:
        verb, container_id, folder, state_root = invocation
        engines = Engines(sample.pid)
        bundle = Bundle(os.fsdecode(folder) if folder else None)
        is_new = folder or self._rootfs.get(container_id) is None
        try:
            if folder:
                name = os.fsdecode(folder)
                bundle = self._deadline.run(lambda: engines.describe(container_id, name))
            elif is_new:
                root = os.fsdecode(state_root) if state_root else None
                bundle = self._deadline.run(lambda: engines.find(container_id, root))
        except OSError as error:
            yield records.Gap(
                f"A container's config.json could not be read ({reason(error)}), "
                "so its image, pod and some hook stages are unknown."
            )
        if is_new:
            self._rootfs[container_id] = os.fsencode(bundle.rootfs or "")
        self._containers[sample.start_id] = container_id
        yield records.RuntimeStart(
            sample.start_id,
            verb,
            container_id,
            _text(bundle.folder),
            bundle.image,
            bundle.pod,
            bundle.namespace,
            bundle.hooks,
            _text(bundle.rootfs),
            pod_uid_in(bundle.cgroup, container_id),
            bundle.variables,
        )

    def _cli_began(self, sample: TextSample, given: bytes | None) -> Iterator[Record]:
        """Enroot and LXC give no id, so the rootfs stands for one."""
        if given is None:
            self._queries[sample.start_id] = True
            return
        rootfs, read = given, paths.link_reader(sample.pid, 0)
        with contextlib.suppress(OSError):
            rootfs = self._deadline.run(lambda: paths.follow(b"/", b"/", given, False, read)).path
        container_id = self._containers[sample.start_id] = as_text(rootfs)
        self._rootfs[container_id] = rootfs
        yield records.RuntimeStart(sample.start_id, "configure", container_id, rootfs=container_id)


def _text(path: str | None) -> str | None:
    return as_text(path) if path else None
