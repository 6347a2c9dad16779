"""One line of words for an event, a process or a container."""

from typing import Any

from gpuwarden.model import events
from gpuwarden.model.identity import Container, Process

SHORT_ID = 12
FULL_ID = 64
SHOWN_FIELDS = 6


def container_name(container: Container) -> str:
    return container.id[:SHORT_ID] if len(container.id) == FULL_ID else container.id


def describe_container(container: Container) -> str:
    parts = [container.id]
    if container.image:
        parts.append(f"image {container.image}")
    if container.pod:
        parts.append(f"pod {'/'.join(filter(None, (container.namespace, container.pod)))}")
    return ", ".join(parts)


def describe_process(process: Process) -> str:
    facts = [
        f"{name} {value}"
        for name, value in (("pid", process.pid), ("uid", process.uid))
        if value is not None
    ]
    return ", ".join(filter(None, [process.exe or process.comm, *facts]))


def describe_actor(event: events.Event) -> str:
    process = event.process
    name = "" if process.pid is None else f"{process.comm or ''}[{process.pid}]"
    return f"{container_name(event.container)} {name}" if event.container else name


def describe_event(event: events.Event) -> str:
    match event:
        case events.HookStarted():
            return f"{event.hook.stage or 'unknown stage'}: {_file(event)}"
        case events.HookOpenedFile():
            return _file(event) + ("" if event.access == "read" else f", for {event.access}")
        case events.HookEvent():
            return _file(event)
        case events.DriverOpened():
            return event.device
        case events.DriverIoctl():
            return _ioctl(event)
        case events.ContextDestroyed():
            return f"{_context(event)}, {event.cause.replace('_', ' ')}"
        case events.ContextEvent():
            return _context(event)
        case events.ModuleLoaded() if event.sha256:
            late = " (read after the call)" if event.read_after_call else ""
            return (
                f"{event.function} {event.format}, {event.size} bytes, sha256 {event.sha256}{late}"
            )
        case events.ModuleLoaded():
            return f"{event.function}, not hashed: {event.reason}"
    return ""


def _file(event: events.HookEvent) -> str:
    if event.origin == "container":
        return f"{event.path} ({event.container_path} in the container)"
    return event.path


def _context(event: events.ContextEvent) -> str:
    return f"{event.class_ or 'compute'} context {event.handle:#x} of client {event.client:#x}"


def _ioctl(event: events.DriverIoctl) -> str:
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
