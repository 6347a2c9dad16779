"""Describes a container from the files of its runtime and engine. No engine is contacted."""

import contextlib
import errno
import glob
import os
import re

import msgspec

from gpuwarden.host.bundles import SIZE_LIMIT, Bundle, decode, parse_config
from gpuwarden.host.files import open_in_root, open_regular

HOST_ROOT = "/proc/1/root"  # for a monitor that runs in a container itself
BUNDLE_PATTERNS = (
    "/run/containerd/io.containerd.runtime.v2.task/*/{}",
    "/run/k3s/containerd/io.containerd.runtime.v2.task/*/{}",
    "/run/docker/containerd/daemon/io.containerd.runtime.v2.task/*/{}",
    "/var/snap/microk8s/common/run/containerd/io.containerd.runtime.v2.task/*/{}",
    "/run/containers/storage/*-containers/{}/userdata",
    "/var/lib/containers/storage/*-containers/{}/userdata",
)
STATE_ROOTS = ("/run/runc", "/run/crun")
DOCKER_CONTAINERS = "/var/lib/docker/containers"

_PLAIN_ID = re.compile(r"[\w+][\w+.-]*", re.ASCII)


class _DockerConfig(msgspec.Struct, rename="pascal"):
    image: str | None = None
    labels: dict[str, str | None] | None = None


class _DockerContainer(msgspec.Struct, rename="pascal"):
    config: _DockerConfig


class _StoredContainer(msgspec.Struct):
    id: str = ""
    metadata: str = "{}"


class _StoredMetadata(msgspec.Struct, rename="kebab"):
    image_name: str | None = None


class _RuncConfig(msgspec.Struct):
    labels: list[str] | None = None


class _State(msgspec.Struct):
    bundle: str | None = None  # crun's
    config: _RuncConfig | None = None


class Engines:
    def __init__(self, viewer: int | None = None) -> None:
        """Files are looked for as the process `viewer` sees them, while that lives."""
        self._viewer = viewer

    def describe(self, container_id: str, folder: str) -> Bundle:
        bundle = parse_config(self._read(f"{folder}/config.json"), folder)
        if not bundle.image and _PLAIN_ID.fullmatch(container_id):
            with contextlib.suppress(OSError):
                self._add_from_docker(bundle, container_id)
        if not bundle.image and folder.endswith(f"-containers/{container_id}/userdata"):
            self._add_from_storage(bundle, container_id, folder.rsplit("/", 2)[0])
        return bundle

    def find(self, container_id: str, state_root: str | None = None) -> Bundle:
        """For a container that exists already. Empty if no engine knows it."""
        if not _PLAIN_ID.fullmatch(container_id):
            return Bundle()
        folders = [
            folder
            for root in ([state_root] if state_root else STATE_ROOTS)
            if (folder := self._bundle_in_state(f"{root}/{container_id}"))
        ]
        folders += [
            folder.removeprefix(prefix)
            for prefix in ("", HOST_ROOT)
            for pattern in BUNDLE_PATTERNS
            for folder in glob.glob(prefix + pattern.format(container_id))
        ]
        for folder in folders:
            with contextlib.suppress(OSError):
                return self.describe(container_id, folder)
        return Bundle()

    def _bundle_in_state(self, folder: str) -> str | None:
        for name in ("state.json", "status"):
            with contextlib.suppress(OSError):
                state = decode(self._read(f"{folder}/{name}"), _State)
                labels = (state.config.labels if state.config else None) or []
                # runc puts its own label after the user's annotations.
                named = [label for label in labels if label.startswith("bundle=")]
                return named[-1].removeprefix("bundle=") if named else state.bundle
        return None

    def _add_from_docker(self, bundle: Bundle, container_id: str) -> None:
        folder = os.path.dirname(bundle.hosts_file)  # shows a data root that was moved
        if not folder.endswith(f"/containers/{container_id}"):
            folder = f"{DOCKER_CONTAINERS}/{container_id}"
        config = decode(self._read(f"{folder}/config.v2.json"), _DockerContainer).config
        bundle.take_labels(config.labels or {}, config.image)

    def _add_from_storage(self, bundle: Bundle, container_id: str, store: str) -> None:
        for name in ("containers.json", "volatile-containers.json"):
            with contextlib.suppress(OSError):
                for stored in decode(self._read(f"{store}/{name}"), list[_StoredContainer]):
                    if stored.id == container_id:
                        metadata = decode(stored.metadata.encode(), _StoredMetadata)
                        bundle.take_labels({}, metadata.image_name)

    def _read(self, path: str) -> bytes:
        if "\0" in path:
            raise OSError(errno.EINVAL, "Its name is not a path")
        for pid in filter(None, (self._viewer, os.getpid(), 1)):
            with contextlib.suppress(OSError), open_in_root(pid, os.fsencode(path)) as file:
                return file.read(SIZE_LIMIT)
        with open_regular(path) as file:  # through a magic link, or to say why not
            return file.read(SIZE_LIMIT)
