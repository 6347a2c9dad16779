"""One line of words for an event of the hook layer."""

from gpuwarden.model.events import Event, hooks

_UNSEEN = {
    "before_watch": "it started before the watch",
    "not_recorded": "its runtime ran outside the watch, or the record was lost",
    "unknown_runtime": "no known runtime started it",
}


def describe_hook_event(event: Event) -> str:
    match event:
        case hooks.HookStarted():
            return f"{event.hook.stage or 'unknown stage'}: {_file(event)}"
        case hooks.HookOpenedFile():
            return _file(event) + ("" if event.access == "read" else f", for {event.access}")
        case hooks.HookWrote() | hooks.HookMounted():
            source = f"{_file(event.source)} to " if event.source else ""
            return f"{event.operation} {source}{_file(event)}"
        case hooks.HookFileEvent():
            return _file(event) + (f", a copy of {_file(event.source)}" if event.source else "")
        case hooks.HookOpenedSocket():
            return f"{event.family} {event.socket_type}"
        case hooks.HookTraced():
            return f"{event.operation} on pid {event.target}"
        case hooks.HookOutlived():
            return f"still running after {event.hook.path or 'its hook'} ended"
        case hooks.StartUnseen():
            return _UNSEEN[event.cause]
        case hooks.ToolkitChanged():
            return f"{event.operation} {event.path}" + " (inferred)" * event.inferred
    return ""


def _file(file: hooks.HookFileEvent | hooks.Source) -> str:
    remarks = [f"{file.container_path} in the container"] if file.container_path else []
    remarks += ["inferred"] * file.inferred
    return (file.path or "unknown") + (f" ({', '.join(remarks)})" if remarks else "")
