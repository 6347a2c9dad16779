"""Finds copies of libcuda, and the places in them where GPU code is loaded."""

import os
import platform
from typing import BinaryIO

from gpuwarden.host import root
from gpuwarden.host.exports import exported_functions
from gpuwarden.host.libcuda_calls import LOADS, describe_call

FUNCTION_PREFIX = b"cu"
FILE_PREFIX = "libcuda.so"
FOLDERS = (
    f"/usr/lib/{platform.machine()}-linux-gnu",
    f"/usr/lib/{platform.machine()}-linux-gnu/nvidia/current",
    "/usr/lib64",
    "/usr/lib",
    "/usr/lib/wsl/lib",
    "/usr/local/cuda/compat",
    "/usr/local/nvidia/lib64",
    "/home/kubernetes/bin/nvidia/lib64",
    f"/run/nvidia/driver/usr/lib/{platform.machine()}-linux-gnu",
    "/run/nvidia/driver/usr/lib64",
    "/run/opengl-driver/lib",
)
LOADER_CACHE = "/etc/ld.so.cache"


def find_host_libcudas() -> list[str]:
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), *FOLDERS]
    paths = [path for folder in folders for path in root.matching(folder, f"{FILE_PREFIX}*")]
    paths += _in_loader_cache()
    return sorted({root.reach(root.real_path(path)) for path in paths if root.is_file(path)})


def is_libcuda(path: bytes) -> bool:
    return os.path.basename(path).startswith(FILE_PREFIX.encode())


def load_function_offsets(file: BinaryIO) -> dict[str, int]:
    return {
        name: offset
        for name, offset in exported_functions(file.fileno(), FUNCTION_PREFIX).items()
        if (call := describe_call(name)) and call.action in LOADS
    }


def _in_loader_cache() -> list[str]:
    try:
        with open(root.reach(LOADER_CACHE), "rb") as cache:
            strings = cache.read().split(b"\0")
    except OSError:
        return []
    return [os.fsdecode(text) for text in strings if text.startswith(b"/") and is_libcuda(text)]
