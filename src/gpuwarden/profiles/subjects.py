"""What learning and judging must agree on: whose events count, and what they show."""

from gpuwarden.model.events import Event, hooks
from gpuwarden.model.events.device import ModuleLoaded
from gpuwarden.model.records import SourceInfo

_ACTIONS: dict[type[Event], str] = {
    hooks.HookMounted: "mount",
    hooks.HookOpenedSocket: "socket",
    hooks.HookTraced: "trace",
}


def counts(event: Event, source: SourceInfo) -> bool:
    # A command or a cgroup was chosen as the workload. A whole node's own daemons were not.
    if event.container is None and source.scope == "node":
        return False
    # The toolkit's hooks call the driver too, but not in the image's name.
    return isinstance(event, hooks.HookEvent) or event.process.role not in ("hook", "runtime")


def file_of(event: ModuleLoaded) -> str | None:
    return event.source if event.provenance == "file" else None


def every_kernel(event: ModuleLoaded) -> list[str]:
    """Empty unless all are known: a long list is cut short, and could hide one at its end."""
    kernels = event.kernels or []
    return kernels if event.kernel_count in (None, len(kernels)) and not event.parse_error else []


def program_of(event: hooks.HookEvent) -> str | None:
    if not isinstance(event, hooks.HookExecuted):
        return None
    # The toolkit runs a sealed copy of ldconfig, whose own name says nothing.
    return event.source.path if event.origin == "anonymous" and event.source else event.path


def action_of(event: hooks.HookEvent) -> str | None:
    if isinstance(event, hooks.HookWrote):
        if event.origin == "anonymous" or event.file_type in ("char_device", "fifo", "socket"):
            return None
        return "write-container" if event.origin == "container" else "write-host"
    if isinstance(event, hooks.HookStarted | hooks.HookExecuted | hooks.HookLoadedLibrary):
        origin = event.source.origin if event.source else event.origin
        return "container-code" if origin == "container" else None
    return _ACTIONS.get(type(event))
