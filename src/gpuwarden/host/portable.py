"""Calls that `os` lacks in a Python built for old systems, as conda's and some of uv's are."""

import ctypes
import os

SYS_PIDFD_OPEN = 434  # on every architecture
MFD_CLOEXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)


def pidfd_open(pid: int) -> int:
    return _descriptor(_libc.syscall(*map(ctypes.c_long, (SYS_PIDFD_OPEN, pid, 0))))


def memfd_create(name: str) -> int:
    return _descriptor(_libc.memfd_create(name.encode(), MFD_CLOEXEC))


def _descriptor(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
