"""What a profile allows. A section that is None is not judged."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from gpuwarden.profiles.patterns import Patterns
from gpuwarden.profiles.roles import Operation, role_of

FORMAT_VERSION = 1
NO_IMAGE = "<none>"  # selects the workloads that name no image
SHA256 = re.compile(r"[0-9a-f]{64}")
HOOK_ACTIONS = ("write-container", "write-host", "mount", "socket", "trace", "container-code")

Section = TypeVar("Section")


@dataclass(frozen=True)
class Driver:
    roles: frozenset[str] = frozenset()
    operations: frozenset[str] = frozenset()

    def allows(self, operation: Operation) -> bool:
        role = role_of(operation)
        return (
            role in self.roles
            or (role == "core-dump" and "debugger" in self.roles)
            or operation.name in self.operations
            or operation.numeric in self.operations
        )

    def __or__(self, other: "Driver") -> "Driver":
        return Driver(self.roles | other.roles, self.operations | other.operations)


@dataclass(frozen=True)
class Hook:
    runs: Patterns = field(default_factory=Patterns)
    actions: frozenset[str] = frozenset()

    def __or__(self, other: "Hook") -> "Hook":
        return Hook(self.runs | other.runs, self.actions | other.actions)


@dataclass(frozen=True)
class Modules:
    files: Patterns = field(default_factory=Patterns)
    jit: Patterns = field(default_factory=Patterns)
    sha256: frozenset[str] = frozenset()

    def __or__(self, other: "Modules") -> "Modules":
        return Modules(self.files | other.files, self.jit | other.jit, self.sha256 | other.sha256)


Hooks = dict[str, Hook]  # by the pattern of the hook's path


@dataclass(frozen=True)
class Profile:
    name: str
    images: frozenset[str]
    driver: Driver | None = None
    hooks: Hooks | None = None
    modules: Modules | None = None
    kernels: Patterns | None = None

    def merged(self, other: "Profile") -> "Profile":
        """Allows what either lists. A section that only one of them has is kept as it is."""
        return Profile(
            self.name,
            self.images | other.images,
            _either(self.driver, other.driver, Driver.__or__),
            _either(self.hooks, other.hooks, _merged_hooks),
            _either(self.modules, other.modules, Modules.__or__),
            _either(self.kernels, other.kernels, Patterns.__or__),
        )


def merge(profiles: list[Profile]) -> list[Profile]:
    """Profiles that select the very same images become one, under the first one's name."""
    merged: dict[frozenset[str], Profile] = {}
    for profile in profiles:
        earlier = merged.get(profile.images)
        merged[profile.images] = earlier.merged(profile) if earlier else profile
    return list(merged.values())


def _either(
    first: Section | None, second: Section | None, join: Callable[[Section, Section], Section]
) -> Section | None:
    if first is None or second is None:
        return second if first is None else first
    return join(first, second)


def _merged_hooks(first: Hooks, second: Hooks) -> Hooks:
    return {path: first.get(path, Hook()) | second.get(path, Hook()) for path in first | second}
