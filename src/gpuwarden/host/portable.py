"""System calls that `os` lacks. A Python built for old systems, as conda's is, lacks more."""

import ctypes
import os

SYS_PIDFD_OPEN = 434  # on every architecture
MFD_CLOEXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)


def syscall(*words: int | bytes) -> int:
    """The call's number, and then its arguments. Bytes are passed by address."""
    passed = (word if isinstance(word, bytes) else ctypes.c_long(word) for word in words)
    return _checked(_libc.syscall(*passed))


def pidfd_open(pid: int) -> int:
    return syscall(SYS_PIDFD_OPEN, pid, 0)


def memfd_create(name: str) -> int:
    return _checked(_libc.memfd_create(name.encode(), MFD_CLOEXEC))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
