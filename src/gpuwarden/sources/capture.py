"""gpuwarden's own file of records. docs/formats.md describes it."""

import struct
import zlib
from collections.abc import Iterator

import msgspec

from gpuwarden.model.errors import UserError
from gpuwarden.model.records import End, Record
from gpuwarden.model.text import counted
from gpuwarden.sources.stream import CHUNK_SIZE, Stream

MAGIC = b"\x89gpuwarden\r\n"
FORMAT_VERSION = 1
RECORD_LIMIT = 1 << 22

_VERSION = struct.Struct("<I")
_FRAME = struct.Struct("<II")  # length, CRC-32
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Record).decode

HEADER = MAGIC + _VERSION.pack(FORMAT_VERSION)


def frame(record: Record) -> bytes:
    body = _encode(record)
    return _FRAME.pack(len(body), zlib.crc32(body)) + body


def read_capture(stream: Stream) -> Iterator[Record]:
    """Yields every whole record before it complains about the rest."""
    count = 0

    def take(size: int) -> bytes:
        data = stream.read(size)
        if len(data) < size:
            raise UserError(f"{stream.name} is cut off after {counted(count, 'whole record')}.")
        return data

    def damaged() -> UserError:
        return UserError(f"{stream.name} is damaged after {counted(count, 'whole record')}.")

    (version,) = _VERSION.unpack(take(len(HEADER))[len(MAGIC) :])
    if version != FORMAT_VERSION:
        raise UserError(
            f"{stream.name} is a capture of format {version}, and this release reads format "
            f"{FORMAT_VERSION}; upgrade gpuwarden."
        )
    chunk, at = b"", 0  # looked at, and not yet taken from the stream
    frame_size, read_frame, size = _FRAME.size, _FRAME.unpack_from, 0
    while True:
        start = at + frame_size
        length, checksum = read_frame(chunk, at) if start <= size else (0, 0)
        if (end := start + length) <= size:
            body, at = chunk[start:end], end
        else:
            stream.read(at)
            length, checksum = _FRAME.unpack(take(_FRAME.size))
            if length > RECORD_LIMIT:
                raise damaged()
            body = take(length)
            chunk, at = stream.peek(CHUNK_SIZE), 0
            size = len(chunk)
        if zlib.crc32(body) != checksum:
            raise damaged()
        try:
            record = _decode(body)
        except (ValueError, RecursionError) as error:
            raise damaged() from error
        if type(record) is End:
            break
        count += 1
        yield record
    stream.read(at)
    if stream.read(1):
        raise UserError(f"{stream.name} goes on after its capture ends; replay one at a time.")
