"""Opens files whose names come from other processes."""

import errno
import os
import stat
import struct
from typing import BinaryIO

from gpuwarden.host.portable import syscall

SYS_OPENAT2 = 437  # on every architecture
RESOLVE_NO_MAGICLINKS = 0x02
RESOLVE_IN_ROOT = 0x10


def open_regular(path: str | bytes) -> BinaryIO:
    """Never opens a device or a FIFO, where the open alone can act or block."""
    return _reopen_regular(os.open(path, os.O_PATH))


def open_in_root(pid: int, path: bytes) -> BinaryIO:
    """Opens an absolute path as the process would. No link can lead out of its root."""
    root = os.open(f"/proc/{pid}/root", os.O_PATH)
    try:
        how = struct.pack(
            "QQQ", os.O_PATH | os.O_CLOEXEC, 0, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS
        )
        handle = syscall(SYS_OPENAT2, root, path, how, len(how))
    finally:
        os.close(root)
    return _reopen_regular(handle)


def _reopen_regular(handle: int) -> BinaryIO:
    try:
        if not stat.S_ISREG(os.fstat(handle).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file")
        return open(f"/proc/self/fd/{handle}", "rb")
    finally:
        os.close(handle)


def is_same_regular_file(first: str | os.PathLike[str], second: str | os.PathLike[str]) -> bool:
    """Whether writing one would destroy the other, which is not so for the likes of /dev/null."""
    try:
        return os.path.samefile(first, second) and os.path.isfile(first)
    except OSError:
        return False
