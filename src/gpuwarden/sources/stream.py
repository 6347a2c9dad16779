"""Reads a file or pipe, plain or gzipped, giving up no byte that precedes a fault."""

import codecs
import io
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from gpuwarden.model.errors import UserError, reason

CHUNK_SIZE = 1 << 16
LINE_LIMIT = 1 << 20
STANDARD_INPUT = Path("-")
# A file of one log line, repeated, reaches about 300. Only runs of a few bytes reach 1,000.
RATIO_LIMIT = 500
FREE_BYTES = 1 << 20
GZIP_MAGIC = b"\x1f\x8b"
GZIP_WINDOW = 16 + zlib.MAX_WBITS


class Stream:
    def __init__(self, path: Path) -> None:
        self.name = "Standard input" if path == STANDARD_INPUT else str(path)
        self.overlong_lines = 0
        self.bytes_read = 0  # of the file as it is stored
        self._chunks = self._decompressed(self._file_chunks(path))
        self._buffer = b""
        self._position = 0
        self._fault: UserError | None = None

    def peek(self, size: int) -> bytes:
        """Shorter than `size` only at the end, or at a fault that `read` will raise."""
        while len(self._buffer) - self._position < size and self._fault is None:
            try:
                chunk = next(self._chunks, None)
            except UserError as fault:
                self._fault = fault
                break
            if chunk is None:
                break
            self._buffer = self._buffer[self._position :] + chunk
            self._position = 0
        return self._buffer[self._position : self._position + size]

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        if not data and size and self._fault:
            raise self._fault
        self._position += len(data)
        return data

    def raise_any_fault(self) -> None:
        if self._fault:
            raise self._fault

    def lines(self) -> Iterator[str]:
        """Each with its "\\n", which only a last line can lack. Overlong lines come out empty."""
        characters = codecs.getincrementaldecoder(encoding_of(self.peek(2)))("replace")
        decoder = io.IncrementalNewlineDecoder(characters, translate=True)
        rest, overlong, chunk = "", False, b"-"
        while chunk:
            chunk = self.read(CHUNK_SIZE)
            *whole, rest = (rest + decoder.decode(chunk, final=not chunk)).split("\n")
            for line in whole:
                yield "\n" if overlong else line + "\n"
                overlong = False
            if len(rest) > LINE_LIMIT:
                self.overlong_lines += not overlong
                rest, overlong = "", True
        if rest and not overlong:
            yield rest

    def _file_chunks(self, path: Path) -> Iterator[bytes]:
        try:
            with open(0 if path == STANDARD_INPUT else path, "rb") as file:
                while chunk := file.read(CHUNK_SIZE):
                    self.bytes_read += len(chunk)
                    yield chunk
        except OSError as error:
            name = self.name.lower() if path == STANDARD_INPUT else self.name
            raise UserError(f"Cannot read {name}: {reason(error)}.") from error

    def _decompressed(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        # gzip.open would discard what it had already decompressed when it meets the cut.
        first = next(chunks, b"")
        if not first.startswith(GZIP_MAGIC):
            yield from chain([first], chunks)
            return
        inflater, unpacked = zlib.decompressobj(GZIP_WINDOW), 0
        try:
            for data in chain([first], chunks):
                while data := data.lstrip(b"\0") if inflater.eof else data:
                    if inflater.eof:
                        inflater = zlib.decompressobj(GZIP_WINDOW)
                    chunk = inflater.decompress(data, CHUNK_SIZE)
                    rest = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                    unpacked += len(chunk)
                    if unpacked > FREE_BYTES + RATIO_LIMIT * (self.bytes_read - len(rest)):
                        raise UserError(
                            f"{self.name} unpacks to more than {RATIO_LIMIT} times its size, which "
                            "no real log does; if you trust it, unpack it first."
                        )
                    yield chunk
                    data = rest
            yield inflater.flush()
        except zlib.error as error:
            raise UserError(f"{self.name} is damaged: its gzip data does not unpack.") from error
        if not inflater.eof:
            raise UserError(f"{self.name} is cut off in the middle of its gzip data.")


def encoding_of(start: bytes) -> str:
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
