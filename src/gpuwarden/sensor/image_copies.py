"""Puts together the images that the kernel copies in chunks, until their load calls claim them."""

from gpuwarden.sensor import layouts

PENDING_BYTES = 32 << 20
ENTRY_COST = 256  # so that tiny images count too


class ImageCopies:
    def __init__(self) -> None:
        self._copies: dict[tuple[int, int], bytearray] = {}
        self._pending_bytes = 0

    def add_chunk(self, sample: bytes) -> None:
        time_ns, thread, offset = layouts.CHUNK.unpack(sample)
        if offset == 0:
            self.take(time_ns, thread)
            self._copies[time_ns, thread] = bytearray()
            self._pending_bytes += ENTRY_COST
        copy = self._copies.get((time_ns, thread))
        if copy is not None and len(copy) == offset:
            copy += sample[layouts.CHUNK.size :]
            self._pending_bytes += len(copy) - offset
        while self._pending_bytes > PENDING_BYTES:
            self.take(*next(iter(self._copies)))

    def take(self, time_ns: int, thread: int) -> bytes:
        """As much as has arrived of that call's image, which may be nothing."""
        copy = self._copies.pop((time_ns, thread), None)
        if copy is None:
            return b""
        self._pending_bytes -= len(copy) + ENTRY_COST
        return bytes(copy)
