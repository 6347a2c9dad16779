"""Queries a store, while its daemon runs or not."""

import os
import sqlite3
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from gpuwarden.host.files import open_regular
from gpuwarden.model.errors import UserError, reason
from gpuwarden.model.events import EVENT_TYPES
from gpuwarden.model.findings import Finding, Severity
from gpuwarden.model.text import as_text
from gpuwarden.store import schema

SQLITE_MAGIC = b"SQLite format 3\0"
PAGE_ROWS = 256
_IN_CONTAINER = (
    "(substr(container, 1, length(:container)) = :container"
    " OR :container IN (image, pod, namespace || '/' || pod))"
)


@dataclass(frozen=True)
class Query:
    since: datetime | None = None
    until: datetime | None = None
    container: str | None = None  # the start of an id, an image, a pod or NAMESPACE/POD
    rules: Sequence[str] = ()  # globs
    severity: Severity | None = None  # or higher
    after: int = 0  # a `seq`
    limit: int | None = None  # keeps the newest


class Stored(NamedTuple):
    seq: int
    line: bytes
    capture: str | None

    @property
    def fields(self) -> dict[str, Any]:
        try:
            return msgspec.json.decode(self.line, type=dict[str, Any])
        except ValueError as error:
            raise UserError(f"Finding {self.seq} of the store is damaged.") from error


class StoreReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise UserError(f"{path} is not a file, so it is no store of findings.")
        except OSError as error:
            raise UserError(f"Cannot read the store {path}: {reason(error)}.") from error
        if not os.access(path, os.R_OK):
            raise UserError(f"Cannot read the store {path}: permission denied; try with sudo.")
        # SQLite wants files of its own beside a store, unless it is told that nobody writes.
        is_frozen = not os.access(path.parent, os.W_OK) and not os.path.exists(f"{path}-wal")
        try:
            self._connection = schema.connect(path, "immutable=1" if is_frozen else "mode=ro")
            schema.has_tables(self._connection, path)
        except sqlite3.Error as error:
            raise schema.unreadable(path, error) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def findings(self, query: Query) -> Iterator[Stored]:
        """Oldest first. Read in pages: an open statement would keep the daemon's log growing."""
        matches, values = _condition(query)
        after = query.after
        if query.limit is not None:
            newest = f"SELECT seq FROM findings WHERE {matches} ORDER BY seq DESC"
            older = self._rows(f"{newest} LIMIT 1 OFFSET {query.limit:d}", values, after)
            after = older[0][0] if older else after
        left = query.limit
        while left != 0:
            count = PAGE_ROWS if left is None else min(left, PAGE_ROWS)
            select = "SELECT seq, CAST(line AS BLOB), capture FROM findings NOT INDEXED"
            rows = self._rows(f"{select} WHERE {matches} ORDER BY seq LIMIT {count}", values, after)
            yield from map(Stored._make, rows)
            if len(rows) < count:
                return
            after = rows[-1][0]
            left = left and left - count

    def _rows(self, statement: str, values: dict[str, Any], after: int) -> list[Any]:
        try:
            if not schema.has_tables(self._connection, self._path):
                return []
            return self._connection.execute(statement, values | {"after": after}).fetchall()
        except sqlite3.Error as error:
            raise schema.unreadable(self._path, error) from error


def is_store(path: Path) -> bool:
    """Reads nothing from a pipe."""
    try:
        with open_regular(os.fspath(path)) as file:
            return file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC
    except OSError:
        return False


def as_finding(fields: dict[str, Any]) -> Finding:
    """Evidence that this release cannot read, as after a downgrade, is left out."""
    try:
        finding = msgspec.convert(fields | {"evidence": []}, Finding)
    except msgspec.ValidationError as error:
        raise UserError(f"A finding of the store is damaged ({error}).") from error
    for event in fields.get("evidence", []):
        try:
            finding.evidence.append(msgspec.convert(event, EVENT_TYPES[event["kind"]]))
        except (KeyError, TypeError, msgspec.ValidationError):
            continue
    return finding


def _condition(query: Query) -> tuple[str, dict[str, Any]]:
    terms = ["seq > :after"]
    values: dict[str, Any] = {}
    if query.since:
        terms.append("time >= :since")
        values["since"] = schema.microseconds(query.since)
    if query.until:
        terms.append("time < :until")
        values["until"] = schema.microseconds(query.until)
    if query.severity:
        terms.append("severity >= :severity")
        values["severity"] = query.severity.rank
    if query.container is not None:
        terms.append(_IN_CONTAINER)
        values["container"] = as_text(query.container)
    if query.rules:
        globs = {f"rule{index}": as_text(glob) for index, glob in enumerate(query.rules)}
        terms.append("(" + " OR ".join(f"rule GLOB :{name}" for name in globs) + ")")
        values |= globs
    return " AND ".join(terms), values
