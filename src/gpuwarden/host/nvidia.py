"""The NVIDIA driver on this machine: its version and its device numbers."""

import contextlib
import os
import re
import stat
from pathlib import Path

from gpuwarden.host.procfs import kernel_device
from gpuwarden.model import devices
from gpuwarden.model.errors import UserError, reason

_VERSION = re.compile(r"^NVRM version: .*?\s([0-9]+(?:\.[0-9]+){1,2})\s", re.MULTILINE)


def version_in(proc_text: str) -> str | None:
    match = _VERSION.search(proc_text)
    return match[1] if match else None


def driver_version() -> str | None:
    with contextlib.suppress(OSError):
        return Path("/sys/module/nvidia/version").read_text().strip()
    with contextlib.suppress(OSError):
        return version_in(Path("/proc/driver/nvidia/version").read_text(errors="replace"))
    return None


def module_instance(name: str) -> int | None:
    """A number that differs each time the module is loaded. None unless it is loaded and ready."""
    try:
        with open(f"/sys/module/{name}/initstate", "rb", buffering=0) as state:
            return os.fstat(state.fileno()).st_ino if state.read() == b"live\n" else None
    except OSError:
        return None


def parse_stand_ins(options: list[str]) -> dict[str, str]:
    stand_ins: dict[str, str] = {}
    for option in options:
        name, _, path = option.partition("=")
        if not path or not devices.is_driver_device(name):
            raise UserError(
                f"--device takes NAME=PATH, where NAME is nvidiactl, nvidia0 or nvidia-uvm, "
                f"not '{option}'."
            )
        if name in stand_ins:
            raise UserError(f"--device names {name} twice.")
        stand_ins[name] = path
    stand_in_devices(stand_ins)
    return stand_ins


def stand_in_devices(stand_ins: dict[str, str]) -> dict[int, str]:
    found: dict[int, str] = {}
    for name, path in stand_ins.items():
        try:
            status = os.stat(path)
        except OSError as error:
            raise UserError(f"Cannot use {path} as {name}: {reason(error)}.") from error
        if not stat.S_ISCHR(status.st_mode):
            raise UserError(f"Cannot use {path} as {name}: it is not a character device.")
        number = kernel_device(os.major(status.st_rdev), os.minor(status.st_rdev))
        if number in found:
            raise UserError(f"Cannot use {path} as {name}: that device is already {found[number]}.")
        found[number] = name
    return found
