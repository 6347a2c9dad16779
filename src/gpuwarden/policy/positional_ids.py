"""Finding ids that rest on an event's place in its stream.

Logs get these, and so do captures that do not ask for the other kind, since users may have stored
the ids beside them. A piece of a rolling capture cannot know its place, so new captures ask.
"""

import hashlib
from collections.abc import Mapping

from gpuwarden.model.events import EVENT_TYPES, Event

# Never add to these: it would move every later event.
_KINDS = (
    *("hook.start", "hook.exec", "hook.library_load", "hook.file_open", "hook.write", "hook.mount"),
    *("hook.socket", "hook.ptrace", "hook.survivor", "hook.unseen", "toolkit.change"),
    *("driver.open", "driver.ioctl", "driver.burst", "gpu.context_create", "gpu.context_destroy"),
    *("gpu.memory_alloc", "gpu.memory_share", "gpu.module_load"),
)
_COUNTED = frozenset(EVENT_TYPES[kind] for kind in _KINDS)


def positional_id(
    seen: Mapping[type[Event], int], rule: str, event: Event, node: str | None
) -> str | None:
    if type(event) not in _COUNTED:
        return None
    place = sum(count for event_type, count in seen.items() if event_type in _COUNTED)
    identity = f"{node} {rule} {place} {event.time} {event.process.pid}"
    return hashlib.sha256(identity.encode()).hexdigest()[:24]
