"""Judges hooks: what they inherit from the container, and who can replace them."""

from gpuwarden.audit.installed import Installed
from gpuwarden.audit.permissions import WRITABLE_PROGRAM, PathChecker
from gpuwarden.audit.report import Check, Place, Report, listed
from gpuwarden.audit.specs import Hook, Kind
from gpuwarden.audit.versions import known_version
from gpuwarden.model.findings import Severity
from gpuwarden.model.text import counted

CVE = "CVE-2025-23266"
FIRST_SAFE_RUNC = known_version("1.3.0-rc.1")
INHERITS = Check(
    "hook-inherits-container-env",
    Severity.HIGH,
    "A hook that runs as root takes the container's environment",
    [CVE],
)
MAY_INHERIT = Check(
    "hook-without-env", Severity.LOW, "A hook has no env, and the runtime is unknown", [CVE]
)
_ANY_VENDOR = "give each hook an env with at least one variable"
_FIXES: dict[Kind, str] = {
    "cdi": "Upgrading the toolkit does not change a spec that is already written. Generate it "
    "again with toolkit 1.17.8 or later (nvidia-ctk cdi generate --output=FILE), or "
    f"{_ANY_VENDOR}; an empty list is dropped on its way to the runtime.",
    "oci": "Fix what wrote these hooks: upgrade the toolkit to 1.17.8 or later and generate its "
    f"CDI specs again, or {_ANY_VENDOR}. Then create the container again.",
    "hooks.d": f"In this file, {_ANY_VENDOR}; an empty list is dropped on its way to the runtime.",
}
_OR_RUNTIME = (
    " Moving to runc 1.3 or later, or to crun, also closes it. A distribution's package may have "
    "the change backported; see its changelog."
)


def passes_environment(runtimes: list[Installed]) -> bool | None:
    """Whether any of them gives `process.env` to createContainer hooks. None if unknown."""
    if any(map(_passes, runtimes)):
        return True
    return False if runtimes and all(runtime.version for runtime in runtimes) else None


def _passes(runtime: Installed) -> bool:
    version = runtime.version
    return runtime.component == "runc" and version is not None and version < FIRST_SAFE_RUNC


def check_environment(
    hooks: list[Hook], file: str, runtimes: list[Installed], report: Report
) -> None:
    """One finding for the file: a spec repeats its hooks for every GPU, and has one fix."""
    bare = [hook for hook in hooks if hook.stage == "createContainer" and not hook.has_env]
    if not bare:
        return
    lines = sorted({hook.line for hook in bare})
    place = Place(file, lines[0])
    names = listed(list(dict.fromkeys(hook.label for hook in bare)))
    where = f"; lines {listed(lines)}" if len(lines) > 1 else ""
    text = f"no env is set for {counted(len(bare), 'createContainer hook')} ({names}{where})."
    advice = _FIXES[bare[0].kind] + _OR_RUNTIME
    passes = passes_environment(runtimes)
    if passes:
        culprits = listed([runtime for runtime in runtimes if _passes(runtime)])
        text += (
            f" Under {culprits}, an image's LD_PRELOAD reaches such a hook, which runs as root "
            f"on the host's files ({CVE})."
        )
        report.add(INHERITS, place, text, advice, lines)
    elif passes is None:
        text += " That is exposed under runc before 1.3, and the runtime's version is unknown."
        report.add(MAY_INHERIT, place, text, f"Give --runtime to find out. {advice}", lines)
    else:
        report.note(f"{place}: {text} Not exposed under {listed(runtimes)}; runc before 1.3 is.")


def check_programs(hooks: list[Hook], file: str, paths: PathChecker) -> None:
    for hook in hooks:
        if hook.stage != "startContainer":  # its path is inside the image
            paths.check(WRITABLE_PROGRAM, hook.path, Place(file, hook.path_line))
