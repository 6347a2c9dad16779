"""Takes the worker's privileges away, and caps its memory and time."""

import contextlib
import ctypes
import math
import os
import resource
import signal
import struct
import sys
import time
from pathlib import Path

from gpuwarden.gpucode.limits import MEMORY_BYTES

NOBODY = 65534
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_NO_NEW_PRIVS = 1, 4, 38
CAPABILITY_VERSION_3 = 0x20080522
CAPABILITY_SETS_SIZE = 24
OPEN_FILES = 16

_libc = ctypes.CDLL(None, use_errno=True)


def confine() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    if 0 in os.getresuid():
        os.setgroups([])
        os.setresgid(NOBODY, NOBODY, NOBODY)
        os.setresuid(NOBODY, NOBODY, NOBODY)
    # A monitor that is not root may hold capabilities all the same.
    header = ctypes.create_string_buffer(struct.pack("Ii", CAPABILITY_VERSION_3, 0))
    _check(_libc.capset(header, bytes(CAPABILITY_SETS_SIZE)))
    _prctl(PR_SET_NO_NEW_PRIVS, 1)
    # Other processes of the same user must not read tenants' code from its memory.
    _prctl(PR_SET_DUMPABLE, 0)
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    for limit, value in (
        (resource.RLIMIT_AS, MEMORY_BYTES),
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_FSIZE, 0),
        (resource.RLIMIT_NPROC, 0),
        (resource.RLIMIT_NOFILE, OPEN_FILES),
    ):
        value = _at_most_hard_limit(limit, value)
        resource.setrlimit(limit, (value, value))
    # Both are inherited, and either would disarm the limit on CPU time.
    signal.signal(signal.SIGXCPU, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # The installation may now be unreadable. This makes a late import fail on every machine alike.
    sys.meta_path.clear()


def allow_cpu_seconds(seconds: int) -> None:
    """The limit counts from the process's start, so each job moves it on."""
    limit = _at_most_hard_limit(resource.RLIMIT_CPU, math.ceil(time.process_time()) + seconds)
    resource.setrlimit(resource.RLIMIT_CPU, (limit, resource.getrlimit(resource.RLIMIT_CPU)[1]))


def _at_most_hard_limit(limit: int, value: int) -> int:
    hard = resource.getrlimit(limit)[1]
    return value if hard == resource.RLIM_INFINITY else min(value, hard)


def _prctl(option: int, value: int) -> None:
    _check(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _check(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
