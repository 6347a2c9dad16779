"""A sensor that also denies, and keeps the kernel's rules in step with the machine."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import Any

from gpuwarden.driver.catalogue import Catalogue
from gpuwarden.host import gpu_users, procfs
from gpuwarden.model import records
from gpuwarden.model.errors import UserError, reason
from gpuwarden.model.records import Gap, Record
from gpuwarden.policy.deny import Machine, compile_denials
from gpuwarden.policy.rule import Rule
from gpuwarden.profiles.images import Profiles
from gpuwarden.sensor import loader, pins
from gpuwarden.sensor.enforce_containers import DescribedContainers
from gpuwarden.sensor.enforce_tables import DecisionTables
from gpuwarden.sensor.enforcer import Way, load_enforcing
from gpuwarden.sensor.layouts import Scope
from gpuwarden.sensor.live import TICK_SECONDS, LiveSensor
from gpuwarden.session.restrictions import restrictions_of

ONLY_KILLS = (
    "Without security hooks nothing can be denied. Offenders are killed: that stops a library "
    "before its first instruction, but undoes no write, mount or ioctl."
)
ALSO_PINNED = (
    "Programs that an earlier run pinned enforce its rules too, and report nothing. "
    "Replace them with --pin, or remove them with 'gpuwarden unpin'."
)
NO_PATH_GUARDS = (
    "This kernel lacks CONFIG_SECURITY_PATH, so of a hook's changes only opens are denied."
)
NO_CHOWN_GUARD = "A hook's chown is reported, but not denied: that needs Linux 6.1 or later."


def _host_mounts(scope: Scope) -> list[procfs.Mount]:
    """A daemon may be in a container of its own."""
    with contextlib.suppress(OSError):
        return [*procfs.mounts("self" if scope == Scope.TREE else 1)]
    return []


def caveats(way: Way) -> list[str]:
    if way.mode == "kill":
        return [ONLY_KILLS]
    if not way.guards_paths:
        return [NO_PATH_GUARDS]
    return [] if way.guards_owners else [NO_CHOWN_GUARD]


class EnforcingSensor(LiveSensor):
    def __init__(self, rules: list[Rule], profiles: Profiles, pin: bool, *sensing: Any) -> None:
        compile_denials(rules, (), Machine())
        if pin:
            pins.require_filesystem()
        self._pin = pin
        self._rules, self._profiles = rules, profiles
        self._toolkit = records.ToolkitInfo([], [])
        self._version: str | None = None
        self._notes: list[str] = []
        self._next_look = 0.0
        super().__init__(*sensing)
        self._decisions = DecisionTables(self._sensor)
        self._containers = DescribedContainers(self._decisions, self._notes.append)

    def _load(self) -> loader.Loaded:
        loaded, self.way = load_enforcing(self._watch.scope, self._watch.may_go_deep, self._pin)
        return loaded

    def start(self) -> list[Record]:
        opening = super().start()
        for record in opening:
            self._note_machine(record)
        if self._watch.scope != Scope.TREE:
            self._containers.describe_running()
        self._decisions.set_uvm_major(gpu_users.uvm_major() or 0)
        self.replace_rules(self._rules, self._profiles)
        if self._pin:
            pins.take_over(self._sensor)
        elif pins.is_in_force():
            self._notes.append(ALSO_PINNED)
        self._notes += caveats(self.way)
        return [*opening, records.Enforcing(self.way.mode), *self._take_notes()]

    def replace_rules(self, rules: list[Rule], profiles: Profiles) -> None:
        """All of them take effect at once. After a UserError the earlier ones still hold."""
        restrictions = restrictions_of(profiles, self._watch.scope)
        denies_calls = restrictions or any(
            rule.action == "deny" and "driver.ioctl" in rule.kinds for rule in rules
        )
        calls = Catalogue(self._version) if denies_calls else None
        machine = Machine(calls, self._toolkit, _host_mounts(self._watch.scope))
        graph = compile_denials(rules, restrictions, machine)
        try:
            self._decisions.install(graph)
        except OSError as error:
            raise UserError(
                f"The deny rules do not fit the kernel's table ({reason(error)}); "
                "use fewer, or shorter lists."
            ) from error
        self._rules, self._profiles = rules, profiles
        self._notes += graph.notes

    def poll(self) -> Iterator[Record]:
        yield from self._followed(super().poll())
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + TICK_SECONDS
            self._decisions.set_uvm_major(gpu_users.uvm_major() or 0)
        yield from self._take_notes()

    def _followed(self, found: Iterable[Record]) -> Iterator[Record]:
        for record in found:
            if type(record) is not records.Ioctl:
                self._containers.observe(record)
                if self._note_machine(record):
                    self._compile_again()
            yield record

    def _note_machine(self, record: Record) -> bool:
        """True if the rules may mean something else now."""
        if isinstance(record, records.ToolkitInfo):
            self._toolkit = record
        elif isinstance(record, records.DriverVersion):
            self._version = record.version
        else:
            return False
        return True

    def _compile_again(self) -> None:
        try:
            self.replace_rules(self._rules, self._profiles)
        except UserError as error:
            self._notes.append(
                f"The deny rules are as before the driver or toolkit changed. {error}"
            )

    def _take_notes(self) -> list[Gap]:
        notes = [*map(Gap, dict.fromkeys(self._notes))]
        self._notes.clear()
        return notes
