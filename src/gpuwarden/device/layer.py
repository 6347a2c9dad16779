"""What is seen in libcuda: records in, events out."""

from collections.abc import Callable, Iterable

from gpuwarden.device.modules import Modules
from gpuwarden.device.traffic import traffic_events
from gpuwarden.device.unseen import UnseenCode
from gpuwarden.model import records
from gpuwarden.model.events import Event, moment
from gpuwarden.model.events.device import ContextCalled, KernelLaunched
from gpuwarden.model.identity import Actor


class DeviceLayer:
    def __init__(self, actor_of: Callable[[int], Actor]) -> None:
        self._actor_of = actor_of
        self._modules = Modules()
        self.unseen = UnseenCode()

    def observe(self, record: records.DeviceRecord) -> Iterable[Event]:
        if isinstance(record, records.ImageParsed):
            return self._modules.parsed(record.code)
        actor = self._actor_of(record.pid)
        match record:
            case records.ModuleLoad():
                self.unseen.load_seen(record.pid)
                return self._modules.loaded(record, actor)
            case records.MemoryTraffic():
                return traffic_events(record, actor)
            case records.KernelLaunches():
                event: Event = KernelLaunched(
                    count=record.count, kernel=record.kernel, graph=record.graph
                )
            case records.ContextCall():
                event = ContextCalled(
                    function=record.function, library=record.library, operation=record.operation
                )
        event.time, (event.process, event.container) = moment(record.time), actor
        return (event,)

    def finish(self) -> Iterable[Event]:
        return (*self._modules.finish(), *self.unseen.due(None))

    def notes(self) -> list[str]:
        notes = []
        if self.unseen.count:
            notes.append(
                f"Processes with a GPU context but no module load seen: {self.unseen.count}. "
                "They ran no code, or loaded it by a route that is not watched."
            )
        if self._modules.given_up:
            notes.append(
                "Images reported without their kernels or signals, since too many loads were "
                f"waiting for the parser: {self._modules.given_up}."
            )
        return notes
