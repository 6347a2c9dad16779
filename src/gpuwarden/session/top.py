"""Feeds the screen of `top` from a thread, so that a slow terminal never holds up the sensor."""

import contextlib
import importlib.util
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuwarden.model.errors import UserError
from gpuwarden.model.records import Record
from gpuwarden.model.text import as_text
from gpuwarden.outputs.top.snapshot import Camera, Snapshot
from gpuwarden.outputs.top.usage import Usage
from gpuwarden.pipeline import Pipeline
from gpuwarden.sensor.live import LiveSensor
from gpuwarden.session import live
from gpuwarden.session.analysis import Options
from gpuwarden.session.replay import Recording, incomplete
from gpuwarden.session.report import open_store
from gpuwarden.store.reader import Query, StoreReader, as_finding, is_store

SNAPSHOT_SECONDS = 1.0
STORE_POLL_SECONDS = 0.2

# Each step reads for a moment, and yields the words for the source and its state.
Steps = Iterator[str]


class Feeder(threading.Thread):
    def __init__(self, steps: Steps, camera: Camera) -> None:
        super().__init__(daemon=True)  # a pipe may never end its read
        self._steps = steps
        self._camera = camera
        self._snapshot = Snapshot()
        self.stopping = False
        self.fault: Exception | None = None

    def latest(self) -> Snapshot | None:
        return None if self.fault else self._snapshot

    def run(self) -> None:
        due, state = 0.0, ""
        try:
            for state in self._steps:
                if self.stopping:
                    return
                if time.monotonic() >= due:
                    self._snapshot = self._camera.take(state)
                    due = time.monotonic() + SNAPSHOT_SECONDS
            self._snapshot = self._camera.take(state)
        except Exception as error:  # raised again once the terminal is restored
            self.fault = error


class Observer:
    def __init__(self, options: Options) -> None:
        self.usage = Usage()
        self._pipeline = Pipeline(options.checked_rules(), self.usage, True, options.driver_version)
        self._pipeline.use_profiles(options.profiles)

    def feed(self, records: Iterable[Record]) -> None:
        for record in records:
            self._pipeline.feed(record)
            self.usage.record(record)
        self.usage.measure(self._pipeline.reserved_by)
        self.usage.summary(self._pipeline.summary())

    def recorded(self, recording: Recording) -> Steps:
        state = "at its end"
        try:
            while not recording.is_finished:
                self.feed(recording.batch())
                share = (
                    f" {recording.stream.bytes_read / recording.size:.0%}" if recording.size else ""
                )
                yield f"{recording.name}, reading{share}"
        except UserError as error:
            self.feed([incomplete(error)])
            state = "incomplete"
        self._pipeline.finish()
        self.usage.summary(self._pipeline.summary())
        yield f"{recording.name}, {state}"

    def sensed(self, sensor: LiveSensor, scope: str) -> Steps:
        while True:
            yield f"watching {scope}"
            self.feed(sensor.poll())
            self.feed(self._pipeline.clock(time.time_ns()))

    def stored(self, store: StoreReader, name: str) -> Steps:
        state, last = f"following {name}, which holds only findings", 0
        with store:
            while True:
                for stored in store.findings(Query(after=last)):
                    last, fields = stored.seq, stored.fields
                    self.usage.node = fields.get("node")
                    self.usage.finding(as_finding(fields))
                    yield state
                yield state
                time.sleep(STORE_POLL_SECONDS)


def top(
    file: Path | None, cgroup: Path | None, options: Options, sensing: live.SensorOptions
) -> None:
    if file and (cgroup or sensing != live.SensorOptions()):
        raise UserError("top takes either a FILE or the options of a live sensor, not both.")
    _require_a_screen()
    observer = Observer(options)
    with contextlib.ExitStack() as stack:
        if file is None:
            wanted = live.wanted_watch(cgroup, options, sensing)
            sensor = stack.enter_context(sensing.open(wanted))
            observer.feed(sensor.start())
            steps = observer.sensed(sensor, as_text(wanted.cgroup or "the whole node"))
        elif is_store(file):
            steps = observer.stored(open_store(file, options), as_text(file.name))
        else:
            steps = observer.recorded(Recording(file))
        _show(Feeder(steps, Camera(observer.usage, file is None)), is_live=file is None)


def _require_a_screen() -> None:
    if importlib.util.find_spec("textual") is None:
        raise UserError(
            "top needs Textual: install gpuwarden with its extra, as in pip install '.[top]', "
            "or run pip install textual."
        )
    streams = (sys.stdin, sys.stdout, sys.stderr)
    if (
        not all(stream and stream.isatty() for stream in streams)
        or os.environ.get("TERM") == "dumb"
    ):
        raise UserError("top needs a terminal; for a pipe or a file, use watch or replay.")


def _show(feeder: Feeder, is_live: bool) -> None:
    from gpuwarden.outputs.top.screen import Top

    screen = Top(feeder.latest, is_live)
    feeder.start()
    try:
        screen.run()
    finally:
        feeder.stopping = True
        if is_live:  # the sensor must not be closed under it
            feeder.join()
    if feeder.fault:
        raise feeder.fault
    if screen.return_code:
        sys.exit(screen.return_code)
