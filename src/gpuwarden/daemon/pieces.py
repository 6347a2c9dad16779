"""The folder of a rolling capture: writes its pieces, and keeps them within a size."""

import contextlib
import fcntl
import os
import re
from datetime import UTC, datetime
from pathlib import Path

from gpuwarden.model.errors import UserError, reason
from gpuwarden.model.records import End
from gpuwarden.sources import capture

KEEP_SUFFIX = ".keep"
BLOCK = 4096
_NAME = re.compile(r"[0-9]{8}T[0-9]{6}\.[0-9]{6}Z\.capture")
_END = capture.frame(End())


def new_name() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z.capture"


class Pieces:
    """Touches only files that have a piece's name. Its methods raise OSError."""

    def __init__(self, folder: Path, size_limit: int) -> None:
        self._folder = folder
        self._size_limit = size_limit
        self._open: tuple[str, int] | None = None
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self._lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            names = sorted(filter(_NAME.fullmatch, os.listdir(folder)))
            self._sizes = {name: (folder / name).stat().st_size for name in names}
        except BlockingIOError as error:
            os.close(self._lock)
            raise UserError(f"Another gpuwarden is writing {folder}; stop it first.") from error
        except OSError as error:
            raise UserError(f"Cannot keep captures in {folder}: {reason(error)}.") from error
        self._kept = {name for name in names if self._marker(name).exists()}
        self.size = sum(map(_on_disk, self._sizes.values()))

    def append(self, name: str, data: bytes) -> None:
        """Each write ends with the closing record and overwrites the last, so a piece is whole
        while it grows, and after a crash."""
        descriptor = self._descriptor(name)
        size = self._sizes[name]
        offset = size and size - len(_END)
        self._make_room(len(data) + BLOCK, name)
        try:
            _write_at(descriptor, data + _END, offset)
        except OSError:
            if size:
                os.ftruncate(descriptor, size)
                _write_at(descriptor, _END, offset)
            else:
                self._remove(name)
            raise
        self._sizes[name] = offset + len(data) + len(_END)
        self.size += _on_disk(self._sizes[name]) - _on_disk(size)

    def keep(self, name: str) -> None:
        """Pieces without this mark are removed first."""
        if name in self._sizes and name not in self._kept:
            self._kept.add(name)
            self._marker(name).touch(0o600)

    def close(self) -> None:
        self._close_piece()
        os.close(self._lock)

    def _descriptor(self, name: str) -> int:
        if self._open is None or self._open[0] != name:
            self._close_piece()
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            self._open = (name, os.open(self._folder / name, flags, 0o600))
            self._sizes[name] = 0
        if os.fstat(self._open[1]).st_nlink == 0:
            raise OSError(0, "Its current piece was removed")
        return self._open[1]

    def _close_piece(self) -> None:
        if self._open:
            (_, descriptor), self._open = self._open, None
            os.close(descriptor)

    def _make_room(self, needed: int, current: str) -> None:
        while self.size + needed > self._size_limit and len(self._sizes) > 1:
            older = [name for name in self._sizes if name != current]
            # The newest of them is what leads up to a finding that is yet to come.
            unmarked = (name for name in older[:-1] if name not in self._kept)
            self._remove(next(unmarked, older[0]))

    def _remove(self, name: str) -> None:
        for path in (self._folder / name, self._marker(name)):
            with contextlib.suppress(FileNotFoundError):
                path.unlink()
        self._kept.discard(name)
        self.size -= _on_disk(self._sizes.pop(name))

    def _marker(self, name: str) -> Path:
        return self._folder / (name + KEEP_SUFFIX)


def _on_disk(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


def _write_at(descriptor: int, data: bytes, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, memoryview(data)[done:], offset + done)
