"""Compares events with the profile of their image."""

from collections.abc import Iterable, Iterator

from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.events import Event, hooks
from gpuwarden.model.events.device import KernelLaunched, ModuleLoaded
from gpuwarden.model.events.driver import DriverIoctl, DriverOpened
from gpuwarden.model.events.profiles import ProfileDrifted, ProfileMissing, Section
from gpuwarden.model.records import SourceInfo
from gpuwarden.policy.deny_fields import DRIFT_RULE
from gpuwarden.profiles import subjects
from gpuwarden.profiles.images import Profiles
from gpuwarden.profiles.kernels import plain_name
from gpuwarden.profiles.patterns import matches
from gpuwarden.profiles.profile import Hooks, Modules, Profile
from gpuwarden.profiles.roles import operation_of, role_of

REPORTED_LIMIT = 8192
KERNELS_SHOWN = 5
# Nothing is blocked silently, even if the kernel went by another profile, as before a reload.
UNKNOWN_PROFILE = "<unknown>"
_JUDGED = (DriverIoctl, DriverOpened, ModuleLoaded, KernelLaunched, hooks.HookEvent)


class Drift:
    def __init__(self, profiles: Profiles) -> None:
        self._profiles = profiles
        self._reported: BoundedCache[str, bool] = BoundedCache(REPORTED_LIMIT)

    def follow(self, events: Iterable[Event], source: SourceInfo) -> Iterator[Event]:
        """Each event, and after it how it departs from its profile."""
        for event in events:
            yield event
            if isinstance(event, _JUDGED) and subjects.counts(event, source):
                yield from self._departures(event)
            elif isinstance(event, DriverIoctl) and _is_blocked_as_drift(event):
                yield drift_of_call(event, UNKNOWN_PROFILE)

    def _departures(self, event: Event) -> Iterator[Event]:
        profile = self._profiles.select(event.container and event.container.image)
        if isinstance(event, DriverIoctl):
            if profile and not _allows_call(profile, event):
                yield drift_of_call(event, profile.name)
            elif _is_blocked_as_drift(event):
                yield drift_of_call(event, UNKNOWN_PROFILE)
        if profile is None:
            yield from self._missing(event)
        elif isinstance(event, ModuleLoaded):
            if profile.modules and not allows_module(profile.modules, event):
                yield _of_module(event, profile)
        elif isinstance(event, KernelLaunched):
            name = plain_name(event.kernel) if event.kernel else None
            if name and profile.kernels is not None and name not in profile.kernels:
                yield _drifted(event, profile.name, "kernels", name)
        elif isinstance(event, hooks.HookEvent) and profile.hooks is not None:
            for item in _of_hook(event, profile.hooks):
                yield _drifted(event, profile.name, "hooks", item)

    def _missing(self, event: Event) -> Iterator[Event]:
        workload = event.container.id if event.container else ""
        if not isinstance(event, hooks.HookEvent) and not self._reported.get(workload):
            self._reported[workload] = True
            yield ProfileMissing(
                time=event.time, process=event.process, container=event.container, gpu=event.gpu
            )


def allows_module(modules: Modules, event: ModuleLoaded) -> bool:
    file = subjects.file_of(event)
    if event.sha256 in modules.sha256 or (file is not None and file in modules.files):
        return True
    kernels = subjects.every_kernel(event)
    return bool(kernels) and all(plain_name(name) in modules.jit for name in kernels)


def _of_module(event: ModuleLoaded, profile: Profile) -> Event:
    # Without its kernels, a module may yet be one that `jit` allows.
    needs_kernels = bool(profile.modules and profile.modules.jit.patterns and event.parse_error)
    unreadable = event.sha256 is None or (needs_kernels and not event.kernels)
    drifted = _drifted(event, profile.name, "modules", event.sha256 or "a module", unreadable)
    drifted.source = subjects.file_of(event)
    drifted.kernels = [plain_name(name) for name in (event.kernels or ())[:KERNELS_SHOWN]]
    return drifted


def _allows_call(profile: Profile, event: DriverIoctl) -> bool:
    if profile.driver is None:
        return True
    operation = operation_of(event)
    return operation is not None and profile.driver.allows(operation)


def _is_blocked_as_drift(event: DriverIoctl) -> bool:
    verdict = event.verdict
    return verdict is not None and verdict.rule == DRIFT_RULE and not verdict.unreadable


def drift_of_call(event: DriverIoctl, profile: str) -> ProfileDrifted:
    operation = operation_of(event)
    item = operation.label if operation else event.name or f"escape {event.number:#x}"
    drifted = _drifted(event, profile, "driver", item, unreadable=operation is None)
    drifted.role = role_of(operation) if operation else None
    drifted.status = event.status or event.error
    return drifted


def _of_hook(event: hooks.HookEvent, allowed: Hooks) -> Iterator[str]:
    path = event.hook.path
    if path is None:  # its start was not seen
        return
    entries = [hook for pattern, hook in allowed.items() if matches(path, pattern)]
    if not entries:
        if isinstance(event, hooks.HookStarted):
            yield path
        return
    program = subjects.program_of(event)
    if program is not None and not any(program in hook.runs for hook in entries):
        yield f"{path} runs {program}"
    action = subjects.action_of(event)
    if action and not any(action in hook.actions for hook in entries):
        yield f"{path}: {action}"


def _drifted(
    event: Event, profile: str, section: Section, item: str, unreadable: bool = False
) -> ProfileDrifted:
    return ProfileDrifted(
        time=event.time,
        process=event.process,
        container=event.container,
        gpu=event.gpu,
        count=event.count,
        verdict=event.verdict,
        profile=profile,
        section=section,
        item=item,
        unreadable=unreadable,
        cause=event.kind,
    )
