"""The driver layer: opens and ioctls, decoded for the driver version in use."""

from collections.abc import Iterable

from gpuwarden.driver.abi import Abi, abi_for, table_caveat
from gpuwarden.driver.contexts import ContextTracker
from gpuwarden.driver.decoder import decode_ioctl, gpu_of
from gpuwarden.model.events import Event, moment
from gpuwarden.model.events.driver import DriverOpened
from gpuwarden.model.identity import Actor
from gpuwarden.model.records import DriverClose, DriverOpen, Ioctl, ProcessExit
from gpuwarden.model.text import counted


class DriverLayer:
    def __init__(self, forced_version: str | None) -> None:
        self.version = forced_version
        self.has_payloads = True
        self._forced = forced_version is not None
        self._abi: Abi | None = None
        self._unreadable = 0
        self._contexts = ContextTracker()

    @property
    def table_name(self) -> str | None:
        """None until an ioctl has needed a table."""
        return self._abi.name if self._abi else None

    def version_found(self, version: str) -> None:
        if not self._forced:
            self.version = version
            self._abi = self._abi and abi_for(version)

    def opened(self, record: DriverOpen, actor: Actor) -> DriverOpened:
        return DriverOpened(
            time=moment(record.time),
            process=actor.process,
            container=actor.container,
            gpu=gpu_of(record.device),
            device=record.device,
        )

    def called(self, record: Ioctl, actor: Actor) -> Iterable[Event]:
        if self._abi is None:
            self._abi = abi_for(self.version)
        event = decode_ioctl(self._abi, record, actor, self.has_payloads)
        self._unreadable += event.payload == "unreadable"
        return (event, *self._contexts.observe(event))

    def closed(self, record: DriverClose, actor: Actor) -> Iterable[Event]:
        return ()

    def process_exited(self, record: ProcessExit, actor: Actor) -> Iterable[Event]:
        return list(self._contexts.process_exited(actor, moment(record.time)))

    def records_lost(self) -> None:
        pass

    def losses(self) -> dict[str, int]:
        return {"driver_objects_untracked": self._contexts.untracked}

    def notes(self) -> list[str]:
        caveat = table_caveat(self.version) if self._abi else None
        notes = [caveat] if caveat else []
        if self._unreadable:
            notes.append(f"The payload of {counted(self._unreadable, 'ioctl')} could not be read.")
        return notes
