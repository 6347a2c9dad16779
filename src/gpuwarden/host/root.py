"""The host's files, for a monitor that runs in a container and has other files at those paths.

GPUWARDEN_HOST_ROOT says where they are, usually /proc/1/root. Paths are kept as the host spells
them, and `reach` gives the one to open.
"""

import glob
import os

ROOT = os.environ.get("GPUWARDEN_HOST_ROOT", "").rstrip("/")
LINK_LIMIT = 40  # the kernel's own


def reach(path: str) -> str:
    """A path in /proc is left alone: with the host's PIDs it is the host's already."""
    return ROOT + real_path(path) if ROOT and not path.startswith("/proc/") else path


def real_path(path: str) -> str:
    """The kernel would follow an absolute link, such as /var/run, into our own files."""
    if not ROOT:
        return os.path.realpath(path)
    resolved, to_go, links = "/", path.split("/")[::-1], 0
    while to_go:
        step = os.path.normpath(os.path.join(resolved, to_go.pop()))
        try:
            target = os.readlink(ROOT + step) if step != "/" and links < LINK_LIMIT else None
        except OSError:
            target = None
        if target is None:
            resolved = step
        else:
            links += 1
            resolved = "/" if target.startswith("/") else resolved
            to_go += target.split("/")[::-1]
    return resolved


def is_file(path: str) -> bool:
    return os.path.isfile(reach(path))


def matching(folder: str, pattern: str) -> list[str]:
    return [os.path.join(folder, name) for name in glob.glob(pattern, root_dir=reach(folder))]
