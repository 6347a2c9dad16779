"""Finds another process's open devices, and borrows them."""

import ctypes
import errno
import itertools
import os
import platform
import stat
import struct
from collections.abc import Collection

from gpuwarden.host.portable import syscall

SCAN_LIMIT = 1 << 16

_PIDFD_GETFD = 438
_KCMP = {"x86_64": 312, "aarch64": 272}
_AT_FDCWD, _AT_STATX_DONT_SYNC, _STATX_TYPE = -100, 0x4000, 1
_STATX = struct.Struct("=28xH98xII120x")  # mode, and the device's major and minor
_libc = ctypes.CDLL(None, use_errno=True)


def device_at(pid: int, descriptor: int) -> int | None:
    """The number of the character device that is open there. No FUSE server can stall this."""
    answer = ctypes.create_string_buffer(_STATX.size)
    path = f"/proc/{pid}/fd/{descriptor}".encode()
    if _libc.statx(_AT_FDCWD, path, _AT_STATX_DONT_SYNC, _STATX_TYPE, answer):
        return None
    mode, major, minor = _STATX.unpack(answer.raw)
    return os.makedev(major, minor) if stat.S_ISCHR(mode) else None


def descriptors_of(pid: int, devices: Collection[int]) -> list[int]:
    with os.scandir(f"/proc/{pid}/fd") as entries:
        numbers = [int(entry.name) for entry in itertools.islice(entries, SCAN_LIMIT)]
    return [number for number in numbers if device_at(pid, number) in devices]


def borrow(pidfd: int, descriptor: int) -> int:
    """The very same open file, closed on exec. Opening its link in /proc would make a new one."""
    return syscall(_PIDFD_GETFD, pidfd, descriptor, 0)


def is_same_file(own: int, pid: int, descriptor: int) -> bool | None:
    """None where the kernel will not compare files."""
    try:
        return syscall(_KCMP[platform.machine()], os.getpid(), pid, 0, own, descriptor) == 0
    except OSError as error:
        return False if error.errno in (errno.EBADF, errno.ESRCH) else None
