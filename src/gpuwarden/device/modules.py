"""Reports the GPU code that a process hands to libcuda."""

from gpuwarden.model.events import moment
from gpuwarden.model.events.device import ModuleLoaded
from gpuwarden.model.identity import Actor
from gpuwarden.model.records import ModuleLoad


def module_loaded(record: ModuleLoad, actor: Actor) -> ModuleLoaded:
    return ModuleLoaded(
        time=moment(record.time),
        process=actor.process,
        container=actor.container,
        function=record.function,
        library=record.library,
        sha256=record.sha256,
        reason=record.reason,
        read_after_call=record.read_after_call,
        format=record.format,
        size=record.size,
        path=record.path,
    )
