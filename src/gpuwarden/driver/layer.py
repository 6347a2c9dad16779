"""The driver layer: opens and ioctls, decoded and tied to the objects that they touch."""

from collections.abc import Iterable

from gpuwarden.driver.abi import abi_for, table_caveat
from gpuwarden.driver.attribution import Attribution
from gpuwarden.driver.bursts import Bursts
from gpuwarden.driver.call import Call
from gpuwarden.driver.decoder import Decoder, gpu_of
from gpuwarden.driver.files import OpenFiles
from gpuwarden.driver.gpus import NAMING_CALLS, NAMING_CONTROLS, GpuNames
from gpuwarden.driver.graph import ObjectGraph
from gpuwarden.driver.lifecycle import Lifecycle
from gpuwarden.driver.numbers import Escape, Uvm
from gpuwarden.driver.parties import Tenant, tenant_of
from gpuwarden.driver.references import EXPORTS, IMPORTS
from gpuwarden.driver.repeats import RepeatedCalls
from gpuwarden.driver.sharing import Sharing
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.events import Event, moment
from gpuwarden.model.events.driver import Cause, ContextCreated, ContextDestroyed, DriverOpened
from gpuwarden.model.events.sensor import Flooded
from gpuwarden.model.identity import Actor, Gpu
from gpuwarden.model.records import (
    DriverClose,
    DriverOpen,
    Flood,
    Ioctl,
    Layer,
    Payloads,
    ProcessExit,
    Repeats,
)
from gpuwarden.model.text import counted

# Most calls are controls, and only these change what is known.
TRACKED = frozenset((*NAMING_CONTROLS, *EXPORTS, *IMPORTS))
# Likewise for the escapes and UVM commands that name no class.
TRACKED_CALLS = frozenset(
    (
        *NAMING_CALLS,
        Uvm.INITIALIZE,
        Escape.VID_HEAP_CONTROL,
        Escape.DUP_OBJECT,
        Escape.EXPORT_TO_DMABUF,
    )
)
# These hide no call of another tenant. All but the first are for losses that name no layer.
HARMLESS_LOSSES = (
    *("over_budget", "unresolved", "incomplete", "hook_children_untracked", "images_unparsed"),
    *("xids", "kernel_log", "uvm_events", "uvm_untracked"),
)
FLOOD_PAUSE = 60 * 10**9
FLOOD_NOTICE_PERIOD = 10**9  # as in the sensor
FLOODER_LIMIT = 8192


