"""Reads what an OCI bundle's config.json says about its container."""

import errno
import os
from typing import NamedTuple, get_args

import msgspec

from gpuwarden.host.files import open_in_root, open_regular
from gpuwarden.model.records import DeclaredHook, Stage

SIZE_LIMIT = 16 << 20
HOOK_LIMIT = 128
LABEL_LIMIT = 1024

# containerd's names, then CRI-O's.
_IMAGE = ("io.kubernetes.cri.image-name", "io.kubernetes.cri-o.ImageName")
_POD = ("io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name")
_NAMESPACE = ("io.kubernetes.cri.sandbox-namespace", "io.kubernetes.pod.namespace")


class _Hook(msgspec.Struct):
    path: str = ""


class _Config(msgspec.Struct):
    hooks: dict[str, list[_Hook] | None] | None = None
    annotations: dict[str, str | None] | None = None


class Bundle(NamedTuple):
    image: str | None
    pod: str | None
    namespace: str | None
    hooks: list[DeclaredHook]


def read_bundle(runtime_pid: int, folder: bytes) -> Bundle:
    path = os.path.join(folder, b"config.json")
    try:
        file = open_in_root(runtime_pid, path)
    except OSError:  # the runtime has exited
        file = open_regular(path)
    with file:
        return parse_config(file.read(SIZE_LIMIT))


def parse_config(data: bytes) -> Bundle:
    try:
        config = msgspec.json.decode(data.decode("utf-8", "replace"), type=_Config)
    except (ValueError, RecursionError) as error:
        raise OSError(errno.EINVAL, "It is not an OCI configuration of up to 16 MiB") from error
    annotations = config.annotations or {}

    def label(names: tuple[str, ...]) -> str | None:
        return next((text[:LABEL_LIMIT] for name in names if (text := annotations.get(name))), None)

    hooks = [
        DeclaredHook(stage, hook.path[:LABEL_LIMIT])
        for stage in get_args(Stage)
        for hook in (config.hooks or {}).get(stage) or ()
    ]
    return Bundle(label(_IMAGE), label(_POD), label(_NAMESPACE), hooks[:HOOK_LIMIT])
