"""Finds the bounded caches that live as long as the daemon, so that none goes unmeasured."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from gpuwarden.model.bounded import BoundedCache

DEPTH = 4
SEARCH_SECONDS = 30.0  # a search each second would double the idle daemon's CPU time


class Caches:
    def __init__(self) -> None:
        self._found: list[tuple[str, Any]] = []
        self._next_search = 0.0

    def sizes_in(self, roots: Mapping[str, object]) -> dict[str, tuple[int, int]]:
        """Entries and evictions, by the shortest path of attributes: `identities.processes`.

        An object with caches of another kind lists them in a method `caches`.
        """
        if time.monotonic() >= self._next_search:
            self._found, self._next_search = [*_search(roots)], time.monotonic() + SEARCH_SECONDS
        sizes: dict[str, tuple[int, int]] = {}
        for name, value in self._found:
            if isinstance(value, BoundedCache):
                sizes[name] = (len(value), value.evictions)
            else:
                sizes |= {f"{name}.{own}": pair for own, pair in value.caches().items()}
        return sizes


def _search(roots: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    seen: set[int] = set()
    level = list(roots.items())
    for _ in range(DEPTH):
        holders, level = level, []
        for prefix, holder in holders:
            for attribute, value in getattr(holder, "__dict__", {}).items():
                if id(value) in seen or not type(value).__module__.startswith("gpuwarden."):
                    continue
                seen.add(id(value))
                name = f"{prefix}.{attribute.lstrip('_')}".lstrip(".")
                if isinstance(value, BoundedCache) or hasattr(type(value), "caches"):
                    yield name, value
                else:
                    level.append((name, value))