class DriverLayer:
    def __init__(self, forced_version: str | None) -> None:
        self.version = forced_version
        self.payloads: Payloads = "full"
        self._forced = forced_version is not None
        self._decoder: Decoder | None = None
        self._unreadable = 0
        self._unreadable_blocks = 0
        self._ownerless = 0
        self._ended: list[ContextDestroyed] = []
        self._graph = ObjectGraph(self._context_ended)
        self._files = OpenFiles(self._graph)
        self._gpus = GpuNames(self._graph)
        self._attribution = Attribution(self._graph, self._files)
        self._lifecycle = Lifecycle(self._graph, self._gpus)
        self._sharing = Sharing(self._graph, self._files)
        self._bursts = Bursts()
        self._repeated = RepeatedCalls()
        self._last_floods: BoundedCache[Tenant, int] = BoundedCache(FLOODER_LIMIT)
        self._floods_end = 0

    @property
    def table_name(self) -> str | None:
        """None until an ioctl has needed a table."""
        return self._decoder.abi.name if self._decoder else None

    def reserved_by(self, pid: int | None) -> int:
        return self._graph.reserved_by(pid)

    def version_found(self, version: str) -> None:
        if not self._forced:
            self.version = version
            self._decoder = self._decoder and self._new_decoder()

    def opened(self, record: DriverOpen, actor: Actor) -> DriverOpened:
        if record.file is not None:
            # An id that is given out again was closed unseen. The contexts that ended with it
            # are reported with the next record.
            self._forget_file(record.file)
        return DriverOpened(
            time=moment(record.time),
            process=actor.process,
            container=actor.container,
            gpu=gpu_of(record.device),
            device=record.device,
            verdict=record.verdict,
        )

    def called(self, record: Ioctl, actor: Actor) -> Iterable[Event]:
        decoder = self._decoder = self._decoder or self._new_decoder()
        event = decoder.decode(record, actor, self.payloads)
        if event.payload == "unreadable":
            self._unreadable += 1
        if event.anomalies and "unreadable_block" in event.anomalies:
            self._unreadable_blocks += 1
        call = Call(record, actor, event)
        if event.params is not None:
            self._attribution.annotate(call, decoder)
        if record.fold:
            self._repeated.remember(*record.fold, event, actor)
        if not call.succeeded:
            return (event, *self._take_ended(record.time), *self._bursts.observe(call))
        if party := event.target or event.owner:
            self._ownerless += party.process is None
        effect = self._apply(call, decoder)
        if (record.time or 0) < self._floods_end:
            self._keep_in_doubt(call)
        events = (event, *self._take_ended(record.time)) if self._ended else (event,)
        return (*events, effect) if effect else events

    def closed(self, record: DriverClose) -> Iterable[Event]:
        self._graph.sees_closes = True
        self._forget_file(record.file)
        return self._take_ended(record.time)

    def process_exited(self, record: ProcessExit) -> Iterable[Event]:
        self._graph.process_exited(record.pid)
        return self._take_ended(record.time)

    def repeated(self, record: Repeats, actor: Actor) -> Iterable[Event]:
        return self._repeated.events_of(record, actor)

    def flooded(self, record: Flood, actor: Actor) -> Iterable[Event]:
        """Only the flooder's own clients come into doubt, or a flood would excuse a crossing."""
        tenant = tenant_of(actor)
        self._graph.doubt_tenant(tenant)
        self._floods_end = max(self._floods_end, record.time + FLOOD_NOTICE_PERIOD)
        last, self._last_floods[tenant] = self._last_floods.get(tenant), record.time
        if last is not None and record.time - last < FLOOD_PAUSE:
            return ()
        return (
            Flooded(time=moment(record.time), process=actor.process, container=actor.container),
        )

    def records_lost(self, cause: str, layer: Layer | None = None) -> None:
        if layer in (None, "driver") and cause not in HARMLESS_LOSSES:
            self._graph.epoch += 1

    def losses(self) -> dict[str, int]:
        return {"driver_objects_untracked": self._graph.untracked + self._files.forgotten}

    def notes(self) -> list[str]:
        caveat = table_caveat(self.version) if self._decoder else None
        notes = [caveat] if caveat else []
        if self._unreadable:
            notes.append(f"The payload of {counted(self._unreadable, 'ioctl')} could not be read.")
        if self._unreadable_blocks:
            calls = counted(self._unreadable_blocks, "ioctl")
            notes.append(f"The parameter block of {calls} could not be read.")
        if self._ownerless:
            notes.append(
                f"{counted(self._ownerless, 'ioctl')} reached objects whose creation was not "
                "seen, so their owner is unknown."
            )
        return notes

    def _apply(self, call: Call, decoder: Decoder) -> Event | None:
        """Learns from a call that succeeded. Most calls change nothing, and leave early."""
        event, record = call.event, call.record
        if event.control_id is not None:
            if not (event.grant or event.control_id in TRACKED):
                return None
        elif call.escape == Escape.FREE:
            self._lifecycle.freed(call)
            return None
        elif event.class_id is None and not (event.grant or record.number in TRACKED_CALLS):
            return None
        if call.uvm == Uvm.INITIALIZE and record.file is not None:
            self._files.address_space_initialised(record.file, call.actor)
        self._gpus.observe(call)
        return self._lifecycle.apply(call, decoder) or self._sharing.apply(call, decoder)

    def _keep_in_doubt(self, call: Call) -> None:
        """Until the sensor's next notice is due, a flooder's frees are lost without one."""
        tenant = tenant_of(call.actor)
        noticed = self._last_floods.get(tenant)
        if noticed is None or (call.record.time or 0) >= noticed + FLOOD_NOTICE_PERIOD:
            return
        for handle in (call.client_handle, call.at_exit().get("hObjectNew", 0)):
            if (client := self._graph.client(handle)) and client.tenant == tenant:
                self._graph.doubt(client)

    def _new_decoder(self) -> Decoder:
        abi = abi_for(self.version)
        return Decoder(abi, is_exact=abi.name == self.version)

    def _forget_file(self, file: int) -> None:
        self._graph.file_closed(file)
        self._files.closed(file)

    def _context_ended(self, context: ContextCreated, gpu: Gpu | None, cause: Cause) -> None:
        # The context's own process is named: a file's last close may be made by any task.
        self._ended.append(
            ContextDestroyed(
                process=context.process,
                container=context.container,
                gpu=gpu,
                client=context.client,
                handle=context.handle,
                class_=context.class_,
                cause=cause,
            )
        )

    def _take_ended(self, time: int | None) -> list[ContextDestroyed]:
        if not self._ended:
            return []
        ended, self._ended = self._ended, []
        for event in ended:
            event.time = moment(time)
        return ended
