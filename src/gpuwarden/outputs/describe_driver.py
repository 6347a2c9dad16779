"""One line of words for an event of the driver layer."""

from typing import Any

from gpuwarden.model.events import Event
from gpuwarden.model.events.driver import ContextDestroyed, ContextEvent, DriverIoctl, DriverOpened

SHOWN_FIELDS = 6


def describe_driver_event(event: Event) -> str:
    match event:
        case DriverOpened():
            return event.device
        case DriverIoctl():
            return _ioctl(event)
        case ContextDestroyed():
            return f"{_context(event)}, {event.cause.replace('_', ' ')}"
        case ContextEvent():
            return _context(event)
    return ""


def _context(event: ContextEvent) -> str:
    return f"{event.class_ or 'compute'} context {event.handle:#x} of client {event.client:#x}"


def _ioctl(event: DriverIoctl) -> str:
    words = [event.name or f"{event.device} {event.number:#x}"]
    if event.control_id is not None:
        words.append(event.control or f"{event.control_id:#010x}")
    if event.class_id is not None:
        words.append(event.class_ or f"class {event.class_id:#x}")
    block = (event.params or {}).get("block")
    if block:
        words.append(_fields(block))
    if event.payload == "unreadable":
        words.append("(payload unreadable)")
    if event.status_id is not None:
        words.append(f"= {event.status or hex(event.status_id)}")
    elif event.outcome == "failed":
        words.append(f"= {event.error or 'failed'}")
    return " ".join(words)


def _fields(block: dict[str, Any]) -> str:
    shown = [
        f"{name}={value if value < 10 else hex(value)}"
        for name, value in block.items()
        if isinstance(value, int)
    ][:SHOWN_FIELDS]
    return f"({', '.join(shown + ['...'] * (len(shown) < len(block)))})"
