"""Analyses what the sensor sees, around a command or until stopped."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from gpuwarden.driver.abi import implied_sizes
from gpuwarden.host import cgroups, nvidia, procfs, runtimes
from gpuwarden.model.errors import UserError
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.sink import ReaderGoneError
from gpuwarden.sensor import loader
from gpuwarden.sensor.layouts import Scope
from gpuwarden.sensor.live import LiveSensor
from gpuwarden.sensor.tables import Watch
from gpuwarden.session.analysis import EXIT_FINDINGS, Analysis, Options

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
PASSED_SIGNALS = (*STOP_SIGNALS, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)
KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
SIGNALLED = 128


def run(command: list[str], options: Options, devices: list[str]) -> int:
    rules = options.checked_rules()
    program = shutil.which(command[0])
    if program is None:
        raise UserError(f"Cannot run {command[0]}: it is not found, or not executable.")
    own_runtime = [program] if os.path.basename(program) in runtimes.NAMES else []
    stand_ins = nvidia.parse_stand_ins(devices)
    watch = Watch(Scope.TREE, None, stand_ins, own_runtime, options.driver_version)
    with LiveSensor(watch, implied_sizes) as sensor:
        opening = sensor.start()
        analysis = Analysis(options, rules, use_stderr=True)
        analysis.feed(opening)
        received: list[int] = []
        _on_signals(PASSED_SIGNALS, received.append)
        child = sensor.launch(command)
        try:
            while child.poll() is None:
                _pass_on(received, child)
                analysis.feed(sensor.poll())
            analysis.feed(sensor.finish())
            failed = analysis.finish()
        except (UserError, ReaderGoneError):
            # A report that cannot be written is no reason to end the user's job, or orphan it.
            while child.poll() is None:
                _pass_on(received, child)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(0.05)
            raise
    if failed:
        return EXIT_FINDINGS
    return child.returncode if child.returncode >= 0 else SIGNALLED - child.returncode


def watch(cgroup: Path | None, options: Options, devices: list[str]) -> int:
    rules = options.checked_rules()
    stand_ins = nvidia.parse_stand_ins(devices)
    folder = cgroups.find_cgroup(cgroup) if cgroup else None
    loader.require_privileges()
    if procfs.own_pid_namespace():
        raise UserError(
            "watch must see every process, so it needs the host's PID namespace "
            "(docker run --pid=host, or hostPID in a pod)."
        )
    scope = Scope.CGROUP if folder else Scope.NODE
    received: list[int] = []
    _on_signals(STOP_SIGNALS, received.append)
    with LiveSensor(
        Watch(scope, folder, stand_ins, [], options.driver_version), implied_sizes
    ) as sensor:
        opening = sensor.start()
        analysis = Analysis(options, rules)
        if sys.stderr:
            watched = printable(str(folder or "this node"))
            print(f"Watching {watched}. Press Ctrl-C to stop.", file=sys.stderr, flush=True)
        analysis.feed(opening)
        while not received:
            analysis.feed(sensor.poll())
        analysis.feed(sensor.finish())
        return EXIT_FINDINGS if analysis.finish() else 0


def _on_signals(numbers: tuple[int, ...], note: Callable[[int], None]) -> None:
    # Handlers only take note: an exception raised inside libbpf's callback would be swallowed.
    for number in numbers:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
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
