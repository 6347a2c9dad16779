"""Asks the installed runtimes and toolkit for their versions."""

import contextlib
import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Iterable
from typing import NamedTuple

from gpuwarden.audit.permissions import weakness
from gpuwarden.audit.report import Report
from gpuwarden.audit.versions import Version, parse_version
from gpuwarden.host import toolkit
from gpuwarden.model.errors import UserError, reason

SECONDS = 5.0
OUTPUT_LIMIT = 4096
RUNTIMES = ("runc", "crun")
# Not nvidia-container-runtime, which would go on to run whichever runtime its config names.
_ASKED = (toolkit.CLI, "nvidia-ctk", "nvidia-cdi-hook", "nvidia-container-runtime-hook")
_RUNTIME_BANNER = re.compile(r"^(?P<name>runc|crun) version (?P<version>\S+)", re.MULTILINE)
_TOOLKIT_BANNER = re.compile(r"^(?:NVIDIA .* version|(?:cli-)?version:) (?P<version>\S+)", re.M)


class Installed(NamedTuple):
    component: str
    version: Version | None
    path: str | None = None

    def __str__(self) -> str:
        return f"{self.component} {self.version or 'of unknown version'}"


def given_runtimes(options: Iterable[str]) -> list[Installed]:
    runtimes = []
    for option in options:
        name, _, text = (part.strip() for part in option.partition("="))
        version = parse_version(text)
        if name.lower() not in RUNTIMES or not version:
            raise UserError(
                f"--runtime takes runc=VERSION or crun=VERSION, like runc=1.1.5, not '{option}'."
            )
        runtimes.append(Installed(name.lower(), version))
    return list(dict.fromkeys(runtimes))


def ask_runtimes(paths: Iterable[str], report: Report) -> list[Installed]:
    runtimes = [_ask("runtime", path, _RUNTIME_BANNER, report) for path in paths]
    if not runtimes:
        report.note("No runc or crun was found, so the runtime is unknown; give --runtime.")
    return runtimes


def ask_toolkit(programs: list[str], report: Report) -> list[Installed]:
    """One entry for each version, since the toolkit's packages can be upgraded apart."""
    asked: dict[str, str] = {}
    for path in programs:
        # A wrapper would run NAME.real without our check of who may write that.
        if os.path.basename(path).removesuffix(".real") in _ASKED:
            target = f"{path}.real" if f"{path}.real" in programs else path
            asked.setdefault(os.path.realpath(target), target)
    found: dict[Version | None, Installed] = {}
    for path in asked.values():
        answer = _ask("toolkit", path, _TOOLKIT_BANNER, report)
        found.setdefault(answer.version, answer)
    if not found:
        report.note("No NVIDIA Container Toolkit program was found to ask: its version is unknown.")
    return list(found.values())


def _ask(component: str, path: str, banner: re.Pattern[str], report: Report) -> Installed:
    try:
        if found := weakness(path):
            problem = f"it was not run, because {found}"
        elif (match := banner.search(_output(path))) and (
            version := parse_version(match["version"])
        ):
            # The banner names the runtime: a file called runc may be a link to crun.
            return Installed(match.groupdict().get("name", component), version, path)
        else:
            problem = "--version printed none"
    except OSError as error:
        problem = reason(error)
    report.note(f"The version of {path} is unknown: {problem}.")
    return Installed(component, None, path)


def _output(path: str) -> str:
    give_up = time.monotonic() + SECONDS
    output = b""
    with subprocess.Popen(
        [os.path.join(os.getcwd(), path) if not os.path.isabs(path) else path, "--version"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
        start_new_session=True,
    ) as process:
        assert process.stdout
        try:
            while len(output) < OUTPUT_LIMIT:
                left = give_up - time.monotonic()
                if left <= 0 or not select.select([process.stdout], [], [], left)[0]:
                    raise TimeoutError(f"--version did not finish in {SECONDS:g} seconds")
                if not (chunk := os.read(process.stdout.fileno(), OUTPUT_LIMIT)):
                    break
                output += chunk
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return output.decode(errors="replace")
