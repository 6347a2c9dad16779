"""Looks ahead in a stream, so that a library inside a wheel never has to be held whole."""

import re
from collections.abc import Callable

from gpuwarden.gpucode.limits import IMAGE_BYTES, MIB

LONGEST_MATCH = 64


class Window:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._buffer = bytearray()
        self.position = 0

    def peek(self, offset: int, size: int) -> bytes:
        """Gives fewer bytes where the stream ends, and none from further than an image reaches."""
        if offset > IMAGE_BYTES:
            return b""
        end = offset + min(size, IMAGE_BYTES)
        while len(self._buffer) < end and self._extend():
            pass
        with memoryview(self._buffer) as view:
            return bytes(view[offset:end])

    def take(self, size: int) -> bytes:
        data = self.peek(0, size)
        self.skip(len(data))
        return data

    def skip(self, size: int) -> None:
        """Passes over bytes that have been peeked at."""
        del self._buffer[:size]
        self.position += size

    def advance_to(self, pattern: re.Pattern[bytes]) -> bool:
        while not (match := pattern.search(self._buffer)):
            self.skip(max(0, len(self._buffer) - LONGEST_MATCH))
            if not self._extend():
                self.skip(len(self._buffer))
                return False
        self.skip(match.start())
        return True

    def _extend(self) -> bool:
        data = self._read(MIB)
        self._buffer += data
        return bool(data)
