"""Opens files whose names come from other processes."""

import ctypes
import errno
import os
import stat
import struct
from typing import BinaryIO

SYS_OPENAT2 = 437  # on every architecture
RESOLVE_NO_MAGICLINKS = 0x02
RESOLVE_IN_ROOT = 0x10

_libc = ctypes.CDLL(None, use_errno=True)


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
        arguments = (ctypes.c_long(root), path, how, ctypes.c_size_t(len(how)))
        handle = _libc.syscall(ctypes.c_long(SYS_OPENAT2), *arguments)
    finally:
        os.close(root)
    if handle < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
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
