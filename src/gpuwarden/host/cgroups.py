"""Finds the cgroup that `watch --cgroup` names, and its processes."""

import contextlib
import os
from pathlib import Path

from gpuwarden.host import procfs
from gpuwarden.model.errors import UserError


def find_cgroup(given: Path) -> Path:
    """Takes a folder of the cgroup v2 hierarchy, or a path as /proc/PID/cgroup shows it."""
    roots = [Path(mount.point) for mount in procfs.mounts() if mount.type == "cgroup2"]
    if not roots:
        raise UserError("--cgroup needs the cgroup v2 hierarchy, which is not mounted here.")
    devices = {root.stat().st_dev for root in roots}
    for candidate in (given, roots[0] / str(given).lstrip("/")):
        if os.path.isdir(candidate) and candidate.stat().st_dev in devices:
            return candidate.resolve()
    raise UserError(f"{given} is not a cgroup v2 folder; those are under {roots[0]}.")


def pids_under(cgroup: Path) -> list[int]:
    pids: list[int] = []
    for folder, _, _ in os.walk(cgroup):
        with contextlib.suppress(OSError):  # it has gone, or is threaded
            pids += map(int, Path(folder, "cgroup.procs").read_text().split())
    return pids
