"""Decides what is examined: the files that the user names, or this host."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from gpuwarden.audit import advisories, config, driver, folders, hooks, installed, specs
from gpuwarden.audit.installed import Installed
from gpuwarden.audit.permissions import WRITABLE_PROGRAM, WRITABLE_SETTINGS, PathChecker
from gpuwarden.audit.report import Report
from gpuwarden.audit.syntax.reader import read_file
from gpuwarden.audit.versions import parse_version
from gpuwarden.host import nvidia, toolkit
from gpuwarden.host.runtimes import find_runtimes
from gpuwarden.host.toolkit import HOOKS_D_FOLDERS
from gpuwarden.model.text import as_text

# Write-ups of CVE-2025-23266 put its stopgap here.
UNREAD_CONFIG = "/etc/nvidia-container-toolkit/config.toml"


class Host(NamedTuple):
    toolkit: toolkit.Toolkit
    runtimes: Sequence[str]
    driver_version: str | None
    hooks_d_folders: Sequence[str] = HOOKS_D_FOLDERS
    params: str = driver.PARAMS
    unread_config: str = UNREAD_CONFIG


def this_host() -> Host:
    return Host(toolkit.find_toolkit(), find_runtimes(), nvidia.driver_version())


def audit_files(files: Sequence[str], given: list[Installed]) -> Report:
    auditor = _Auditor(Report("files"), given, () if given else find_runtimes())
    for path in files:
        if not os.path.isdir(path):
            auditor.examine(path, allow_pipe=True)
            continue
        with auditor.report.trying(path):
            for file in folders.files_in_named(path):
                auditor.examine(file, allow_pipe=False)
    if not given and auditor.runtimes:
        auditor.report.note("The runtime is this host's. For another host, give --runtime.")
    auditor.report.note("Versions are compared with advisories only when no FILE is given.")
    return auditor.finish()


def audit_host(host: Host, given: list[Installed]) -> Report:
    auditor = _Auditor(Report("host"), given, host.runtimes)
    report, paths = auditor.report, auditor.paths
    for file in _settings_files(host, paths, report):
        paths.check(WRITABLE_SETTINGS, file)
        auditor.examine(file, allow_pipe=False)
    for program in (*host.toolkit.programs, *host.runtimes):
        paths.check(WRITABLE_PROGRAM, program)
    if os.path.exists(host.unread_config) and host.unread_config not in host.toolkit.configs:
        report.note(f"The toolkit does not read {host.unread_config}: a setting there is not on.")

    others = installed.ask_toolkit(host.toolkit.programs, report)
    report.driver_version = host.driver_version
    if version := parse_version(host.driver_version or ""):
        others.append(Installed("driver", version))
    else:
        report.note("The driver's version is unknown: no loaded NVIDIA driver reports one.")
    report.versions += map(_describe, others)
    for component in (*others, *auditor.runtimes):
        advisories.check_version(component, hooks.passes_environment(auditor.runtimes), report)
    driver.check_profiling(host.params, report)
    report.note(f"The advisories are those known on {advisories.catalogue().as_of}.")
    return auditor.finish()


def _settings_files(host: Host, paths: PathChecker, report: Report) -> list[str]:
    files = [path for path in host.toolkit.configs if _may_exist(path)]
    wanted = dict.fromkeys(host.toolkit.cdi_folders, (".json", ".yaml"))
    for folder, suffixes in (wanted | dict.fromkeys(host.hooks_d_folders, (".json",))).items():
        paths.check(WRITABLE_SETTINGS, folder)
        if _may_exist(folder):
            with report.trying(folder):
                files += folders.files_in(folder, suffixes)
    return files


def _may_exist(path: str) -> bool:
    """A file that we may not look at is tried, so that it is reported and not taken as absent."""
    try:
        os.lstat(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def _describe(component: Installed) -> str:
    return as_text(f"{component} ({component.path})" if component.path else str(component))


class _Auditor:
    def __init__(
        self, report: Report, given: list[Installed], runtime_paths: Sequence[str]
    ) -> None:
        self.report = report
        self.paths = PathChecker(self.report)
        self._examined: set[str] = set()
        self.runtimes = given or installed.ask_runtimes(runtime_paths, self.report)
        self.report.versions += map(_describe, self.runtimes)

    def examine(self, file: str, allow_pipe: bool) -> None:
        # /var/run/cdi and /run/cdi are one folder, and a file may be named beside its folder.
        if (identity := os.path.realpath(file)) in self._examined:
            return
        self._examined.add(identity)
        report = self.report
        with report.trying(file):
            documents, is_toml = read_file(file, allow_pipe)
            if is_toml:
                config.check_config(documents[0], file, self.paths, report)
            else:
                found = [h for root in documents for h in specs.find_hooks(root, file, report)]
                hooks.check_environment(found, file, self.runtimes, report)
                hooks.check_programs(found, file, self.paths)
            report.files.append(file)

    def finish(self) -> Report:
        self.paths.note_unknown()
        self.report.findings.sort(key=lambda finding: -finding.severity.rank)
        return self.report
