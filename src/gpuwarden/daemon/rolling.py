"""Cuts the stream of records into captures, each of which replays alone."""

import time
from pathlib import Path
from typing import NamedTuple

from gpuwarden.daemon.health import Health
from gpuwarden.daemon.pieces import Pieces, new_name
from gpuwarden.daemon.recap import Recap
from gpuwarden.daemon.spool import Spool
from gpuwarden.model.errors import reason
from gpuwarden.model.records import Record
from gpuwarden.sources import capture

PART = "The rolling capture"
PIECES = 32  # the size limit is cut into about this many
LARGEST_PIECE = 8 << 20
QUEUE_BYTES = 8 << 20
CHUNK_BYTES = 1 << 18
RETRY_SECONDS = 1
# A finding in a piece's first or last quarter also keeps the piece on that side.
NEAR_EDGE = 0.25


class _Chunk(NamedTuple):
    piece: str
    data: bytes
    records: int
    keeps: frozenset[str]


class RollingCapture:
    def __init__(self, folder: Path, size_limit: int, health: Health) -> None:
        self._pieces = Pieces(folder, size_limit)
        self._health = health
        self._piece_bytes = min(size_limit // PIECES, LARGEST_PIECE)
        self._recap = Recap(min(size_limit // 8, LARGEST_PIECE))
        self._spool = Spool[_Chunk]("capture", self._write, QUEUE_BYTES)
        self._piece: str | None = None
        self._previous: str | None = None
        self._broken: set[str] = set()  # a hole would mislead, so such a piece ends there
        self._unwritable: str | None = None  # known only to the spool's thread
        self._next_start = 0.0
        self._filled = 0
        self._buffer = bytearray()
        self._buffered_records = 0
        self._keeps: set[str] = set()
        self._keeps_next = False

    @property
    def size(self) -> int:
        return self._pieces.size

    def cut_if_due(self) -> None:
        """Call it before each record of the sensor, but not between one and what it causes."""
        # A cut would part a load from its parser's answer, so that is given a little time.
        is_full = self._filled >= self._piece_bytes * (2 if self._recap.awaited else 1)
        if is_full or self._piece is None or self._piece in self._broken:
            self._start_piece()

    def record(self, record: Record) -> None:
        framed = capture.frame(record)
        self._recap.observe(record, framed)
        if self._piece is None:
            self._health.lost("capture_full", 1)
            return
        self._buffer += framed
        self._buffered_records += 1
        self._filled += len(framed)
        if len(self._buffer) >= CHUNK_BYTES:
            self.flush()

    def keep(self) -> str | None:
        """Marks the surroundings of the last record, and names the piece that has it."""
        if self._piece:
            self._keeps.add(self._piece)
            if self._previous and self._filled < self._piece_bytes * NEAR_EDGE:
                self._keeps.add(self._previous)
            self._keeps_next = self._filled > self._piece_bytes * (1 - NEAR_EDGE)
        return self._piece

    def flush(self) -> None:
        if self._piece and (self._buffer or self._keeps):
            data = bytes(self._buffer)
            chunk = _Chunk(self._piece, data, self._buffered_records, frozenset(self._keeps))
            self._buffer, self._buffered_records, self._keeps = bytearray(), 0, set()
            if not self._spool.offer(chunk, len(data)):
                self._fail(chunk, "its disk is too slow")

    def close(self, deadline: float) -> None:
        self.flush()
        if self._spool.drain(deadline):
            self._pieces.close()

    def _start_piece(self) -> None:
        self.flush()
        if self._piece:
            self._next_start = (
                time.monotonic() + RETRY_SECONDS if self._piece in self._broken else 0
            )
            self._previous, self._piece = self._piece, None
            self._broken.clear()
            self._recap.awaited.clear()
        if time.monotonic() >= self._next_start:
            self._piece, self._filled = new_name(), 0
            self._buffer += capture.HEADER + self._recap.opening()
            if self._keeps_next:
                self._keeps.add(self._piece)
                self._keeps_next = False

    def _write(self, chunk: _Chunk) -> None:
        if chunk.piece == self._unwritable:
            self._health.lost("capture_full", chunk.records)
            return
        try:
            self._pieces.append(chunk.piece, chunk.data)
            for name in chunk.keeps:
                self._pieces.keep(name)
        except OSError as error:
            self._unwritable = chunk.piece
            self._fail(chunk, reason(error))
        else:
            self._health.worked(PART)

    def _fail(self, chunk: _Chunk, cause: str) -> None:
        self._broken.add(chunk.piece)
        self._health.lost("capture_full", chunk.records)
        self._health.failed(PART, cause)
