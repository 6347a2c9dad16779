"""Compares installed versions with the advisories in advisories.toml."""

import functools
from datetime import date
from importlib import resources
from typing import Literal

import msgspec

from gpuwarden.audit.backports import cves_in_changelog
from gpuwarden.audit.installed import Installed
from gpuwarden.audit.report import Check, Place, Report, listed
from gpuwarden.audit.versions import Version, known_version
from gpuwarden.model.findings import Severity

Component = Literal["toolkit", "runc", "crun", "driver"]
BACKPORTS = "A distribution's package may have the fix backported; see its changelog."
UNLISTED_BRANCH = Check(
    "driver-branch-without-fixes", Severity.MEDIUM, "NVIDIA lists no fix for this driver branch"
)


class Advisory(msgspec.Struct, forbid_unknown_fields=True):
    component: Component
    cves: list[str]
    severity: Severity
    title: str
    fixed: list[str]
    bulletin: int | None = None
    scope: str = ""
    advice: str = ""
    needs_inherited_env: bool = False

    def check(self) -> Check:
        source = catalogue().sources[self.component]
        references = [*self.cves, f"NVIDIA bulletin {self.bulletin}" if self.bulletin else source]
        return Check(f"vulnerable-{self.component}", self.severity, self.title, references)

    def branch(self, version: Version) -> tuple[int, ...]:
        return version.numbers[: 1 if self.component == "driver" else 2]

    def fix_for(self, version: Version) -> Version | None:
        """The nearest release with the fix, or None if this version has it."""
        for fix in map(known_version, self.fixed):
            if self.branch(fix) >= self.branch(version):
                return fix if version < fix else None
        return None


class Catalogue(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1]
    as_of: date
    sources: dict[Component, str]
    advisories: list[Advisory]

    def about(self, component: str) -> list[Advisory]:
        return [advisory for advisory in self.advisories if advisory.component == component]


@functools.cache
def catalogue() -> Catalogue:
    data = resources.files("gpuwarden.audit").joinpath("advisories.toml").read_bytes()
    return msgspec.toml.decode(data, type=Catalogue)


def check_version(installed: Installed, inherits_env: bool | None, report: Report) -> None:
    if not (version := installed.version):
        return
    place = Place(installed.path) if installed.path else None
    upgrade = _upgrade(installed.component, version)
    backported = cves_in_changelog(installed.component, installed.path) if installed.path else set()
    unlisted = []
    for advisory in catalogue().about(installed.component):
        if not (fix := advisory.fix_for(version)):
            continue
        cves = ", ".join(advisory.cves)
        # NVIDIA's driver bulletins speak only of the branches that are still supported.
        if advisory.component == "driver" and advisory.branch(fix) != advisory.branch(version):
            unlisted.append(advisory.bulletin)
        elif advisory.needs_inherited_env and inherits_env is False:
            report.note(f"{installed} has {cves}, but only runc before 1.3 exposes it.")
        elif backported.issuperset(advisory.cves):
            # A changelog can also name a CVE to say that a fix was withdrawn.
            text = f"{installed} is older than {fix}, but its package's changelog names {cves}."
            advice = "The fix is probably backported. Read that changelog entry to confirm it."
            report.add(advisory.check()._replace(severity=Severity.INFO), place, text, advice)
        else:
            text = f"{installed} is affected by {cves}, fixed in {fix}. {advisory.scope}"
            advice = " ".join(filter(None, (upgrade, advisory.advice, BACKPORTS)))
            report.add(advisory.check(), place, text.strip(), advice)
    if unlisted:
        text = (
            f"Whether {installed} is affected is unknown for these NVIDIA bulletins, which do not "
            f"list its branch: {listed(unlisted)}."
        )
        report.add(UNLISTED_BRANCH, place, text, f"{upgrade} {BACKPORTS}")


def _upgrade(component: str, version: Version) -> str:
    """Names one target for all advisories, so that nobody upgrades to the next affected release."""
    advisories = catalogue().about(component)
    while fixes := [fix for advisory in advisories if (fix := advisory.fix_for(version))]:
        version = max(fixes)
    return f"Upgrade to {component} {version}, the nearest release with every fix that is listed."
