"""Loads the sensor with the best programs that can deny here, and proves that they do."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from gpuwarden.host.portable import pidfd_open
from gpuwarden.model.errors import UserError, reason
from gpuwarden.model.records import EnforcementMode
from gpuwarden.sensor import loader, pins
from gpuwarden.sensor.enforce_layouts import ENFORCEMENT, JUDGED_TASK, PROBE_REQUEST
from gpuwarden.sensor.layouts import U32, Scope
from gpuwarden.sensor.objects import BpfObject

ACTIVE_MODULES = Path("/sys/kernel/security/lsm")
PROBE_SECONDS = 60
CONTAINER_LIMIT = 16384
TABLE_SIZES = {
    "edges": 131072,
    "containers": CONTAINER_LIMIT,
    "hook_programs": 4096,
    "bound_files": 32768,
}
GUARDS = ("file_ioctl", "file_open", "mmap_file", "file_mprotect", "bprm_check")
PATH_GUARDS = (
    *("path_mknod", "path_mkdir", "path_symlink", "path_unlink", "path_rmdir"),
    *("path_chmod", "path_chown", "path_truncate", "path_rename", "path_link"),
)
COMPAT_GUARD = "file_ioctl_compat"  # where a kernel lacks it, file_ioctl sees 32-bit callers too
LSM_SUPPORT = "bpf_lsm_file_ioctl"
# Before this function came (Linux 6.2, and later 6.1 releases), an LSM program was skipped while
# it slept for another task on the same CPU, which a workload could arrange.
SAFE_TO_SLEEP = "__bpf_prog_enter_sleepable_recur"

REFUSED_STATUS = 100
# It asks for two harmless things, which the programs refuse to it alone.
PROBE = f"""
import fcntl, mmap, os, sys
print(flush=True)
sys.stdin.read()
refused = 0
with open(os.devnull) as null, open(sys.executable, "rb") as program:
    for attempt in (
        lambda: fcntl.ioctl(null, {PROBE_REQUEST}),
        lambda: mmap.mmap(program.fileno(), 1, prot=mmap.PROT_READ | mmap.PROT_EXEC),
    ):
        try:
            attempt()
        except OSError as error:
            refused += error.errno == {errno.EPERM}
os._exit({REFUSED_STATUS} if refused == 2 else 0)
"""


class Way(NamedTuple):
    mode: EnforcementMode
    programs: tuple[str, ...]

    @property
    def guards_paths(self) -> bool:
        return any(program.endswith(PATH_GUARDS) for program in self.programs)

    @property
    def guards_owners(self) -> bool:
        return any(program in loader.CHOWN_PROGRAMS for program in self.programs)

    def without(self, left_out: Collection[str]) -> "Way":
        return Way(self.mode, tuple(name for name in self.programs if name not in left_out))


def load_enforcing(
    scope: Scope, may_go_deep: bool, adopts_pins: bool = False
) -> tuple[loader.Loaded, Way]:
    """The programs are attached, and allow everything until a graph is installed."""
    loader.require_privileges()
    loader.require_kernel_btf()

    def prepare(sensor: BpfObject) -> None:
        now = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        sensor.set_constants(".rodata.enforcement", ENFORCEMENT.pack(now))
        for name, size in TABLE_SIZES.items():
            sensor.resize(name, size)
        if adopts_pins:
            pins.adopt_state(sensor)

    forbidden: set[EnforcementMode] = set()
    for way in _ways(may_go_deep):
        if way.mode in forbidden:
            continue
        try:
            loaded = loader.load_with(scope, may_go_deep, way.programs, prepare)
        except OSError as error:
            cause = f"the kernel refused the programs ({reason(error)})"
            forbidden |= {way.mode} if error.errno == errno.EPERM else set()
            continue
        way = way.without(loaded.left_out)
        try:
            for program in way.programs:
                loaded.object.attach(program)
            if _stops_the_probe(loaded.object, way):
                return loaded, way
            cause = "the programs attached, but did not stop a test call"
            forbidden.add(way.mode)
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = f"the programs could not be attached and tested ({error})"
        loaded.object.close()
    loader.show_account()
    raise UserError(f"Nothing can be enforced here: {cause}; watch without --enforce.")


def _ways(may_go_deep: bool) -> Iterator[Way]:
    """The best first."""
    if may_go_deep:
        optional = {f"security_{guard}": guard for guard in (*PATH_GUARDS, COMPAT_GUARD)}
        known = loader.known_to_kernel(*optional, LSM_SUPPORT, SAFE_TO_SLEEP)
        guards = (*GUARDS, *(guard for hook, guard in optional.items() if hook in known))
        if LSM_SUPPORT in known and _may_be_active():
            programs = tuple(f"lsm_{guard}" for guard in guards)
            if SAFE_TO_SLEEP in known:
                yield Way("lsm", ("lsm_sleepable_ioctl", *programs[1:]))
            yield Way("lsm", programs)
        yield Way("fmod_ret", tuple(f"fmod_ret_{guard}" for guard in guards))
    yield Way("kill", ("kill_ioctl",))


def _may_be_active() -> bool:
    """Only saves a load that is sure to be in vain."""
    with contextlib.suppress(OSError):
        return "bpf" in ACTIVE_MODULES.read_text().strip().split(",")
    return True


def _stops_the_probe(sensor: BpfObject, way: Way) -> bool:
    command = [sys.executable, "-I", "-S", "-c", PROBE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as probe:
        task = pidfd_open(probe.pid)
        try:
            if probe.stdout and probe.stdout.readline():  # its own libraries are mapped
                sensor.map("judged_tasks").update(U32.pack(task), JUDGED_TASK.pack(0, True))
            probe.communicate(timeout=PROBE_SECONDS)
        finally:
            os.close(task)
            probe.kill()
    return probe.returncode == (-signal.SIGKILL if way.mode == "kill" else REFUSED_STATUS)
