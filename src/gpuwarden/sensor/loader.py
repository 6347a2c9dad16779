"""Checks that this machine can run the sensor, and loads it."""

import contextlib
import errno
import itertools
import os
import platform
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from gpuwarden.host import procfs
from gpuwarden.model.errors import UserError, reason
from gpuwarden.sensor import enforce_layouts, layouts, libbpf, libcuda_layouts
from gpuwarden.sensor.objects import BpfObject
from gpuwarden.sensor.uprobe_links import expect_batches

KERNEL_BTF = Path("/sys/kernel/btf/vmlinux")
CAP_SYS_ADMIN = 1 << 21
CAP_PERFMON_AND_BPF = 1 << 38 | 1 << 39

TRACEPOINT_PROGRAMS = ("on_exit", "on_clone", "on_exec", "on_syscall_exit")
SECURITY_PROGRAMS = (
    *("on_mkdir", "on_mknod", "on_symlink", "on_unlink", "on_rmdir", "on_rename", "on_link"),
    *("on_chmod", "on_chown", "on_truncate", "on_mount"),
)
# Their hook takes structs by value, and before Linux 6.1 no program can attach to such a function.
CHOWN_PROGRAMS = ("on_chown", "lsm_path_chown", "fmod_ret_path_chown")
GUARD_PREFIXES = ("lsm_", "fmod_ret_", "kill_")
# Best first.
UPROBE_PROGRAMS = ("on_module_load", "on_module_load_resident")


class Loaded(NamedTuple):
    object: BpfObject
    uprobe_program: str
    left_out: frozenset[str]

    @property
    def security_programs(self) -> list[str]:
        return [name for name in SECURITY_PROGRAMS if name not in self.left_out]


def require_privileges() -> None:
    held = procfs.own_capabilities()
    capable = held & CAP_SYS_ADMIN or held & CAP_PERFMON_AND_BPF == CAP_PERFMON_AND_BPF
    if not capable or procfs.in_user_namespace():
        remedy = "the host's root, with CAP_SYS_ADMIN" if os.geteuid() == 0 else "root, with sudo"
        raise UserError(f"Watching needs root to load eBPF programs; run gpuwarden as {remedy}.")


def require_kernel_btf() -> None:
    try:
        with KERNEL_BTF.open("rb") as file:
            if file.read(1):
                return
    except OSError:
        pass
    raise UserError(
        f"This kernel offers no BTF at {KERNEL_BTF}; "
        "use one built with CONFIG_DEBUG_INFO_BTF, as those of Debian and Ubuntu are."
    )


def known_to_kernel(*names: str) -> set[str]:
    """Those of these functions, types and constants that its BTF names. That is megabytes long."""
    btf = KERNEL_BTF.read_bytes()
    return {name for name in names if f"\0{name}\0".encode() in btf}


def open_checked(architecture: str | None = None) -> BpfObject:
    """Opens the sensor for an architecture and checks its layouts. This needs no privileges."""
    architecture = architecture or platform.machine()
    if architecture not in ("x86_64", "aarch64"):
        raise UserError(f"The sensor runs on x86_64 and aarch64, not on {architecture}.")
    path = Path(__file__).with_name(f"{architecture}.bpf.o")
    try:
        sensor = BpfObject(path)
    except OSError as error:
        raise UserError(f"Cannot open {path} ({reason(error)}); reinstall gpuwarden.") from error
    structs = (*layouts.LAYOUTS, *enforce_layouts.LAYOUTS, *libcuda_layouts.LAYOUTS)
    enums = layouts.ENUMS | enforce_layouts.ENUMS | libcuda_layouts.ENUMS
    if mismatch := next(sensor.btf().mismatches(structs, enums), None):
        sensor.close()
        raise UserError(f"{path} disagrees with this code about {mismatch}; reinstall gpuwarden.")
    return sensor


def load_sensor(scope: layouts.Scope, may_go_deep: bool = True) -> Loaded:
    require_privileges()
    require_kernel_btf()
    try:
        return load_with(scope, may_go_deep)
    except OSError as error:
        raise refused(error) from error


def load_with(
    scope: layouts.Scope,
    may_go_deep: bool,
    guards: Collection[str] = (),
    prepare: Callable[[BpfObject], None] = lambda _: None,
) -> Loaded:
    """Of the programs that enforce, only `guards` are loaded."""
    settings = layouts.SETTINGS.pack(scope, os.getpid(), procfs.own_pid_namespace())

    def attempt(uprobe_program: str, forgone: Collection[str]) -> Loaded:
        sensor = open_checked()
        optional = {name for name in sensor.programs() if name.startswith(GUARD_PREFIXES)}
        left_out = ({*optional, *UPROBE_PROGRAMS} - {uprobe_program, *guards}).union(forgone)
        try:
            sensor.set_constants(".rodata.settings", settings)
            expect_batches(sensor)
            for name in left_out:
                sensor.leave_out(name)
            prepare(sensor)
            sensor.load()
        except OSError:
            sensor.close()
            raise
        return Loaded(sensor, uprobe_program, frozenset(left_out))

    def best_of(*choices: Collection[str]) -> Loaded:
        for forgone, uprobe_program in itertools.product(choices, UPROBE_PROGRAMS):
            try:
                return attempt(uprobe_program, forgone)
            except OSError as error:
                refusal = error
                if error.errno == errno.EPERM:  # the kind of program is forbidden, not this one
                    break
        raise refusal

    if may_go_deep:
        with contextlib.suppress(OSError):
            return best_of((), CHOWN_PROGRAMS)
    return best_of(SECURITY_PROGRAMS)


def show_account() -> None:
    if os.environ.get("GPUWARDEN_DEBUG"):
        print(*libbpf.warnings, sep="", file=sys.stderr)


def refused(error: OSError) -> UserError:
    show_account()
    suspects = (
        "lockdown, seccomp or a security module may forbid it"
        if error.errno == errno.EPERM
        else "it needs Linux 5.15 or later"
    )
    return UserError(
        f"The kernel refused the sensor ({reason(error)}): {suspects}, "
        "and GPUWARDEN_DEBUG=1 shows libbpf's account."
    )
