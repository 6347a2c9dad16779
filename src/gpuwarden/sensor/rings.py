"""Reads the kernel's rings, and puts the records of two of them in one order.

libbpf's reader is not used: it calls back for each sample, tells no positions, and maps all of a
ring twice.
"""

import mmap
import struct
import threading
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

from gpuwarden.sensor import layouts

WINDOW = 1 << 20
SAMPLE_LIMIT = 1 << 16
BUSY = 1 << 31
SAMPLE_HEADER = 8

_length_at = struct.Struct("I").unpack_from
_PLACE_AT = layouts.HEADER.spans["place"][0]
_fence = threading.Lock()

Item = TypeVar("Item")


class Ring:
    """Positions count bytes from the ring's creation. The sensor never discards a sample."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        info = Path(f"/proc/self/fdinfo/{descriptor}").read_text()
        self._size = int(info.partition("max_entries:")[2].split()[0])
        self._consumer = memoryview(mmap.mmap(descriptor, mmap.PAGESIZE)).cast("Q")
        self._producer = memoryview(self._map(1, mmap.PAGESIZE)).cast("Q")
        self._window: mmap.mmap | None = None
        self._window_start = 0
        self.position = 0

    def end(self) -> int:
        return self._producer[0]

    def read(self, until: int) -> list[bytes]:
        """Stops early at a sample that is still being written."""
        samples: list[bytes] = []
        while self.position < until:
            count = len(samples)
            samples += self._read_window(until)
            if len(samples) == count:
                break
        return samples

    def close(self) -> None:
        self._consumer.release()
        self._producer.release()
        self._window = None

    def _read_window(self, until: int) -> list[bytes]:
        start = self.position - self.position % WINDOW
        if self._window is None or start != self._window_start:
            # The kernel shows the ring twice in a row, so a sample never wraps.
            first_page = 2 + start % self._size // mmap.PAGESIZE
            self._window, self._window_start = self._map(first_page, WINDOW + SAMPLE_LIMIT), start
        window, at, stop = self._window, self.position - start, min(until - start, WINDOW)
        spans = []
        _order_memory()
        while at < stop and (length := _length_at(window, at)[0]) < BUSY:
            at += SAMPLE_HEADER
            spans.append(slice(at, at + length))
            at += (length + 7) & ~7
        _order_memory()
        samples = list(map(window.__getitem__, spans))
        _order_memory()
        self.position = self._consumer[0] = start + at
        return samples

    def _map(self, page: int, size: int) -> mmap.mmap:
        return mmap.mmap(self.descriptor, size, prot=mmap.PROT_READ, offset=page * mmap.PAGESIZE)


def _order_memory() -> None:
    """A release and then an acquire, which aarch64 needs between positions, lengths and data."""
    with _fence:
        pass
    with _fence:
        pass


class Merge(Generic[Item]):
    """Holds items back until the main ring has been read as far as it was written at their time."""

    def __init__(self, main: Ring) -> None:
        self._main = main
        self._held: deque[tuple[int, int, Item]] = deque()
        self.held_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._held)

    def place_of(self, rare_sample: bytes) -> int:
        ahead: int = (_length_at(rare_sample, _PLACE_AT)[0] - self._main.position) % (1 << 32)
        return self._main.position + (ahead if ahead < 1 << 31 else 0)

    def hold(self, place: int, item: Item, size: int = 0) -> None:
        # A writer can be preempted between noting its place and writing. If the last place were
        # before the first, a reader that stops at the last would never release anything.
        self._held.append((max(place, self.last_place()), size, item))
        self.held_bytes += size

    def last_place(self) -> int:
        return self._held[-1][0] if self._held else self._main.position

    def release(self, until: int) -> Iterator[list[bytes] | Item]:
        """Runs of the main ring's samples, with the held items between them."""
        while self._held:
            place, size, item = self._held[0]
            if samples := self._main.read(min(place, until)):
                yield samples
            if self._main.position < place:
                return
            self._held.popleft()
            self.held_bytes -= size
            yield item
        yield self._main.read(until)
