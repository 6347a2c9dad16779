"""Finds out what gpuwarden can see on this machine, by trying."""

import os
import platform
from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct

from gpuwarden.driver.abi import table_caveat
from gpuwarden.host import libcuda, nvidia, procfs, runtimes
from gpuwarden.host.files import open_regular
from gpuwarden.model.errors import UserError, reason
from gpuwarden.model.records import Attachment
from gpuwarden.model.text import as_text
from gpuwarden.sensor import libbpf, loader, pins
from gpuwarden.sensor.attach import Attachments, kernel_gaps
from gpuwarden.sensor.enforcer import load_enforcing
from gpuwarden.sensor.layouts import Scope
from gpuwarden.session.enforcement import caveats

UPROBE_SUPPORT = "/sys/bus/event_source/devices/uprobe"
NO_SLEEPABLE_PROBES = (
    "Attaches to tracepoints. GPU code that is not yet in memory is read after its load call, and "
    "may be missed; Linux 6.0 or later reads it in the call."
)
NO_CHOWN_HOOK = (
    "Security hooks give the very files that a hook changes. Before Linux 6.1 a chown has none, "
    "and its file is inferred from its name afterwards."
)
NO_SECURITY_HOOKS = (
    "This kernel refuses security hooks, so the fallback is tracepoints. Opens, mappings, execs "
    "and mounts are still exact. A rename, link, symlink, mkdir, removal, chmod or chown is "
    "inferred from its name afterwards, and is missed if a link on the way changes first or lies "
    "in a volume. Use a kernel that allows fentry programs and has CONFIG_SECURITY_PATH."
)
NO_KPROBES = (
    "The driver's functions cannot be probed, so the fallback is tracepoints: parameters are read "
    "from the caller, where another thread can change them, and a closed device is noticed only "
    "when its process exits. Use a kernel with CONFIG_KPROBE_EVENTS."
)
BETTER_MODES = {
    "kill": "To deny, use a kernel that allows fentry programs.",
    "fmod_ret": (
        "It denies, but refuses calls in memory that is not resident, and a preemptible kernel "
        "can skip it. Add bpf to the kernel's lsm= list."
    ),
}


class Check(Struct):
    name: str
    status: Literal["ok", "limited", "failed"]
    detail: str


def examine() -> list[Check]:
    checks = [
        _requirement("privileges", loader.require_privileges, "May load eBPF programs."),
        _requirement(
            "kernel",
            loader.require_kernel_btf,
            f"Linux {platform.release()} on {platform.machine()}, with BTF.",
        ),
        _libbpf(),
    ]
    if all(check.status == "ok" for check in checks):
        checks += _sensor()
    if procfs.own_pid_namespace():
        detail = "This is not the host's PID namespace: run works here, and watch does not."
        checks.append(Check("namespace", "limited", detail))
    return [*checks, _hooks(), _driver(), *_device(), *_pinned()]


def _requirement(name: str, require: Callable[[], None], success: str) -> Check:
    try:
        require()
    except UserError as error:
        return Check(name, "failed", str(error))
    return Check(name, "ok", success)


def _libbpf() -> Check:
    try:
        loader.open_checked().close()
    except UserError as error:
        return Check("libbpf", "failed", str(error))
    return Check("libbpf", "ok", f"Version {libbpf.version()}; the record layouts agree.")


def _sensor() -> Iterator[Check]:
    try:
        # With no process to follow, the attached programs report nothing.
        loaded, blocking = _load()
        try:
            attached = Attachments(loaded, may_probe_driver=True).start()
            depths = {step.layer: step.depth for step in attached if isinstance(step, Attachment)}
        except OSError as error:
            raise loader.refused(error) from error
        finally:
            loaded.object.close()
    except UserError as error:
        yield Check("sensor", "failed", str(error))
        return
    if loaded.uprobe_program == loader.UPROBE_PROGRAMS[0]:
        yield Check("sensor", "ok", "Loads, and attaches to tracepoints.")
    else:
        yield Check("sensor", "limited", NO_SLEEPABLE_PROBES)
    if depths["hooks"] != "security_hooks":
        yield Check("changes", "limited", NO_SECURITY_HOOKS)
    elif "on_chown" in loaded.left_out:
        yield Check("changes", "limited", NO_CHOWN_HOOK)
    else:
        yield Check("changes", "ok", "Security hooks give the very files that a hook changes.")
    yield from (Check("mappings", "limited", gap.note) for gap in kernel_gaps())
    if depths["driver"] == "kprobes":
        yield Check("probes", "ok", "Kprobes attach to the driver's own functions.")
    elif nvidia.driver_version():
        yield Check("probes", "limited", NO_KPROBES)
    yield blocking


def _load() -> tuple[loader.Loaded, Check]:
    """The programs that enforce are given no rule here, so they refuse nothing but their probe."""
    try:
        loaded, way = load_enforcing(Scope.TREE, may_go_deep=True)
    except UserError as error:
        return loader.load_sensor(Scope.TREE), Check("blocking", "limited", str(error))
    lacks = [*caveats(way), *filter(None, [BETTER_MODES.get(way.mode)])]
    detail = " ".join([f"--enforce stopped a test call, in the mode {way.mode}.", *lacks])
    return loaded, Check("blocking", "limited" if lacks else "ok", detail)


def _hooks() -> Check:
    found = ", ".join(map(as_text, runtimes.find_runtimes()))
    if not found:
        return Check("hooks", "limited", "No runc or crun found. Name yours with --runtime-path.")
    return Check("hooks", "ok", f"Seen under {found}. Name others with --runtime-path.")


def _driver() -> Check:
    version = nvidia.driver_version()
    if version is None:
        detail = "No NVIDIA driver is loaded. To try a stand-in, give --device nvidiactl=/dev/full."
        return Check("driver", "limited", detail)
    if caveat := table_caveat(version):
        return Check("driver", "limited", caveat)
    return Check("driver", "ok", f"Driver {version}, decoded with its own table.")


def _device() -> Iterator[Check]:
    if not os.path.isdir(UPROBE_SUPPORT):
        detail = "No module load is seen: this kernel lacks CONFIG_UPROBE_EVENTS."
        yield Check("device", "limited", detail)
        return
    paths = libcuda.find_host_libcudas()
    if not paths:
        detail = (
            "No libcuda on the host. One that a process maps is probed a moment later; "
            "to probe it from the start, put its folder in LD_LIBRARY_PATH."
        )
        yield Check("device", "limited", detail)
    for path in paths:
        try:
            with open_regular(path) as file:
                found = len(libcuda.load_function_offsets(file))
        except OSError as error:
            yield Check("device", "limited", f"Cannot probe {as_text(path)}: {reason(error)}.")
        else:
            detail = f"Load functions found in {as_text(path)}: {found}."
            yield Check("device", "ok" if found else "limited", detail)


def _pinned() -> Iterator[Check]:
    if pins.is_in_force():
        detail = f"Programs in {pins.FOLDER} are enforcing. 'gpuwarden unpin' removes them."
        yield Check("pinned", "ok", detail)
