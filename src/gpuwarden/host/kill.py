"""Kills the process behind an event, and never another that has since been given its id."""

import os
import select
import signal
import time
from pathlib import Path

from gpuwarden.host.portable import pidfd_open, syscall

SYS_PIDFD_SEND_SIGNAL = 424  # on every architecture. Not every Python has the function.
START_FIELD = 19  # of /proc/PID/stat, counted from the one after the name


def kill_if_older(pid: int, moment: float) -> bool:
    """True if a process that ran at `moment`, in seconds since the epoch, was sent SIGKILL."""
    if pid <= 1 or pid == os.getpid():
        return False
    try:
        handle = pidfd_open(pid)
    except OSError:
        return False
    try:
        ended = select.poll()
        ended.register(handle, select.POLLIN)
        if _started_at(pid) > moment or ended.poll(0):
            return False
        syscall(SYS_PIDFD_SEND_SIGNAL, handle, signal.SIGKILL, 0, 0)
        return True
    except OSError:
        return False
    finally:
        os.close(handle)


def _started_at(pid: int) -> float:
    """Rounded down to a clock tick."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    boot = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return boot + int(fields[START_FIELD]) / os.sysconf("SC_CLK_TCK")
