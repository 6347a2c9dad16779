"""Follows a name as another process's call did, a moment later. Nothing is opened."""

import contextlib
import os
from collections.abc import Callable
from typing import NamedTuple

from gpuwarden.host import procfs
from gpuwarden.host.root import ROOT

LINK_LIMIT = 40  # the kernel's own
STEP_LIMIT = 8192

ReadLink = Callable[[bytes], bytes | None]


class Followed(NamedTuple):
    path: bytes
    links: list[bytes]  # those that were passed
    is_certain: bool


def below(path: bytes, folder: bytes) -> bytes | None:
    """The path as seen from the folder, if it is inside."""
    stem = folder.rstrip(b"/")
    return (path[len(stem) :] or b"/") if (path + b"/").startswith(stem + b"/") else None


def follow(root: bytes, base: bytes, name: bytes, keeps_link: bool, read: ReadLink) -> Followed:
    """`root` and `base` are resolved already. A leading slash in `name` means nothing."""
    path, links = base, list[bytes]()
    to_go = _components(name)
    for _ in range(STEP_LIMIT):
        if not to_go:
            return Followed(path, links, True)
        component = to_go.pop()
        if component == b"..":
            path = path if path == root else os.path.dirname(path)
            continue
        folder, path = path, os.path.join(path, component)
        if keeps_link and not to_go:
            continue
        if _is_process_folder(below(path, root)):
            # Its links mean something else to every reader, and the caller may be gone.
            if not to_go or to_go[-1] in (b"root", b"cwd", b"exe", b"fd", b"task", b"map_files"):
                break
            continue
        if target := read(path):
            links.append(path)
            if len(links) > LINK_LIMIT:
                break
            path = root if target.startswith(b"/") else folder
            to_go += _components(target)
    return Followed(os.path.join(path, *reversed(to_go)), links, False)


def link_reader(pid: int, root_inode: int) -> ReadLink:
    """Prefers the process's own mounts, while it lives and has that root, to the host's."""
    views = [os.fsencode(ROOT), b"/proc/1/root"]
    with contextlib.suppress(OSError):
        if os.stat(f"/proc/{pid}/root").st_ino == root_inode:
            views.insert(0, b"/proc/%d/root" % pid)

    def read(path: bytes) -> bytes | None:
        for view in views:
            try:
                return os.readlink(view + path)
            except (FileNotFoundError, ProcessLookupError, PermissionError):
                continue
            except OSError:  # it is there, and no link
                break
        return None

    return read


def path_on_host(device: int, inside: bytes) -> bytes | None:
    """Where the host has mounted a path of a filesystem. None if it has not."""
    for viewer in (1, "self"):
        with contextlib.suppress(OSError):
            mounts = [mount for mount in procfs.mounts(viewer) if mount.device == device]
            for mount in sorted(mounts, key=lambda mount: len(mount.root)):
                if rest := below(inside, os.fsencode(mount.root)):
                    return os.path.normpath(os.fsencode(mount.point).rstrip(b"/") + rest)
    return None


def _components(name: bytes) -> list[bytes]:
    return [part for part in reversed(name.split(b"/")) if part not in (b"", b".")]


def _is_process_folder(path: bytes | None) -> bool:
    folder, name = os.path.split(path or b"")
    return folder == b"/proc" and (name.isdigit() or name.endswith(b"self"))
