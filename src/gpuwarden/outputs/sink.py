"""Where a report's bytes go, and what every format must offer."""

import os
import select
import stat
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, Self

from gpuwarden.model.errors import UserError, reason
from gpuwarden.model.events import Event
from gpuwarden.model.findings import Finding, Summary
from gpuwarden.model.records import SourceInfo

BUFFER_SIZE = 1 << 16


class ReaderGoneError(Exception):
    """The pipe was closed, as `head` does."""


def _raise(error: UserError | ReaderGoneError) -> None:
    raise error


class Sink:
    """A buffered descriptor that fails once, clearly, and discards what follows."""

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor = descriptor
        self._name = name
        self._buffer = bytearray()
        self._failed = False
        self.on_failure: Callable[[UserError | ReaderGoneError], None] = _raise

    @classmethod
    def create(cls, path: Path, append: bool = False) -> Self:
        """Reports and captures describe tenants' work, so new files are for their owner alone.

        An existing file keeps its contents until `empty` is called.
        """
        flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if append else 0)
        try:
            return cls(os.open(path, flags, 0o600), str(path))
        except OSError as error:
            raise UserError(f"Cannot write {path}: {reason(error)}.") from error

    @classmethod
    def standard(cls, use_stderr: bool) -> Self:
        stream, name = (sys.stderr, "error") if use_stderr else (sys.stdout, "output")
        if stream is None:
            raise UserError(f"Standard {name} is closed; give --output.")
        return cls(stream.fileno(), f"standard {name}")

    def empty(self) -> None:
        if stat.S_ISREG(os.fstat(self._descriptor).st_mode):
            os.ftruncate(self._descriptor, 0)

    @property
    def is_terminal(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: bytes) -> None:
        self._buffer += data
        if len(self._buffer) >= BUFFER_SIZE:
            self.flush()

    def flush(self) -> None:
        data, self._buffer = memoryview(self._buffer), bytearray()
        try:
            while data and not self._failed:
                data = data[self.write_some(data) :]
        except OSError as error:
            self._failed = True
            if isinstance(error, BrokenPipeError):
                self.on_failure(ReaderGoneError())
            else:
                self.on_failure(UserError(f"Cannot write {self._name}: {reason(error)}."))

    def write_some(self, data: memoryview) -> int:
        """Past the buffer, and raises OSError."""
        try:
            return os.write(self._descriptor, data)
        except BlockingIOError:  # `run` shares its streams with a command that may set O_NONBLOCK
            select.select([], [self._descriptor], [])
            return 0


class Output(Protocol):
    def begin(self, source: SourceInfo) -> None: ...
    def event(self, event: Event) -> None: ...
    def finding(self, finding: Finding) -> None: ...
    def summary(self, summary: Summary) -> None: ...
