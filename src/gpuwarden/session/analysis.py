"""What `run`, `watch` and `replay` share: records in, a report and perhaps a capture out."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from gpuwarden.driver.abi import is_version
from gpuwarden.host.files import is_same_regular_file
from gpuwarden.model.errors import UserError
from gpuwarden.model.findings import Severity
from gpuwarden.model.records import End, Record
from gpuwarden.outputs.jsonl import JsonLines
from gpuwarden.outputs.sink import Output, Sink
from gpuwarden.outputs.text import Text
from gpuwarden.pipeline import Pipeline
from gpuwarden.policy.rules import Rule, load_rules, rule_files
from gpuwarden.session.settings import Setting
from gpuwarden.sources import capture

EXIT_BAD_INPUT = 2
EXIT_FINDINGS = 3


class Format(StrEnum):
    TEXT = "text"
    JSONL = "jsonl"


@dataclass(frozen=True)
class Options:
    """The settings of `run`, `watch` and `replay`."""

    format: Annotated[Format, Setting("Text for people, or JSON lines.")] = Format.TEXT
    output: Annotated[Path | None, Setting("Write the report here.", "FILE", "-o")] = None
    events: Annotated[bool, Setting("Report every event, not only findings.")] = False
    rules: Annotated[
        list[Path], Setting("Add the rules in a YAML file or a folder.", "PATH", reloads=True)
    ] = field(default_factory=list)
    driver_version: Annotated[
        str | None, Setting("Decode for this driver, such as 580.126.20.", "V")
    ] = None
    fail_on: Annotated[
        Severity | None, Setting("Exit with status 3 after a finding of this severity or higher.")
    ] = None

    def checked_rules(self, *inputs: Path, record: Path | None = None) -> list[Rule]:
        """Checks all that can be checked before any file is written."""
        if self.driver_version is not None and not is_version(self.driver_version):
            raise UserError(
                f"--driver-version takes a version like 580.126.20, not '{self.driver_version}'."
            )
        written = [path for path in (self.output, record) if path]
        for index, path in enumerate(written):
            for other in (*written[index + 1 :], *inputs, *rule_files(self.rules)):
                if _same_file(path, other):
                    raise UserError(f"{path} is named twice, and writing it would destroy it.")
        return load_rules(self.rules)


class Analysis:
    def __init__(
        self,
        options: Options,
        rules: list[Rule],
        use_stderr: bool = False,
        record: Path | None = None,
    ) -> None:
        self._fail_on = options.fail_on
        self._sink = Sink.create(options.output) if options.output else Sink.standard(use_stderr)
        self._capture = Sink.create(record) if record else None
        if options.output:
            self._sink.empty()
        self._output: Output = (
            JsonLines(self._sink)
            if options.format == Format.JSONL
            else Text(self._sink, options.events)
        )
        self._pipeline = Pipeline(rules, self._output, options.events, options.driver_version)
        if self._capture:
            self._capture.empty()
            self._capture.write(capture.HEADER)

    def feed(self, records: Iterable[Record]) -> None:
        try:
            for record in records:
                if self._capture:
                    self._capture.write(capture.frame(record))
                self._pipeline.feed(record)
        finally:
            self._flush()

    def finish(self) -> bool:
        """Writes the summary. True if a finding reached --fail-on."""
        summary = self._pipeline.summary()
        if self._capture:
            self._capture.write(capture.frame(End()))
        self._output.summary(summary)
        self._flush()
        return reaches(summary.severities, self._fail_on)

    def _flush(self) -> None:
        try:
            if self._capture:
                self._capture.flush()
        finally:
            self._sink.flush()


def reaches(severities: Iterable[Severity], fail_on: Severity | None) -> bool:
    return fail_on is not None and any(severity.rank >= fail_on.rank for severity in severities)


def _same_file(first: Path, second: Path) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return is_same_regular_file(first, second)
    return os.path.realpath(first) == os.path.realpath(second)
