"""One line of words for an event of the driver layer. An ioctl reads as it would in strace."""

from typing import Any

from gpuwarden.model.events import Event
from gpuwarden.model.events.driver import (
    ContextDestroyed,
    ContextEvent,
    DriverBurst,
    DriverIoctl,
    DriverOpened,
    Grant,
    MemoryAllocated,
    MemoryEvent,
    MemoryShared,
    Party,
)
from gpuwarden.outputs.words import byte_size, on_gpu

SHOWN_FIELDS = 8
SHOWN_ITEMS = 3
SHOWN_CHARACTERS = 40
SHOWN_DEPTH = 3
# The line says these in other ways, or they only locate the block.
PLUMBING = frozenset(("block", "hClass", "pAllocParms", "paramsSize", "rmStatus", "Status"))
CONTROL_PLUMBING = PLUMBING | {"cmd", "params"}
PAYLOAD_REMARKS = {"unreadable": "payload unreadable", "exit_only": "payload read at exit"}


def describe_driver_event(event: Event) -> str:
    match event:
        case DriverIoctl():
            return _ioctl(event)
        case DriverOpened():
            return event.device
        case DriverBurst():
            return (
                f"{event.pattern.replace('_', ' ')}: {event.distinct_calls} different bad calls "
                f"within {event.window_seconds} s"
            )
        case ContextDestroyed():
            return f"{_context(event)}, {event.cause.replace('_', ' ')}"
        case ContextEvent():
            return _context(event)
        case MemoryAllocated():
            total = f", {byte_size(event.reserved)} in all" if event.reserved else ""
            return f"{event.location} memory {_memory(event)}{total}"
        case MemoryShared():
            return _shared(event)
    return ""


def _context(event: ContextEvent) -> str:
    kind = event.class_ or "compute"
    return f"{kind} context {event.handle:#x} of client {event.client:#x}{on_gpu(event.gpu)}"


def _memory(event: MemoryEvent) -> str:
    handle = "" if event.handle is None else f"{event.handle:#x} "
    size = "" if event.size is None else f", {byte_size(event.size)}"
    return f"{handle}of client {event.client:#x}{on_gpu(event.gpu)}{size}"


def _shared(event: MemoryShared) -> str:
    via = "" if event.via == "handle" else f" by {event.via.replace('_', '-')}"
    words = [f"{event.operation}{via}: {event.class_ or 'object'} {_memory(event)}"]
    if event.grant:
        words.append(_grant(event.grant))
    if event.peer:
        direction = "from" if event.operation in ("duplicate", "import") else "to"
        words.append(f"{direction} {_party(event.peer)}")
    return ", ".join(words)


def _party(party: Party) -> str:
    if party.process is None:
        return "an unknown owner"
    container = party.container
    place = f"container {container.id}" if container else "the host"
    if container and container.pod:
        place += f", pod {'/'.join(filter(None, (container.namespace, container.pod)))}"
    name = f"{party.process.comm or ''}[{party.process.pid}]"
    return f"{name} of {place} ({party.relation.replace('_', ' ')})"


def _grant(grant: Grant) -> str:
    return f"grants {' and '.join(grant.rights)} to {grant.audience.replace('_', ' ')}"


def _ioctl(event: DriverIoctl) -> str:
    line = event.name or f"{event.device} {event.number:#x}"
    if event.control_id is not None:
        line += f" {event.control or f'{event.control_id:#010x} of {event.interface}'}"
    if event.class_id is not None:
        line += f" {event.class_ or f'class {event.class_id:#x}'}"
    if event.params is not None:
        line += f"({_arguments(event, event.params, keeps_zeros=False)})"
    if event.status_id is not None:
        line += f" = {event.status or hex(event.status_id)}"
    elif event.outcome != "unknown":
        line += f" = {event.error or ('failed' if event.outcome == 'failed' else 0)}"
    if event.results and (outputs := _arguments(event, event.results, keeps_zeros=True)):
        line += f" => {outputs}"
    remarks = _remarks(event)
    return f"{line}  [{'; '.join(remarks)}]" if remarks else line


def _remarks(event: DriverIoctl) -> list[str]:
    remarks = [anomaly.replace("_", " ") for anomaly in event.anomalies]
    if event.changed_inputs:
        remarks.append(f"changed: {', '.join(event.changed_inputs)}")
    if event.payload in PAYLOAD_REMARKS:
        remarks.append(PAYLOAD_REMARKS[event.payload])
    if event.wrapped:
        remarks.append("in XFER")
    if event.route:
        remarks.append("to firmware")
    if event.privilege not in (None, "user"):
        remarks.append(f"{event.privilege} only")
    if event.grant:
        remarks.append(_grant(event.grant))
    if event.owner and event.owner.process:
        remarks.append(f"created by {_party(event.owner)}")
    if event.target and event.target.process:
        remarks.append(f"{event.target.access}: {_party(event.target)}")
    return remarks


def _arguments(event: DriverIoctl, fields: dict[str, Any], keeps_zeros: bool) -> str:
    hidden = PLUMBING if event.control_id is None else CONTROL_PLUMBING
    has_verdict = event.status_id is not None
    shown = {
        name: value
        for name, value in fields.items()
        if name not in hidden and not (name == "status" and has_verdict)
    }
    parts = [_fields(shown, 0, keeps_zeros)]
    if block := fields.get("block"):
        parts.append(f"{{{_fields(block, 1, keeps_zeros)}}}")
    return ", ".join(filter(None, parts))


def _fields(fields: dict[str, Any], depth: int, keeps_zeros: bool = False) -> str:
    """Most fields of most calls are zero, so those are left out."""
    names = [
        name
        for name, value in fields.items()
        if keeps_zeros or (value and (isinstance(value, int) or not _is_zero(value)))
    ]
    shown = [f"{name}={_value(fields[name], depth)}" for name in names[:SHOWN_FIELDS]]
    return ", ".join(shown + ["..."] * (len(names) > SHOWN_FIELDS))


def _value(value: Any, depth: int) -> str:
    if isinstance(value, int):
        return str(value) if value < 10 else hex(value)
    if isinstance(value, str):
        shown_text = value[:SHOWN_CHARACTERS].replace('"', '\\"')
        return f'"{shown_text}"' + "..." * (len(value) > SHOWN_CHARACTERS)
    if depth >= SHOWN_DEPTH:
        return "..."
    if isinstance(value, dict):
        return f"{{{_fields(value, depth + 1)}}}"
    shown = [_value(item, depth) for item in value[:SHOWN_ITEMS]]
    return f"[{', '.join(shown + ['...'] * (len(value) > SHOWN_ITEMS))}]"


def _is_zero(value: Any) -> bool:
    if isinstance(value, int):
        return not value
    if isinstance(value, str):
        return not value.strip("0")
    return all(map(_is_zero, value.values() if isinstance(value, dict) else value))
