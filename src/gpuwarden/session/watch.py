"""Watches until stopped: in the foreground, or as a daemon."""

import contextlib
import os
import signal
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gpuwarden.daemon.courier import cause_of
from gpuwarden.daemon.endpoints import parse_address
from gpuwarden.daemon.service import CaptureSettings, Service, StoreSettings, open_all
from gpuwarden.destinations import FileSettings
from gpuwarden.model.errors import UserError
from gpuwarden.model.records import Record, SourceInfo
from gpuwarden.model.text import as_text, counted
from gpuwarden.outputs.escape import printable
from gpuwarden.policy.rule import Rule
from gpuwarden.sensor.live import LiveSensor
from gpuwarden.session.analysis import EXIT_FINDINGS, Analysis
from gpuwarden.session.config import FIELDS, Config, load, misspelt_variables, require_whole
from gpuwarden.session.enforcement import EnforcingSensor
from gpuwarden.session.foreground import Foreground, say
from gpuwarden.session.live import STOP_SIGNALS, on_signals, wanted_watch

MEGABYTE = 1 << 20


def check(path: Path | None, flags: Mapping[str, Any]) -> str:
    """All that can be known without root, and without writing or contacting anything."""
    config = _first_config(path, flags)
    rules = _checked_rules(config)
    destinations = open_all(config.destinations)
    rule_count = counted(len(rules), "rule")
    return f"The settings are valid: {rule_count}, {counted(len(destinations), 'destination')}."


def watch(path: Path | None, flags: Mapping[str, Any]) -> int:
    received: list[int] = []
    config = _first_config(path, flags)
    rules = _checked_rules(config)
    wanted = wanted_watch(config.watching.cgroup, config.options, config.sensing)
    on_signals(STOP_SIGNALS, received.append, despite_nohup=config.is_daemon)
    with contextlib.ExitStack() as stack:
        service = stack.enter_context(_service(config)) if config.is_daemon else None
        profiles, pin = config.options.profiles, config.watching.pin
        sensor = stack.enter_context(config.sensing.open_for(wanted, rules, profiles, pin))
        opening = _named(sensor.start(), config.watching.node)
        record = config.sensing.record
        if service:
            analysis = Analysis(config.options, rules, record=record, service=service)
        else:
            analysis = Foreground(config.options, rules, record, config.sensing.enforce)
        watched = printable(str(wanted.cgroup or "this node"))
        if isinstance(sensor, EnforcingSensor):
            analysis.allow_kills(rules)
            watched += f", and enforcing by {sensor.way.mode}"
        say(f"Watching {watched}." + ("" if service else " Press Ctrl-C to stop."))
        analysis.feed(opening)
        if service:
            daemon = _Daemon(config, rules, service, sensor, analysis)
            daemon.serve(received, lambda: load(path, flags, os.environ))
        while not service and not received:
            analysis.feed_live(sensor.poll())
        analysis.feed(sensor.finish())
        if isinstance(analysis, Foreground):
            return analysis.conclude()
        return EXIT_FINDINGS if analysis.finish() else 0


class _Daemon:
    def __init__(
        self,
        config: Config,
        rules: list[Rule],
        service: Service,
        sensor: LiveSensor,
        analysis: Analysis,
    ) -> None:
        self._config = config  # as at the start
        self._reloaded = config
        self._rules = rules
        self._service = service
        self._sensor = sensor
        self._analysis = analysis

    def serve(self, received: list[int], reread: Callable[[], Config]) -> None:
        self._tick()
        self._service.ready()
        while set(received) <= {signal.SIGHUP}:
            if signal.SIGHUP in received:
                received.remove(signal.SIGHUP)
                self._reload(reread)
            self._analysis.feed_live(self._sensor.poll())
            if self._service.is_tick_due:
                self._tick()
        self._service.stopping()

    def _tick(self) -> None:
        pipeline = self._analysis.pipeline
        holders = {"": pipeline, "sensor": self._sensor}
        self._service.tick(pipeline.summary(), len(self._rules), pipeline.outcomes.mode, holders)

    def _reload(self, reread: Callable[[], Config]) -> None:
        """Everything is read and checked before anything is changed."""
        self._service.reloading()
        try:
            config = reread()
            require_whole(self._reloaded, config)
            if config.destinations and not self._config.watching.store:
                raise UserError("destinations need a store, which takes a restart.")
            rules = _checked_rules(config)
            destinations = open_all(config.destinations)
            if isinstance(self._sensor, EnforcingSensor):  # last, since it takes effect at once
                self._sensor.replace_rules(rules, config.options.profiles)
                self._analysis.allow_kills(rules)
        except Exception as error:  # even a bug in a reader is no reason to stop watching
            cause = error if isinstance(error, UserError) else f"{cause_of(error)}."
            self._service.reloaded(False, f"Not reloaded, so nothing has changed: {cause}")
            return
        self._rules, self._reloaded = rules, config
        self._analysis.pipeline.replace_rules(rules)
        self._analysis.pipeline.use_profiles(config.options.profiles)
        self._service.deliver_to(destinations)
        outcome = (
            f"Reloaded {counted(len(rules), 'rule')} and "
            f"{counted(len(destinations), 'destination')}."
        )
        before, after = self._config.values(), config.values()
        changed = [name for name in FIELDS if before[name] != after[name]]
        if pending := [name for name in changed if not FIELDS[name].setting.reloads]:
            outcome += f" The change of {', '.join(pending)} takes a restart."
        self._service.reloaded(True, outcome)


def _first_config(path: Path | None, flags: Mapping[str, Any]) -> Config:
    for warning in misspelt_variables(os.environ):
        say(f"gpuwarden: {printable(warning)}")
    return load(path, flags, os.environ)


def _checked_rules(config: Config) -> list[Rule]:
    own = config.watching
    if own.pin and not config.sensing.enforce:
        raise UserError("--pin keeps enforcement going, so it needs --enforce.")
    if own.listen:
        parse_address(own.listen)
    files = [Path(each.path) for each in config.destinations if isinstance(each, FileSettings)]
    others = filter(None, [config.path, *files])
    return config.options.checked_rules(*others, record=config.sensing.record, store=own.store)


def _service(config: Config) -> Service:
    own = config.watching
    store = captures = None
    if own.store:
        store = StoreSettings(own.store, own.store_days, own.store_megabytes * MEGABYTE)
    if own.capture_dir:
        captures = CaptureSettings(own.capture_dir, own.capture_megabytes * MEGABYTE)
    return Service(store, captures, own.listen, open_all(config.destinations))


def _named(opening: list[Record], node: str | None) -> list[Record]:
    return [
        replace(record, node=as_text(node)) if node and isinstance(record, SourceInfo) else record
        for record in opening
    ]
