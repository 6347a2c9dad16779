"""Hands bytes from the sensor's thread to one that may block."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Spool(Generic[Item]):
    """A queue that is bounded in bytes, and the thread that empties it."""

    def __init__(self, name: str, consume: Callable[[Item], None], byte_limit: int) -> None:
        self._consume = consume
        self._room = byte_limit
        self._items: deque[tuple[Item, int]] = deque()
        self._changed = threading.Condition()
        threading.Thread(target=self._work, name=name, daemon=True).start()

    def offer(self, item: Item, size: int) -> bool:
        """False if there is no room."""
        with self._changed:
            if size > self._room and self._items:
                return False
            self._room -= size
            self._items.append((item, size))
            self._changed.notify_all()
        return True

    def drain(self, deadline: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._items, deadline - time.monotonic())

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items)
                item, size = self._items[0]
            self._consume(item)
            with self._changed:
                self._items.popleft()
                self._room += size
                self._changed.notify_all()
