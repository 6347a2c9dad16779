"""Numbers findings, saves them, and keeps each destination's place among them.

A finding is in memory until it is saved, and destinations read it from either place, so a full
disk does not silence them.
"""

import sqlite3
import threading
import time
from collections import deque
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path

from gpuwarden.daemon.health import Health
from gpuwarden.model.findings import Finding
from gpuwarden.outputs.jsonl import finding_line
from gpuwarden.store.reader import Query, Stored, StoreReader
from gpuwarden.store.schema import Row, microseconds
from gpuwarden.store.writer import StoreWriter

PART = "The store"
WAITING_BYTES = 8 << 20
RETRY_SECONDS = 1
PRUNE_SECONDS = 3600

Label = str | None


class Outbox:
    def __init__(self, path: Path, days: int, size_limit: int, health: Health) -> None:
        self._writer = StoreWriter(path)
        self._reader = StoreReader(path)
        self._reading = threading.Lock()
        self._retention = (days, size_limit)
        self._health = health
        self.changed = threading.Condition()  # guards all that follows
        self.last_seq = self._writer.last_seq
        self.size = self._writer.size()
        self._cursors = dict(self._writer.cursors)
        self._subscribers: set[str] = set()
        self._saving: list[Row] = []
        self._waiting = deque[Row]()
        self._waiting_bytes = 0
        self._has_news = True
        self._is_closing = False
        self._thread = threading.Thread(target=self._keep_saving, name="store", daemon=True)

    def start(self) -> None:
        """Retention spares what a subscriber lacks, so subscribe first."""
        self._thread.start()

    def add(self, finding: Finding, node: str | None, capture: str | None) -> None:
        line = finding_line(finding, node).decode()
        when = microseconds(finding.time or datetime.now(UTC))
        held = finding.container
        labels: tuple[Label, Label, Label, Label] = (
            (held.id, held.image, held.pod, held.namespace) if held else (None, None, None, None)
        )
        with self.changed:
            self.last_seq += 1
            rank = finding.severity.rank
            row = Row(self.last_seq, when, rank, finding.rule, *labels, capture, line)
            self._waiting.append(row)
            self._waiting_bytes += len(line)
            while self._waiting_bytes > WAITING_BYTES:
                # The oldest has had the best chance to reach the destinations.
                self._waiting_bytes -= len(self._waiting.popleft().line)
                self._health.lost("store_full", 1)
                self._health.failed(PART, "it cannot keep up, so findings are dropped")
            self._note_news()

    def subscribe(self, name: str) -> None:
        """A name that is new to the store gets the findings from now on."""
        with self.changed:
            self._subscribers.add(name)
            self._cursors.setdefault(name, self.last_seq)
            self._note_news()

    def unsubscribe(self, name: str) -> None:
        with self.changed:
            self._subscribers.discard(name)

    def cursor(self, name: str) -> int:
        return self._cursors[name]

    def advance(self, name: str, seq: int) -> None:
        with self.changed:
            if seq > self._cursors[name]:
                self._cursors[name] = seq
                self._note_news()

    def after(self, seq: int, count: int) -> tuple[list[Stored], int]:
        """The next findings, and the last number that they account for. Some may be gone."""
        with self.changed:
            later = (row for row in chain(self._saving, self._waiting) if row.seq > seq)
            unsaved, last_seq = list(islice(later, count)), self.last_seq
        found = []
        if not unsaved or unsaved[0].seq > seq + 1:
            with self._reading:
                found = list(islice(self._reader.findings(Query(after=seq)), count))
        found = found or [Stored(row.seq, row.line.encode(), row.capture) for row in unsaved]
        return found, found[-1].seq if found else last_seq

    def close(self, deadline: float) -> None:
        with self.changed:
            self._is_closing = True
            self._note_news()
        self._thread.join(deadline - time.monotonic())
        if unsaved := len(self._saving) + len(self._waiting):
            self._health.log(f"Findings that could not be stored: {unsaved:,}.")

    def _note_news(self) -> None:
        self._has_news = True
        self.changed.notify_all()

    def _keep_saving(self) -> None:
        is_done = False
        while not is_done:
            with self.changed:
                self.changed.wait_for(lambda: self._has_news, PRUNE_SECONDS)
                is_last_round = self._is_closing
            has_saved = self._save()
            with self.changed:
                is_done = is_last_round and not (has_saved and self._waiting)
                if not has_saved:
                    self.changed.wait_for(lambda: self._is_closing, RETRY_SECONDS)
        with self._reading:
            self._reader.close()
        self._writer.close()

    def _save(self) -> bool:
        with self.changed:
            if not self._saving:  # else the last attempt failed
                self._saving, self._waiting, self._waiting_bytes = list(self._waiting), deque(), 0
            self._has_news = bool(self._waiting)
            cursors = dict(self._cursors)
            delivered = min((cursors[name] for name in self._subscribers), default=self.last_seq)
        try:
            self._writer.save(self._saving, cursors)
            with self.changed:
                self._saving = []
            self._writer.prune(*self._retention, delivered)
        except sqlite3.Error as error:
            self._health.failed(PART, str(error))
            self._has_news = True
            return False
        finally:
            self.size = self._writer.size()
        self._health.worked(PART)
        return True
