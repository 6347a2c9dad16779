"""Reads what an OCI bundle's config.json says about its container."""

import errno
import os
from dataclasses import dataclass, field
from typing import TypeVar, get_args

import msgspec

from gpuwarden.model.records import LOADER_VARIABLES, DeclaredHook, Stage

SIZE_LIMIT = 16 << 20
HOOK_LIMIT = 1024
LABEL_LIMIT = 1024
VARIABLE_LIMIT = 4095  # as the sensor cuts them

# containerd's names, then CRI-O's.
_IMAGE = ("io.kubernetes.cri.image-name", "io.kubernetes.cri-o.ImageName")
_POD = ("io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name")
_NAMESPACE = ("io.kubernetes.cri.sandbox-namespace", "io.kubernetes.pod.namespace")

Shape = TypeVar("Shape")


class _Path(msgspec.Struct):
    path: str = ""


class _Mount(msgspec.Struct):
    destination: str = ""
    source: str | None = None


class _Process(msgspec.Struct):
    env: list[str] | None = None


class _Linux(msgspec.Struct, rename="camel"):
    cgroups_path: str | None = None


class _Config(msgspec.Struct):
    hooks: dict[str, list[_Path] | None] | None = None
    annotations: dict[str, str | None] | None = None
    root: _Path | None = None
    process: _Process | None = None
    mounts: list[_Mount] | None = None
    linux: _Linux | None = None


@dataclass
class Bundle:
    folder: str | None = None
    image: str | None = None
    pod: str | None = None
    namespace: str | None = None
    rootfs: str | None = None
    cgroup: str = ""
    hosts_file: str = ""  # where the engine keeps the container's /etc/hosts
    hooks: list[DeclaredHook] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)

    def take_labels(self, labels: dict[str, str | None], image: str | None = None) -> None:
        def label(names: tuple[str, ...]) -> str | None:
            return next((text[:LABEL_LIMIT] for name in names if (text := labels.get(name))), None)

        self.image = self.image or label(_IMAGE) or (image[:LABEL_LIMIT] if image else None)
        self.pod = self.pod or label(_POD)
        self.namespace = self.namespace or label(_NAMESPACE)


def decode(data: bytes, shape: type[Shape]) -> Shape:
    try:
        return msgspec.json.decode(data.decode("utf-8", "replace"), type=shape)
    except (ValueError, RecursionError) as error:
        raise OSError(errno.EINVAL, "It is not the expected JSON, of up to 16 MiB") from error


def parse_config(data: bytes, folder: str) -> Bundle:
    config = decode(data, _Config)
    bundle = Bundle(folder)
    bundle.take_labels(config.annotations or {})
    if config.root and "\0" not in config.root.path:
        bundle.rootfs = os.path.normpath(os.path.join(folder, config.root.path))[:VARIABLE_LIMIT]
    bundle.cgroup = (config.linux.cgroups_path if config.linux else None) or ""
    for mount in config.mounts or ():
        if mount.destination in ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf"):
            bundle.hosts_file = mount.source or ""
    bundle.hooks = [
        DeclaredHook(stage, hook.path[:LABEL_LIMIT])
        for stage in get_args(Stage)
        for hook in (config.hooks or {}).get(stage) or ()
    ][:HOOK_LIMIT]
    # The last of two assignments is the one that runc passes on.
    assignments = {
        name: text.encode()[:VARIABLE_LIMIT].decode("utf-8", "backslashreplace")
        for text in (config.process.env if config.process else None) or ()
        if (name := text.partition("=")[0]) in LOADER_VARIABLES
    }
    bundle.variables = list(assignments.values())
    return bundle
