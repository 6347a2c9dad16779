"""Judges the settings that the NVIDIA driver was loaded with."""

import re

from gpuwarden.audit.report import Check, Place, Report
from gpuwarden.host.files import open_regular
from gpuwarden.model.errors import reason
from gpuwarden.model.findings import Severity

PARAMS = "/proc/driver/nvidia/params"
PARAMS_LIMIT = 1 << 16
OPEN_PROFILING = Check(
    "profiling-open-to-all", Severity.MEDIUM, "Every user can read the GPU's performance counters"
)
_SETTING = re.compile(rb"^RmProfilingAdminOnly:[ \t]*([0-9]+)\s*$", re.MULTILINE)


def check_profiling(path: str, report: Report) -> None:
    unknown = "Who may profile the GPU is unknown"
    try:
        with open_regular(path) as file:
            params = file.read(PARAMS_LIMIT)
    except OSError as error:
        report.note(f"{unknown}: cannot read {path} ({reason(error)}).")
        return
    if not (match := _SETTING.search(params)):
        report.note(f"{unknown}: {path} has no RmProfilingAdminOnly.")
    elif match[1] == b"0":
        report.add(
            OPEN_PROFILING,
            Place(path, params.count(b"\n", 0, match.start()) + 1),
            "RmProfilingAdminOnly is 0. On a shared GPU the counters show what other tenants do.",
            "Remove NVreg_RestrictProfilingToAdminUsers=0 from /etc/modprobe.d and the kernel "
            "command line, rebuild the initramfs if it holds the driver, and reload the driver.",
        )
