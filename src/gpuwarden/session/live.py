"""Analyses what the sensor sees, around a command."""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from gpuwarden.driver.abi import implied_sizes
from gpuwarden.driver.notable import notable_calls
from gpuwarden.host import cgroups, nvidia, procfs, runtimes
from gpuwarden.model.errors import UserError
from gpuwarden.policy.rule import Rule
from gpuwarden.profiles.images import Profiles
from gpuwarden.sensor import loader
from gpuwarden.sensor.faults import FaultOptions
from gpuwarden.sensor.layouts import Scope
from gpuwarden.sensor.live import LiveSensor
from gpuwarden.sensor.tables import Watch
from gpuwarden.session.analysis import Options
from gpuwarden.session.enforcement import EnforcingSensor
from gpuwarden.session.foreground import Foreground
from gpuwarden.session.settings import Setting

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
PASSED_SIGNALS = (*STOP_SIGNALS, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)
KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
SIGNALLED = 128


class Attach(StrEnum):
    DEEPEST = "deepest"
    TRACEPOINTS = "tracepoints"


@dataclass(frozen=True)
class SensorOptions:
    """The settings of `run` and `watch`."""

    record: Annotated[Path | None, Setting("Also save a capture for replay.", "FILE")] = None
    device: Annotated[
        list[str],
        Setting(
            "Treat a character device as nvidiactl, nvidia0 or nvidia-uvm, to try gpuwarden "
            "without a GPU.",
            "NAME=PATH",
        ),
    ] = field(default_factory=list)
    runtime_path: Annotated[
        list[str], Setting("A runc or crun that is in no usual place.", "FILE")
    ] = field(default_factory=list)
    attach: Annotated[
        Attach, Setting("Use security hooks and driver probes where allowed, or never.")
    ] = Attach.DEEPEST
    enforce: Annotated[bool, Setting("Carry out the rules that deny or kill.")] = False
    launches: Annotated[bool, Setting("Count kernel launches and copies, at a cost to each.")] = (
        False
    )
    uvm: Annotated[
        bool, Setting("Follow the faults and migrations of managed memory. Untried on a real GPU.")
    ] = False
    nvml: Annotated[
        bool, Setting("Also take Xids from NVML, which keeps the driver from a reset or unload.")
    ] = False

    def open(self, watch: Watch) -> LiveSensor:
        """A sensor that only looks, whatever `enforce` says."""
        return LiveSensor(watch, implied_sizes, self._faults, notable_calls)

    def open_for(
        self, watch: Watch, rules: list[Rule], profiles: Profiles, pin: bool = False
    ) -> LiveSensor:
        if not self.enforce:
            return self.open(watch)
        sensing = (watch, implied_sizes, self._faults, notable_calls)
        return EnforcingSensor(rules, profiles, pin, *sensing)

    @property
    def _faults(self) -> FaultOptions:
        return FaultOptions(self.uvm, self.nvml)

    def watch(self, scope: Scope, cgroup: Path | None, driver_version: str | None) -> Watch:
        for path in self.runtime_path:
            if not os.path.isfile(path) or not os.access(path, os.X_OK):
                raise UserError(
                    f"--runtime-path takes the program runc or crun, and {path} is none."
                )
        stand_ins = nvidia.parse_stand_ins(self.device)
        deep = self.attach == Attach.DEEPEST
        return Watch(
            scope,
            cgroup,
            stand_ins,
            list(self.runtime_path),
            driver_version,
            deep,
            launches=self.launches,
        )


def run(command: list[str], options: Options, sensing: SensorOptions) -> int:
    rules = options.checked_rules(record=sensing.record)
    program = shutil.which(command[0])
    if program is None:
        raise UserError(f"Cannot run {command[0]}: it is not found, or not executable.")
    watch = sensing.watch(Scope.TREE, None, options.driver_version)
    if os.path.basename(program) in runtimes.NAMES:
        watch.runtimes.append(program)
    with sensing.open_for(watch, rules, options.profiles) as sensor:
        opening = sensor.start()
        analysis = Foreground(options, rules, sensing.record, sensing.enforce, has_command=True)
        if sensing.enforce:
            analysis.allow_kills(rules)
        analysis.feed(opening)
        received: list[int] = []
        on_signals(PASSED_SIGNALS, received.append)
        child = sensor.launch(command)
        try:
            while child.poll() is None:
                _pass_on(received, child)
                analysis.feed_live(sensor.poll())
            analysis.feed(sensor.finish())
        except Exception:
            # A failure of ours is no reason to end the user's job, or orphan it.
            while child.poll() is None:
                _pass_on(received, child)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(0.05)
            raise
        status = child.returncode
        return analysis.conclude(status if status >= 0 else SIGNALLED - status)


def wanted_watch(cgroup: Path | None, options: Options, sensing: SensorOptions) -> Watch:
    """The node or a cgroup, if this process can watch it."""
    folder = cgroups.find_cgroup(cgroup) if cgroup else None
    wanted = sensing.watch(Scope.CGROUP if folder else Scope.NODE, folder, options.driver_version)
    loader.require_privileges()
    if procfs.own_pid_namespace():
        raise UserError(
            "watch must see every process, so it needs the host's PID namespace "
            "(docker run --pid=host, or hostPID in a pod)."
        )
    return wanted


def on_signals(
    numbers: tuple[int, ...], note: Callable[[int], None], despite_nohup: bool = False
) -> None:
    # Handlers only take note: an exception in the middle of a batch would lose its records.
    for number in numbers:
        if despite_nohup or number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _frame: note(received))


def _pass_on(received: list[int], child: subprocess.Popen[bytes]) -> None:
    while received:
        number = received.pop(0)
        # The terminal has already sent its own signals to the command.
        if number not in KEYBOARD_SIGNALS or not _in_foreground():
            child.send_signal(number)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
