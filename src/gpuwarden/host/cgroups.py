"""Finds the cgroup that `watch --cgroup` names, its processes, and the running containers."""

import contextlib
import os
from pathlib import Path

from gpuwarden.host import procfs
from gpuwarden.model.cgroups import container_id_in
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


def running_containers() -> set[str]:
    found = set()
    for root in {mount.point for mount in procfs.mounts() if mount.type == "cgroup2"}:
        for folder, below, _ in os.walk(root):
            if container_id := container_id_in(folder):
                found.add(container_id)
                below.clear()
    return found


def pids_under(cgroup: Path) -> list[int]:
    pids: list[int] = []
    for folder, _, _ in os.walk(cgroup):
        with contextlib.suppress(OSError):  # it has gone, or is threaded
            pids += map(int, Path(folder, "cgroup.procs").read_text().split())
    return pids
