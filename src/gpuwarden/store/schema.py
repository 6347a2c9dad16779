"""The tables of a store, and telling one from any other file."""

import sqlite3
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from gpuwarden.model.errors import UserError

APPLICATION_ID = int.from_bytes(b"gpuw")
FORMAT_VERSION = 1

CREATE = f"""
BEGIN;
CREATE TABLE findings (
    seq INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,      -- microseconds since the Unix epoch
    severity INTEGER NOT NULL,  -- 0 for info, to 4 for critical
    rule TEXT NOT NULL,
    container TEXT,
    image TEXT,
    pod TEXT,
    namespace TEXT,
    capture TEXT,               -- the file name of a piece of the rolling capture
    line TEXT NOT NULL          -- the finding, as --format jsonl writes it
);
CREATE INDEX findings_by_time ON findings (time);
CREATE INDEX findings_by_severity ON findings (severity);
CREATE TABLE cursors (
    destination TEXT PRIMARY KEY,
    seq INTEGER NOT NULL        -- the last finding that it is known to have
);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

_EPOCH = datetime.fromtimestamp(0, UTC)


class Row(NamedTuple):
    seq: int
    time: int
    severity: int
    rule: str
    container: str | None
    image: str | None
    pod: str | None
    namespace: str | None
    capture: str | None
    line: str


def microseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


def connect(path: Path, parameters: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{parameters}"
    return sqlite3.connect(
        uri, uri=True, isolation_level=None, check_same_thread=False, cached_statements=16
    )


def has_tables(connection: sqlite3.Connection, path: Path) -> bool:
    """False for a store that is still empty. Refuses any other database."""
    (application,) = connection.execute("PRAGMA application_id").fetchone()
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if not application and not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        return False
    if application != APPLICATION_ID:
        raise UserError(f"{path} is another program's database, not a store of findings.")
    if version != FORMAT_VERSION:
        raise UserError(
            f"{path} is a store of format {version}, and this release reads format "
            f"{FORMAT_VERSION}; upgrade gpuwarden."
        )
    return True


def unreadable(path: Path, error: Exception) -> UserError:
    return UserError(f"Cannot read {path} as a store of findings: {error}.")
