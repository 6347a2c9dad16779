"""Notices many different bad calls in a short time, which no rule on one event can."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from gpuwarden.driver.call import Call
from gpuwarden.driver.numbers import Escape, Status
from gpuwarden.driver.parties import Tenant, tenant_of
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.events.driver import DriverBurst, Pattern

WINDOW_SECONDS = 10
THRESHOLDS: dict[Pattern, int] = {"handle_guessing": 16, "fuzzing": 32}
WINDOW_LIMIT = 8192

_WINDOW = WINDOW_SECONDS * 10**9
_BAD_HANDLE = (
    Status.INVALID_CLIENT,
    Status.INVALID_OBJECT_HANDLE,
    Status.OBJECT_NOT_FOUND,
    Status.INSUFFICIENT_PERMISSIONS,
)
_BAD_ENVELOPE = frozenset(("wrong_size", "odd_magic", "odd_direction"))


@dataclass(slots=True)
class _Window:
    latest: int
    calls: dict[Hashable, int] = field(default_factory=dict)  # never more than the threshold
    is_reported: bool = False


class Bursts:
    """Counts by tenant, so forking hides nothing. A burst ends after one quiet window."""

    def __init__(self) -> None:
        self._windows: BoundedCache[tuple[Tenant, Pattern], _Window] = BoundedCache(WINDOW_LIMIT)

    def observe(self, call: Call) -> list[DriverBurst]:
        """Takes a call that did not succeed."""
        guess, fuzz = _guess(call), _fuzz(call)
        if guess is None and fuzz is None:
            return []
        signs: dict[Pattern, Hashable] = {"handle_guessing": guess, "fuzzing": fuzz}
        return [
            DriverBurst(
                time=call.event.time,
                process=call.actor.process,
                container=call.actor.container,
                pattern=pattern,
                distinct_calls=THRESHOLDS[pattern],
                window_seconds=WINDOW_SECONDS,
            )
            for pattern, sign in signs.items()
            if sign is not None and self._begins_burst(call, pattern, sign)
        ]

    def _begins_burst(self, call: Call, pattern: Pattern, sign: Hashable) -> bool:
        key, now = (tenant_of(call.actor), pattern), call.record.time or 0
        window = self._windows.get(key)
        if window is None or now - window.latest > _WINDOW:
            window = self._windows[key] = _Window(now)
        window.latest = max(window.latest, now)
        if window.is_reported:
            return False
        window.calls = {seen: at for seen, at in window.calls.items() if now - at <= _WINDOW}
        window.calls[sign] = now
        window.is_reported = len(window.calls) >= THRESHOLDS[pattern]
        return window.is_reported


def _guess(call: Call) -> Hashable:
    """The handles that the driver refused, unless the caller had reason to know them."""
    event = call.event
    if event.status_id not in _BAD_HANDLE:
        return None
    if event.target and event.target.client:
        # A job may hold handles of memory that another of its processes has since freed.
        is_near = event.target.relation in ("same_container", "same_pod")
        return None if is_near else (event.target.client, event.target.handle)
    if not call.client_handle:
        return None
    if call.client and not (event.owner and event.owner.relation == "foreign"):
        # Freeing a child after its parent is untidy, and common.
        is_known = call.subject or call.handle == call.client_handle or call.escape == Escape.FREE
        if is_known or event.status_id == Status.INSUFFICIENT_PERMISSIONS:
            return None
    return call.client_handle, call.handle


def _fuzz(call: Call) -> Hashable:
    """What the call asked for, if no version of NVIDIA's libraries would."""
    event = call.event
    if event.control_id is not None and event.control is None:
        # Undocumented controls of the firmware, and those that a table lists unnamed, are routine.
        is_odd = event.route is None and event.privilege is None
    elif "wrong_block_size" in event.anomalies:
        is_odd = event.status_id not in (None, Status.NOT_SUPPORTED)
    else:
        is_odd = event.name is None or (event.class_id is not None and event.class_ is None)
    if not (is_odd or event.payload == "unreadable" or _BAD_ENVELOPE.intersection(event.anomalies)):
        return None
    record = call.record
    asked = (event.class_id, event.control_id, call.params.get("paramsSize"))
    return record.request, record.number, record.size, *asked
