"""As much of the protobuf wire format as OTLP logs need, to spare nodes a native library."""

import struct

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5


def integer(field: int, value: int) -> bytes:
    return _varint(field << 3 | VARINT) + _varint(value % (1 << 64))


def fixed64(field: int, value: int) -> bytes:
    return _varint(field << 3 | FIXED64) + struct.pack("<Q", value)


def nested(field: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return _varint(field << 3 | BYTES) + _varint(len(body)) + body


def string(field: int, text: str) -> bytes:
    return nested(field, text.encode(errors="backslashreplace"))


def first_field(message: bytes, field: int) -> int | bytes | None:
    """None if the field is absent, or the bytes are no message."""
    at = 0
    try:
        while at < len(message):
            key, at = _read_varint(message, at)
            value: int | bytes
            if key & 7 == VARINT:
                value, at = _read_varint(message, at)
            else:
                size = {FIXED64: 8, FIXED32: 4, BYTES: None}[key & 7]
                if size is None:
                    size, at = _read_varint(message, at)
                value, at = message[at : at + size], at + size
            if key >> 3 == field and at <= len(message):
                return value
    except LookupError:
        pass
    return None


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (message[at + index] & 0x7F) << 7 * index
        if message[at + index] < 0x80:
            return value, at + index + 1
    raise IndexError
