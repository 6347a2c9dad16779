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
from gpuwarden.model.text import as_text
from gpuwarden.sensor import libbpf, loader
from gpuwarden.sensor.layouts import Scope

UPROBE_SUPPORT = "/sys/bus/event_source/devices/uprobe"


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
        checks.append(_sensor())
    if procfs.own_pid_namespace():
        detail = "This is not the host's PID namespace: run works here, and watch does not."
        checks.append(Check("namespace", "limited", detail))
    return [*checks, _hooks(), _driver(), *_device(), _blocking()]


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


def _sensor() -> Check:
    try:
        # With no process to follow, the attached programs report nothing.
        sensor, uprobe_program = loader.load_sensor(Scope.TREE)
        try:
            for program in loader.TRACEPOINT_PROGRAMS:
                sensor.attach(program)
        except OSError as error:
            raise loader.refused(error) from error
        finally:
            sensor.close()
    except UserError as error:
        return Check("sensor", "failed", str(error))
    if uprobe_program != loader.UPROBE_PROGRAMS[0]:
        detail = (
            "Attaches to tracepoints. GPU code that is not yet in memory is read after its load "
            "call, and may be missed; Linux 6.0 or later reads it in the call."
        )
        return Check("sensor", "limited", detail)
    return Check("sensor", "ok", "Loads, and attaches to tracepoints.")


def _hooks() -> Check:
    found = ", ".join(map(as_text, runtimes.find_runtimes()))
    if not found:
        return Check("hooks", "limited", "No runc found, so no hook is seen. Put it on the PATH.")
    return Check("hooks", "ok", f"Seen under {found}. Those of other runtimes are not.")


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


def _blocking() -> Check:
    return Check("blocking", "limited", "gpuwarden reports, and blocks nothing.")
