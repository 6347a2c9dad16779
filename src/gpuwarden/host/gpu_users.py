"""Describes processes that have the GPU open, where the sensor has not yet seen them act."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuwarden.host import descriptors, procfs
from gpuwarden.model.records import ProcessInfo
from gpuwarden.model.text import as_text

CONTROL_DEVICE = os.makedev(195, 255)


def uvm_major() -> int | None:
    with contextlib.suppress(OSError, ValueError):
        listing = Path("/proc/devices").read_text().split()
        return int(listing[listing.index("nvidia-uvm") - 1])
    return None


def gpu_users(pids: Iterable[int]) -> Iterator[ProcessInfo]:
    for pid in pids:
        with contextlib.suppress(OSError):  # it has gone
            if descriptors.descriptors_of(pid, (CONTROL_DEVICE,)):
                yield describe(pid)


def describe(pid: int) -> ProcessInfo:
    lines = Path(f"/proc/{pid}/status").read_bytes().split(b"\n")
    status = {name: value for name, _, value in (line.partition(b":") for line in lines)}
    cgroups = b"\n" + Path(f"/proc/{pid}/cgroup").read_bytes()
    cgroup = as_text(cgroups.partition(b"\n0::")[2].partition(b"\n")[0])
    ppid, uid = int(status[b"PPid"]), int(status[b"Uid"].split()[0])
    return ProcessInfo(pid, *procfs.program_of(pid), ppid, uid, cgroup)
