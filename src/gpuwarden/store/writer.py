"""The one writer of a store. Its methods raise sqlite3.Error when the disk fails."""

import contextlib
import fcntl
import os
import sqlite3
import stat
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from gpuwarden.model.errors import UserError, reason
from gpuwarden.store import schema
from gpuwarden.store.schema import Row

LOG_LIMIT = 4 << 20
PRUNE_ROWS = 32
INSERT_ROWS = 256
_PLACES = f"({','.join('?' * len(Row._fields))})"


class StoreWriter:
    """Opening writes nothing, so that the daemon also starts on a full disk."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = _locked(path)
        self._is_prepared = False
        self.cursors: dict[str, int] = {}
        self.last_seq = 0
        try:
            self._connection = schema.connect(path, "mode=rw")
            if schema.has_tables(self._connection, path):
                self.cursors = dict(self._connection.execute("SELECT * FROM cursors"))
                newest = self._number("SELECT coalesce(max(seq), 0) FROM findings")
                self.last_seq = max([newest, *self.cursors.values()])
        except sqlite3.Error as error:
            os.close(self._lock)
            raise schema.unreadable(path, error) from error
        except UserError:
            os.close(self._lock)
            raise
        with contextlib.suppress(OSError):  # only now is it known to be a store
            os.fchmod(self._lock, 0o600)

    def save(self, rows: Sequence[Row], cursors: Mapping[str, int]) -> None:
        with self._transaction():
            # executemany would wait for the interpreter's lock after each row, 5 ms in a flood.
            for start in range(0, len(rows), INSERT_ROWS):
                some = rows[start : start + INSERT_ROWS]
                insert = f"REPLACE INTO findings VALUES {','.join([_PLACES] * len(some))}"
                self._connection.execute(insert, [value for row in some for value in row])
            self._connection.executemany("REPLACE INTO cursors VALUES (?, ?)", cursors.items())

    def prune(self, days: int, size_limit: int, delivered: int) -> None:
        """Age removes only findings up to `delivered`, and size removes those first.

        Size takes the lowest severity first, so that a flood of minor findings hides no grave one.
        """
        oldest = schema.microseconds(datetime.now(UTC) - timedelta(days))
        with self._transaction():
            execute = self._connection.execute
            execute("DELETE FROM findings WHERE time < ? AND +seq <= ?", (oldest, delivered))
            for condition in (f"+seq <= {delivered:d}", "TRUE"):
                least = f"SELECT seq FROM findings WHERE {condition} ORDER BY severity, seq"
                remove = f"DELETE FROM findings WHERE seq IN ({least} LIMIT {PRUNE_ROWS})"
                while self._used() > size_limit and execute(remove).rowcount:
                    pass

    def size(self) -> int:
        total = 0
        for suffix in ("", "-wal"):
            with contextlib.suppress(OSError):
                total += os.stat(f"{self._path}{suffix}").st_size
        return total

    def close(self) -> None:
        # Leaves a single file, which can be copied, and read on a disk that is full or read-only.
        with contextlib.suppress(sqlite3.Error):
            self._connection.execute("PRAGMA busy_timeout = 0")
            self._connection.execute("PRAGMA journal_mode = DELETE")
        self._connection.close()
        os.close(self._lock)  # last: closing any descriptor of a file drops SQLite's locks on it

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            self._prepare()
            self._connection.execute("BEGIN IMMEDIATE")
            yield
            self._connection.commit()
        finally:
            self._connection.rollback()

    def _prepare(self) -> None:
        if os.fstat(self._lock).st_nlink == 0:
            raise sqlite3.OperationalError("its file was removed; restart gpuwarden")
        if self._is_prepared:
            return
        if not schema.has_tables(self._connection, self._path):
            self._connection.executescript(schema.CREATE)
        self._connection.execute("PRAGMA journal_mode = WAL")
        self._connection.execute("PRAGMA synchronous = FULL")
        self._connection.execute(f"PRAGMA journal_size_limit = {LOG_LIMIT}")
        self._is_prepared = True

    def _used(self) -> int:
        pages = self._number("PRAGMA page_count") - self._number("PRAGMA freelist_count")
        return pages * self._number("PRAGMA page_size")

    def _number(self, statement: str) -> int:
        return int(self._connection.execute(statement).fetchone()[0])


def _locked(path: Path) -> int:
    """SQLite gives its other files the mode of this one."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if path.exists() and not stat.S_ISREG(path.stat().st_mode):
            raise UserError(f"The store must be a file, such as findings.db, and {path} is none.")
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise UserError(f"Cannot write the store {path}: {reason(error)}.") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        raise UserError(f"Another gpuwarden is writing {path}; stop it first.") from error
    return descriptor
