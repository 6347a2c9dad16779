"""Gathers what each image does, as an output of the pipeline."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import TypeVar

from gpuwarden.model.events import Event, hooks
from gpuwarden.model.events.device import KernelLaunched, ModuleLoaded
from gpuwarden.model.events.driver import DriverIoctl
from gpuwarden.model.findings import Finding, Severity, Summary
from gpuwarden.model.records import SourceInfo
from gpuwarden.model.text import counted
from gpuwarden.profiles import subjects
from gpuwarden.profiles.code import Code, CodeLearner
from gpuwarden.profiles.images import repository, short_name
from gpuwarden.profiles.kernels import family
from gpuwarden.profiles.patterns import Patterns, literal
from gpuwarden.profiles.profile import NO_IMAGE, Driver, Hook, Profile
from gpuwarden.profiles.roles import operation_of, role_of

IMAGE_LIMIT = 256
ENTRY_LIMIT = 2048  # for one image, in each section
Entry = TypeVar("Entry")
_LEARNT = (DriverIoctl, ModuleLoaded, KernelLaunched, hooks.HookEvent)


@dataclass
class _Seen:
    code: CodeLearner
    roles: set[str] = field(default_factory=set)
    operations: set[str] = field(default_factory=set)
    kernels: set[str] = field(default_factory=set)
    hooks: set[tuple[str, str, str]] = field(default_factory=set)  # path, key, value
    is_wanted: bool = False


class Learner:
    def __init__(self, image: str | None = None, code: Code = Code.AUTO) -> None:
        """`image` is the name for workloads that have none."""
        self._unnamed = short_name(image) if image else NO_IMAGE
        self._code = code
        self._source = SourceInfo("sensor", "full")
        self._seen: dict[str, _Seen] = {}
        self._rules: Counter[str] = Counter()
        self._unreadable = self._left_out = self._dropped = 0
        self._payloads: set[str] = set()

    def begin(self, source: SourceInfo) -> None:
        self._source = source
        self._payloads.add(source.payloads)

    def event(self, event: Event) -> None:
        if not isinstance(event, _LEARNT) or not subjects.counts(event, self._source):
            return
        image = event.container and event.container.image
        selector = literal(repository(image)) if image else self._unnamed
        if selector not in self._seen:
            if not self._has_room(len(self._seen), IMAGE_LIMIT):
                return
            self._seen[selector] = _Seen(CodeLearner(self._code))
        seen = self._seen[selector]
        # Docker runs a hook for every container, and most of a node's have no GPU.
        seen.is_wanted |= self._source.scope != "node" or not isinstance(event, hooks.HookEvent)
        if isinstance(event, hooks.HookEvent):
            self._hook(event, seen)
        elif isinstance(event, DriverIoctl):
            self._ioctl(event, seen)
        elif isinstance(event, KernelLaunched):
            if event.kernel:
                self._add(seen.kernels, family(event.kernel))
        elif self._has_room(len(seen.code), ENTRY_LIMIT) and not seen.code.observe(event):
            self._unreadable += 1

    def finding(self, finding: Finding) -> None:
        if finding.severity != Severity.INFO:
            self._rules[finding.rule] += 1

    def summary(self, summary: Summary) -> None:
        self._dropped += summary.dropped

    def profiles(self) -> list[Profile]:
        return [_profile(image, seen) for image, seen in self._seen.items() if seen.is_wanted]

    def remarks(self) -> dict[str, str]:
        return {k: v for seen in self._seen.values() for k, v in seen.code.remarks.items()}

    def warnings(self) -> list[str]:
        """What a reviewer must know that the profiles do not show."""
        warnings = []
        if self._rules:
            warnings.append(
                f"The input raised findings ({', '.join(sorted(self._rules))}). What they are "
                "about has been learnt too: take it out unless it is wanted."
            )
        if self._dropped or self._unreadable:
            missed = counted(self._dropped + self._unreadable, "call or record", "calls or records")
            warnings.append(f"{missed} could not be read, so something may be missing.")
        if self._left_out:
            warnings.append(
                f"{counted(self._left_out, 'event')} went unlearnt, past the limits of "
                f"{IMAGE_LIMIT} images and {ENTRY_LIMIT:,} entries in a section."
            )
        if "none" in self._payloads:
            warnings.append("A strace log shows no classes or controls, so roles may be missing.")
        if self._payloads & {"none", "envelopes"}:
            warnings.append(
                "A log shows no module loads, so none was learnt from it. Add a capture, or "
                "remove 'modules' to leave them unjudged."
            )
        return warnings

    def _ioctl(self, event: DriverIoctl, seen: _Seen) -> None:
        operation = operation_of(event)
        if operation is None:
            self._unreadable += event.count
        # One harmless debugger call must not bring the right to write memory with it.
        elif (role := role_of(operation)) and role != "debugger":
            seen.roles.add(role)
        else:
            self._add(seen.operations, operation.label)

    def _hook(self, event: hooks.HookEvent, seen: _Seen) -> None:
        if event.hook.path is None:
            return
        path = literal(event.hook.path)
        self._add(seen.hooks, (path, "", ""))
        if (program := subjects.program_of(event)) is not None:
            self._add(seen.hooks, (path, "runs", literal(program)))
        if action := subjects.action_of(event):
            self._add(seen.hooks, (path, "actions", action))

    def _add(self, entries: set[Entry], entry: Entry) -> None:
        if entry not in entries and self._has_room(len(entries), ENTRY_LIMIT):
            entries.add(entry)

    def _has_room(self, size: int, limit: int) -> bool:
        self._left_out += size >= limit
        return size < limit


def _profile(image: str, seen: _Seen) -> Profile:
    listed: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for path, key, value in seen.hooks:
        listed[path][key].add(value)
    learnt_hooks = {
        path: Hook(Patterns(keys["runs"]), frozenset(keys["actions"]))
        for path, keys in listed.items()
    }
    # libcuda always needs all three, though a source without payloads shows only the first.
    implied = {"query", "firmware"} if "compute" in seen.roles else set()
    words = re.findall(r"[\w.-]+", image)
    return Profile(
        "unnamed" if image == NO_IMAGE or not words else words[-1],
        frozenset([image]),
        Driver(frozenset(seen.roles | implied), frozenset(seen.operations)),
        learnt_hooks or None,
        seen.code.modules(),
        Patterns(seen.kernels) if seen.kernels else None,
    )
