"""Programs that go on denying when gpuwarden has ended. Each run that pins has a folder."""

import os
import shutil
import time
from pathlib import Path

from gpuwarden.host import procfs
from gpuwarden.model.errors import UserError, reason
from gpuwarden.sensor.objects import BpfObject, pin

BPF_FILESYSTEM = Path("/sys/fs/bpf")
FOLDER = BPF_FILESYSTEM / "gpuwarden"
# What the programs have learnt of running containers and hooks, which the next run carries on with.
STATE_MAPS = ("lineages", "starts", "hook_programs", "bound_files")
STATE_VERSION = 1  # raise it when the meaning of one of those changes


def require_filesystem() -> None:
    if not any(
        mount.type == "bpf" and mount.point == str(BPF_FILESYSTEM) for mount in procfs.mounts()
    ):
        raise UserError(
            f"--pin needs the BPF filesystem; mount it with 'mount -t bpf bpf {BPF_FILESYSTEM}'."
        )


def pinned_runs() -> list[Path]:
    """The oldest first."""
    try:
        return sorted(FOLDER.iterdir())
    except FileNotFoundError:
        return []


def is_in_force() -> bool:
    """False also for those who may not look."""
    return os.access(FOLDER, os.R_OK) and bool(pinned_runs())


def adopt_state(sensor: BpfObject) -> None:
    for folder in pinned_runs()[-1:]:
        for name in STATE_MAPS:
            sensor.adopt(name, folder / f"{name}-{STATE_VERSION}")


def take_over(sensor: BpfObject) -> None:
    """Earlier programs go only when these are pinned, so at no moment is nothing enforced."""
    earlier = pinned_runs()
    folder = FOLDER / f"{time.clock_gettime_ns(time.CLOCK_BOOTTIME):020}"
    try:
        FOLDER.mkdir(0o700, exist_ok=True)
        folder.mkdir(0o700)
        for name in STATE_MAPS:
            pin(sensor.map(name).descriptor, folder / f"{name}-{STATE_VERSION}")
        sensor.pin_links(folder)
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise UserError(f"Cannot pin the programs in {FOLDER}: {reason(error)}.") from error
    for replaced in earlier:
        shutil.rmtree(replaced, ignore_errors=True)


def remove() -> bool:
    """False if nothing was pinned."""
    try:
        was_pinned = bool(pinned_runs())
        if os.path.isdir(FOLDER):
            shutil.rmtree(FOLDER)
    except OSError as error:
        remedy = "; run it as root" if isinstance(error, PermissionError) else ""
        raise UserError(f"Cannot remove {FOLDER} ({reason(error)}){remedy}.") from error
    return was_pinned
