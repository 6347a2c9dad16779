"""One line of words for an event, a process or a container."""

from gpuwarden.model.events import Event
from gpuwarden.model.events.device import ModuleLoaded
from gpuwarden.model.events.hooks import HookEvent, StartUnseen, ToolkitChanged
from gpuwarden.model.identity import Container, Process
from gpuwarden.outputs.describe_driver import describe_driver_event
from gpuwarden.outputs.describe_hooks import describe_hook_event

SHORT_ID = 12
FULL_ID = 64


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


def describe_actor(event: Event) -> str:
    process = event.process
    name = "" if process.pid is None else f"{process.comm or ''}[{process.pid}]"
    return f"{container_name(event.container)} {name}" if event.container else name


def describe_event(event: Event) -> str:
    match event:
        case HookEvent() | StartUnseen() | ToolkitChanged():
            return describe_hook_event(event)
        case ModuleLoaded() if event.sha256:
            late = " (read after the call)" if event.read_after_call else ""
            return (
                f"{event.function} {event.format}, {event.size} bytes, sha256 {event.sha256}{late}"
            )
        case ModuleLoaded():
            return f"{event.function}, not hashed: {event.reason}"
    return describe_driver_event(event)
