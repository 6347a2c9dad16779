"""What `run`, `watch` and `replay` share: records in, a report and perhaps a capture out."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Annotated, Protocol

from gpuwarden.driver.abi import is_version
from gpuwarden.host.files import is_same_regular_file
from gpuwarden.host.kill import kill_if_older
from gpuwarden.model.errors import UserError
from gpuwarden.model.events import Event
from gpuwarden.model.findings import Finding, Severity
from gpuwarden.model.records import End, Killed, Record
from gpuwarden.outputs.alerts import Alerts
from gpuwarden.outputs.jsonl import JsonLines
from gpuwarden.outputs.sink import Output, Sink
from gpuwarden.outputs.text import Text
from gpuwarden.pipeline import Pipeline
from gpuwarden.policy.rule import Rule
from gpuwarden.policy.rules import load_rules, rule_files
from gpuwarden.profiles.images import Profiles
from gpuwarden.profiles.reading import load_profiles, profile_files
from gpuwarden.session.settings import Setting
from gpuwarden.sources import capture

EXIT_FINDINGS = 3


class Format(StrEnum):
    TEXT = "text"
    JSONL = "jsonl"


class ReportFormat(StrEnum):
    """For findings, which have two more."""

    TEXT = "text"
    JSONL = "jsonl"
    FALCO = "falco"
    OCSF = "ocsf"


@dataclass(frozen=True)
class Options:
    """The settings of `run`, `watch` and `replay`."""

    format: Annotated[
        ReportFormat, Setting("Text for people, JSON lines, or findings as Falco or OCSF has them.")
    ] = ReportFormat.TEXT
    output: Annotated[Path | None, Setting("Write the report here.", "FILE", "-o")] = None
    events: Annotated[bool, Setting("Report every event, not only findings.")] = False
    rules: Annotated[
        list[Path], Setting("Add the rules in a YAML file or a folder.", "PATH", reloads=True)
    ] = field(default_factory=list)
    profile: Annotated[
        list[Path],
        Setting(
            "Report drift from the profiles in a file or folder, or from 'default'.",
            "PATH",
            words=("default",),
            reloads=True,
        ),
    ] = field(default_factory=list)
    driver_version: Annotated[
        str | None, Setting("Decode for this driver, such as 580.126.20.", "V")
    ] = None
    fail_on: Annotated[
        Severity | None, Setting("Exit with status 3 after a finding of this severity or higher.")
    ] = None

    @cached_property
    def profiles(self) -> Profiles:
        return load_profiles(self.profile)

    def checked_rules(
        self, *inputs: Path, record: Path | None = None, store: Path | None = None
    ) -> list[Rule]:
        """Checks all that can be checked before any file is written."""
        if self.driver_version is not None and not is_version(self.driver_version):
            raise UserError(
                f"--driver-version takes a version like 580.126.20, not '{self.driver_version}'."
            )
        read = [*inputs, *rule_files(self.rules), *profile_files(self.profile)]
        written = [path for path in (self.output, record, store) if path]
        for index, path in enumerate(written):
            for other in (*written[index + 1 :], *read):
                if _same_file(path, other):
                    raise UserError(f"{path} is named twice, and writing it would destroy it.")
        _ = self.profiles
        return load_rules(self.rules)


class Service(Protocol):
    """What a daemon adds. None of it may block."""

    def patient(self, sink: Sink) -> Sink: ...
    def recording(self, sink: Sink) -> Sink: ...
    def between_records(self) -> None: ...
    def record(self, record: Record) -> None: ...
    def finding(self, finding: Finding) -> None: ...
    def flush(self) -> None: ...


class _Tee:
    def __init__(self, output: Output, service: Service) -> None:
        self.begin, self.event, self.summary = output.begin, output.event, output.summary
        self._output = output
        self._service = service

    def finding(self, finding: Finding) -> None:
        self._service.finding(finding)
        self._output.finding(finding)


class Analysis:
    def __init__(
        self,
        options: Options,
        rules: list[Rule],
        use_stderr: bool = False,
        record: Path | None = None,
        service: Service | None = None,
    ) -> None:
        self._fail_on = options.fail_on
        self._service = service
        # A daemon's restart must not erase what it wrote before.
        path, appends = options.output, service is not None
        sink = Sink.create(path, appends) if path else Sink.standard(use_stderr)
        self._capture = Sink.create(record) if record else None
        if path and not appends:
            sink.empty()
        self._sink = service.patient(sink) if service else sink
        output = _output(options, self._sink)
        self._output: Output = _Tee(output, service) if service else output
        self.pipeline = Pipeline(rules, self._output, options.events, options.driver_version)
        self.pipeline.use_profiles(options.profiles)
        if self._capture:
            self._capture.empty()
            self._capture = service.recording(self._capture) if service else self._capture
            self._capture.write(capture.HEADER)

    def feed(self, records: Iterable[Record]) -> None:
        feed = self._feed_and_keep if self._service or self._capture else self.pipeline.feed
        try:
            for record in records:
                feed(record)
        finally:
            self._flush()

    def _feed_and_keep(self, record: Record) -> None:
        if self._service:
            self._service.between_records()
        if self.pipeline.outcomes.kill:  # a Killed record goes before its cause
            try:
                self.pipeline.feed(record)
            finally:
                self._keep(record)
        else:
            self._keep(record)
            self.pipeline.feed(record)

    def allow_kills(self, rules: list[Rule]) -> None:
        """Only for a live run that enforces."""
        has_kill_rule = any(rule.action == "kill" for rule in rules)
        self.pipeline.outcomes.kill = self._kill if has_kill_rule else None

    def _kill(self, event: Event) -> bool:
        pid, time = event.process.pid, event.time
        if pid is None or time is None or not kill_if_older(pid, time.timestamp()):
            return False
        self._keep(Killed(pid))
        return True

    def _keep(self, record: Record) -> None:
        if self._capture:
            self._capture.write(capture.frame(record))
        if self._service:
            self._service.record(record)

    def feed_live(self, records: Iterable[Record]) -> None:
        """Also tells the time, which releases the counts of repeats on a quiet node."""
        self.feed(records)
        if due := self.pipeline.clock(time.time_ns()):
            self.feed(due)

    def finish(self) -> bool:
        """Writes the summary. True if a finding reached --fail-on."""
        self.pipeline.finish()
        summary = self.pipeline.summary()
        if self._capture:
            self._capture.write(capture.frame(End()))
        self._output.summary(summary)
        self._flush()
        return reaches(summary.severities, self._fail_on)

    def _flush(self) -> None:
        try:
            if self._service:
                self._service.flush()
            if self._capture:
                self._capture.flush()
        finally:
            self._sink.flush()


def _output(options: Options, sink: Sink) -> Output:
    if options.format == ReportFormat.TEXT:
        return Text(sink, options.events)
    return JsonLines(sink) if options.format == ReportFormat.JSONL else Alerts(sink, options.format)


def reaches(severities: Iterable[Severity], fail_on: Severity | None) -> bool:
    return fail_on is not None and any(severity.rank >= fail_on.rank for severity in severities)


def _same_file(first: Path, second: Path) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return is_same_regular_file(first, second)
    return os.path.realpath(first) == os.path.realpath(second)
