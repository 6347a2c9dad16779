"""The analysis of `run`, and of a `watch` that is no daemon. A full disk does not end it."""

import contextlib
import os
import sys
from pathlib import Path

from gpuwarden.model.errors import UserError
from gpuwarden.model.records import Gap
from gpuwarden.model.text import as_text
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.sink import ReaderGoneError
from gpuwarden.policy.rule import Rule
from gpuwarden.session.analysis import EXIT_FINDINGS, Analysis, Options

EXIT_INCOMPLETE = 2


class Foreground(Analysis):
    def __init__(
        self,
        options: Options,
        rules: list[Rule],
        record: Path | None,
        enforces: bool,
        has_command: bool = False,
    ) -> None:
        super().__init__(options, rules, use_stderr=has_command, record=record)
        self._enforces = enforces
        self._has_command = has_command
        self._failures: list[str] = []
        self._is_reader_gone = False
        self._sink.on_failure = self._report_failed
        if self._capture:
            self._capture.on_failure = self._capture_failed

    def conclude(self, command_status: int = 0) -> int:
        """Writes the summary, and gives the exit status. A lost file hides no graver outcome."""
        for sentence in self._failures:
            self.pipeline.feed(Gap(as_text(sentence)))
        has_met_fail_on = self.finish()
        if self._is_reader_gone:
            raise ReaderGoneError
        if has_met_fail_on:
            return EXIT_FINDINGS
        return command_status or (EXIT_INCOMPLETE if self._failures else 0)

    def _capture_failed(self, error: UserError | ReaderGoneError) -> None:
        cause = error if isinstance(error, UserError) else "The capture's reader has gone."
        self._note(f"{cause} The capture ends here, and watching goes on.")

    def _report_failed(self, error: UserError | ReaderGoneError) -> None:
        if isinstance(error, ReaderGoneError) and self._has_command:
            self._is_reader_gone = True
        elif isinstance(error, UserError) and self._enforces:
            self._note(f"{error} The report ends here, and enforcement goes on.")
        elif isinstance(error, UserError) and self._has_command:
            self._note(f"{error} The report ends here, and the command goes on.")
        else:
            raise error

    def _note(self, sentence: str) -> None:
        self._failures.append(sentence)
        say(f"gpuwarden: {printable(sentence)}")


def say(sentence: str) -> None:
    if sys.stderr:
        with contextlib.suppress(OSError):
            os.write(sys.stderr.fileno(), f"{sentence}\n".encode())
