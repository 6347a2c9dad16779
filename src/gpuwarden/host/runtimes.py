"""Finds the container runtimes on this machine, and reads their command lines."""

import contextlib
import os
from typing import NamedTuple

from gpuwarden.host import root

NAMES = ("runc", "crun", "docker-runc", "crio-runc", "crio-crun", "runc.amd64", "runc.arm64")
FOLDERS = (
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
    "/usr/lib/cri-o-runc/sbin",
    "/usr/libexec/crio",
    "/snap/docker/current/bin",
    "/snap/microk8s/current/bin",
    "/var/lib/rancher/rke2/bin",
)
# k3s and RKE2 unpack each release into a folder of its own.
FOLDER_PATTERNS = ("/var/lib/rancher/k3s/data/*/bin", "/var/lib/rancher/rke2/data/*/bin")

# The verbs that run a workload or a hook.
VERBS = ("create", "run", "restore", "start", "exec", "delete")
_TAKES_VALUE = {
    *("log", "log-format", "log-level", "root", "criu", "rootless", "cgroup-manager"),
    *("bundle", "b", "console-socket", "pidfd-socket", "pid-file", "preserve-fds"),
    *("cwd", "env", "e", "user", "u", "additional-gids", "g", "process", "p", "process-label"),
    *("apparmor", "cap", "c", "cgroup"),
    *("image-path", "work-path", "manage-cgroups-mode", "empty-ns"),
    *("lsm-profile", "lsm-mount-context"),
}


class Invocation(NamedTuple):
    verb: str
    container_id: str
    bundle: bytes | None
    state_root: bytes | None = None


def find_runtimes() -> list[str]:
    """One path for each file. Links stay as they are: one to a memfd leads to no path."""
    unpacked = [folder for pattern in FOLDER_PATTERNS for folder in root.matching("/", pattern[1:])]
    found: dict[tuple[int, int], str] = {}
    for folder in dict.fromkeys([*os.get_exec_path(), *FOLDERS, *unpacked]):
        for path in (os.path.join(folder, name) for name in NAMES):
            if root.is_file(path):
                with contextlib.suppress(OSError):
                    status = os.stat(root.reach(path))
                    found.setdefault((status.st_dev, status.st_ino), path)
    return list(found.values())


def parse_invocation(arguments: list[bytes], cwd: bytes) -> Invocation | None:
    """Keeps nothing else of the command line, which can hold secrets (`exec --env`)."""
    words: list[bytes] = []
    bundle = state_root = b""
    remaining = iter(arguments[1:])
    for argument in remaining:
        if argument == b"--":
            continue
        if argument.startswith(b"-"):
            name, has_value, value = argument.lstrip(b"-").partition(b"=")
            if not has_value and os.fsdecode(name) in _TAKES_VALUE:
                value = next(remaining, b"")
            if name in (b"bundle", b"b"):
                bundle = value
            elif name == b"root":
                state_root = value
        else:
            words.append(argument)
    verb = os.fsdecode(words[0]) if words else ""
    if verb not in VERBS or len(words) < 2:
        return None
    has_bundle = verb in ("create", "run", "restore")
    return Invocation(
        verb,
        words[1].decode("utf-8", "backslashreplace"),
        os.path.normpath(os.path.join(cwd, bundle)) if has_bundle else None,
        os.path.join(cwd, state_root) if state_root and not has_bundle else None,
    )


def configured_rootfs(arguments: list[bytes], cwd: bytes) -> bytes | None:
    """The rootfs of `nvidia-container-cli configure`. Its other commands touch no container."""
    words = [argument for argument in arguments[1:] if not argument.startswith(b"-")]
    if b"configure" not in words[:-1]:
        return None
    return os.path.normpath(os.path.join(cwd, words[-1]))
