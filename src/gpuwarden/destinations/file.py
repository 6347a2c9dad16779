"""Appends findings to a file, one per line."""

import contextlib
import os
import stat
from collections.abc import Sequence

from gpuwarden.destinations.delivery import DeliveryError
from gpuwarden.destinations.settings import FileSettings
from gpuwarden.model.errors import reason
from gpuwarden.outputs.alerts import render
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.finding_lines import FindingLine

# O_NONBLOCK: a FIFO without a reader fails the open, instead of hanging it.
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY


class File:
    """The file is opened for each batch, so it can be rotated with no signal."""

    def __init__(self, settings: FileSettings) -> None:
        self._path = settings.path
        self._format = settings.format
        if not os.path.isabs(self._path) or not self._path.isprintable():
            raise DeliveryError("`path` must be absolute, with no control characters")
        if os.path.isdir(self._path):
            raise DeliveryError(f"{self._path} is a folder")

    def send(self, findings: Sequence[FindingLine]) -> None:
        lines = b"".join(render(finding, self._format) + b"\n" for finding in findings)
        try:
            os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
            descriptor = os.open(self._path, _FLAGS, 0o600)
            try:
                self._append(descriptor, lines)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise DeliveryError(f"cannot write {printable(self._path)}: {reason(error)}") from None

    def close(self) -> None:
        """Nothing is held between batches."""

    def _append(self, descriptor: int, lines: bytes) -> None:
        os.set_blocking(descriptor, True)
        status = os.fstat(descriptor)
        regular = stat.S_ISREG(status.st_mode)
        if regular and status.st_size and _is_cut_short(descriptor, status.st_size):
            lines = b"\n" + lines
        rest = memoryview(lines)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
        if regular:
            os.fdatasync(descriptor)


def _is_cut_short(descriptor: int, size: int) -> bool:
    """A crash or a full disk can leave half a line, which must not swallow the next one."""
    with contextlib.suppress(PermissionError), open(f"/proc/self/fd/{descriptor}", "rb") as file:
        return os.pread(file.fileno(), 1, size - 1) != b"\n"
    return False
