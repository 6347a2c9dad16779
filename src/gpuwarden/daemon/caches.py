"""Finds the bounded caches that live as long as the daemon, so that none goes unmeasured."""

from collections.abc import Mapping

from gpuwarden.model.bounded import BoundedCache

DEPTH = 4


def caches_in(roots: Mapping[str, object]) -> dict[str, tuple[int, int]]:
    """Entries and evictions, by the shortest path of attributes, such as `identities.processes`.

    An object with caches of another kind lists them in a method `caches`.
    """
    found: dict[str, tuple[int, int]] = {}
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
                if isinstance(value, BoundedCache):
                    found[name] = (len(value), value.evictions)
                elif hasattr(type(value), "caches"):
                    found |= {f"{name}.{own}": sizes for own, sizes in value.caches().items()}
                else:
                    level.append((name, value))
    return found
