"""The driver layer: opens and ioctls, decoded for the driver version in use."""

from gpuwarden.driver.abi import Abi, abi_for, table_caveat
from gpuwarden.driver.decoder import decode_ioctl, gpu_of
from gpuwarden.model.events import DriverIoctl, DriverOpened, moment
from gpuwarden.model.identity import Actor
from gpuwarden.model.records import DriverOpen, Ioctl
from gpuwarden.model.text import counted


class DriverLayer:
    def __init__(self, forced_version: str | None) -> None:
        self.version = forced_version
        self.has_payloads = True
        self._forced = forced_version is not None
        self._abi: Abi | None = None
        self._unreadable = 0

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

    def called(self, record: Ioctl, actor: Actor) -> DriverIoctl:
        if self._abi is None:
            self._abi = abi_for(self.version)
        event = decode_ioctl(self._abi, record, actor, self.has_payloads)
        self._unreadable += event.payload == "unreadable"
        return event

    def notes(self) -> list[str]:
        caveat = table_caveat(self.version) if self._abi else None
        notes = [caveat] if caveat else []
        if self._unreadable:
            notes.append(f"The payload of {counted(self._unreadable, 'ioctl')} could not be read.")
        return notes
