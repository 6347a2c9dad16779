"""One line of words for an event, a process or a container."""

from itertools import islice

import msgspec

from gpuwarden.model.events import Event
from gpuwarden.model.events.faults import FaultBurst, UvmReported, XidReported
from gpuwarden.model.events.hooks import HookEvent, StartUnseen, ToolkitChanged
from gpuwarden.model.events.profiles import ProfileDrifted, ProfileMissing
from gpuwarden.model.events.sensor import Flooded, RecordsLost
from gpuwarden.model.identity import Container, Process
from gpuwarden.model.text import counted
from gpuwarden.outputs.describe_device import describe_device_event
from gpuwarden.outputs.describe_driver import describe_driver_event
from gpuwarden.outputs.describe_faults import describe_fault_event
from gpuwarden.outputs.describe_hooks import describe_hook_event
from gpuwarden.outputs.words import clipped, flattened, on_gpu

SHORT_ID = 12
FULL_ID = 64
SHOWN_FIELDS = 12
SHOWN_CHARACTERS = 200


def container_name(container: Container) -> str:
    return container.id[:SHORT_ID] if len(container.id) == FULL_ID else container.id


def pod_name(container: Container) -> str:
    return "/".join(filter(None, (container.namespace, container.pod))) if container.pod else ""


def process_name(process: Process) -> str:
    return "" if process.pid is None else f"{process.comm or ''}[{process.pid}]"


def describe_container(container: Container) -> str:
    parts = [container.id]
    if container.image:
        parts.append(f"image {container.image}")
    if container.pod:
        parts.append(f"pod {pod_name(container)}")
    return ", ".join(parts)


def describe_process(process: Process) -> str:
    facts = [
        f"{name} {value}"
        for name, value in (("pid", process.pid), ("uid", process.uid))
        if value is not None
    ]
    return ", ".join(filter(None, [process.exe or process.comm, *facts]))


def describe_actor(event: Event) -> str:
    name = process_name(event.process)
    return f"{container_name(event.container)} {name}" if event.container else name


def describe_event(event: Event) -> str:
    verdict = event.verdict
    if verdict is None:
        return _what_happened(event)
    why = ", as it could not be read" * verdict.unreadable
    return f"[{verdict.action} by {verdict.rule}{why}] {_what_happened(event)}"


def _what_happened(event: Event) -> str:
    match event:
        case HookEvent() | StartUnseen() | ToolkitChanged():
            return describe_hook_event(event)
        case XidReported() | UvmReported() | FaultBurst():
            return describe_fault_event(event)
        case ProfileDrifted():
            unreadable = ", unreadable" * event.unreadable
            return (
                f"{event.item} is outside the profile {event.profile} ({event.section}{unreadable})"
            )
        case ProfileMissing():
            return "no profile selects this container's image"
        case Flooded():
            return "over its budget of records"
        case RecordsLost():
            layer = f" of the {event.layer} layer" if event.layer else ""
            return f"{counted(event.lost, 'record')}{layer} lost: {event.cause.replace('_', ' ')}"
    return describe_driver_event(event) or describe_device_event(event) or _own_fields(event)


def repeats(event: Event) -> str:
    """How often it happened, unless that was once or its description says so."""
    return f"{event.count:,} times" if event.count > 1 and event.kind != "gpu.uvm" else ""


def _own_fields(event: Event) -> str:
    """For a kind that has no wording of its own."""
    fields = msgspec.to_builtins(event)
    for name in ("kind", *Event.__struct_fields__):
        fields.pop(name, None)
    leaves = islice(flattened(fields), SHOWN_FIELDS)
    listing = ", ".join(f"{name}={clipped(value, SHOWN_CHARACTERS)}" for name, value in leaves)
    return (listing + on_gpu(event.gpu)).strip()
