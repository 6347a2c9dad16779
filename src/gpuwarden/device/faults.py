"""Turns Xids and UVM's reports into events, tied to processes that may have died of them."""

import re
from collections.abc import Callable, Hashable

from msgspec.structs import replace

from gpuwarden.device import fault_bursts
from gpuwarden.device.fault_bursts import Fault, FaultBursts
from gpuwarden.device.xid_catalog import CHANNEL_STOPPED, EXCEPTION, MMU_FAULT, classify
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.events import Event, moment
from gpuwarden.model.events.faults import FaultBurst, UvmReported, XidReported
from gpuwarden.model.identity import Actor, Gpu
from gpuwarden.model.records import FaultRecord, ProcessExit, UvmActivity, UvmFatalFault, Xid

SECOND = 10**9
REPEAT_SECONDS = 60
AFTERLIFE_SECONDS = 60
MEMORY_LIMIT = 8192

# Both end the line, which is where a process's name cannot be.
_MMU_FAULT = re.compile(
    r" faulted @ 0x([0-9a-f]{1,8})_([0-9a-f]{8})\. Fault is of type (\w+) ACCESS_TYPE_(\w+)$"
)
_CAUSE = re.compile(r" caused by previous Xid ([0-9]{1,9})$")

# By their numbers in NVIDIA's uvm_types.h.
_ACCESSES = ("unknown", "read", "write", "atomic", "prefetch")
_FAULT_TYPES = (
    *("unknown", "invalid_pde", "invalid_pte", "write", "atomic", "invalid_pde_size"),
    *("limit_violation", "unbound_inst_block", "priv_violation", "pitch_mask_violation"),
    *("work_creation", "unsupported_aperture", "compression_failure", "unsupported_kind"),
    *("region_violation", "poison", "cc_violation"),
)
_REASONS = (
    *("unknown", "invalid_address", "invalid_permissions", "invalid_fault_type"),
    *("out_of_memory", "internal_error", "invalid_operation"),
)
_DRIVERS_OWN_TROUBLE = ("out_of_memory", "internal_error")


class FaultLayer:
    def __init__(self, tenant_of: Callable[[Actor], Hashable]) -> None:
        self._tenant_of = tenant_of
        self._bursts = FaultBursts()
        self._departed: BoundedCache[int, tuple[int, Actor]] = BoundedCache(MEMORY_LIMIT)
        self._told: BoundedCache[Hashable, int] = BoundedCache(MEMORY_LIMIT)
        self._exceptions: BoundedCache[Hashable, int] = BoundedCache(MEMORY_LIMIT)

    def process_exited(self, record: ProcessExit, actor: Actor) -> None:
        self._departed[record.pid] = (record.time or 0, actor)

    def observe(self, record: FaultRecord, actor: Actor) -> list[Event]:
        if actor.process.role is None and record.pid is not None:
            left_at, departed = self._departed.get(record.pid) or (0, actor)
            if (record.time or 0) - left_at <= AFTERLIFE_SECONDS * SECOND:
                actor = departed
        if isinstance(record, Xid):
            return self._xid(record, actor)
        if isinstance(record, UvmFatalFault):
            return self._fatal_fault(record, actor)
        return [_activity(record, actor)]

    def _xid(self, record: Xid, actor: Actor) -> list[Event]:
        category, meaning = classify(record.xid, record.text)
        gpu = Gpu(None, record.uuid, record.gpu_instance, record.compute_instance)
        event = XidReported(
            time=moment(record.time),
            process=replace(actor.process, comm=actor.process.comm or record.name),
            container=actor.container,
            gpu=None if gpu == Gpu() else gpu,
            xid=record.xid,
            meaning=meaning,
            category=category,
            text=record.text,
            source=record.source,
            pci=record.pci,
            host=record.host,
        )
        address = None
        if mmu := _MMU_FAULT.search(record.text):
            address = int(mmu[1] + mmu[2], 16)
            event.address, event.fault_type, event.access = hex(address), mmu[3], mmu[4]
        if cause := _CAUSE.search(record.text):
            event.caused_by = int(cause[1])
        event.repeat = self._is_repeat(record, event)
        is_fault = self._follow_exception(record, event) or record.xid == MMU_FAULT
        if not is_fault or record.clock is None:
            return [event]
        return [event, *self._burst(event, actor, Fault(record.clock, record.pid, address))]

    def _is_repeat(self, record: Xid, event: XidReported) -> bool:
        """One bug prints several Xids, and a broken GPU prints one again and again."""
        is_detail = record.xid == EXCEPTION and record.pid is None
        trouble = record.pid if event.category == "application" and not is_detail else record.xid
        tenant = event.container and event.container.id
        key = (record.host, record.pci, event.category, tenant, trouble)
        now, told_at = record.clock or 0, self._told.get(key)
        if told_at is not None and abs(now - told_at) <= REPEAT_SECONDS * SECOND:
            return True
        self._told[key] = now
        return False

    def _follow_exception(self, record: Xid, event: XidReported) -> bool:
        """True once for each exception, at its first line that names a process.

        An exception prints a few lines for every multiprocessor, often with no pid, and then
        stops the channel.
        """
        if record.xid not in (EXCEPTION, CHANNEL_STOPPED):
            return False
        now, gpu = record.clock or 0, (record.host, record.pci)

        def ends_recent(pid: int | None) -> bool:
            at = self._exceptions.pop((gpu, pid))
            return at is not None and abs(now - at) <= SECOND

        is_counted = record.pid is not None and ends_recent(record.pid)
        is_waiting = ends_recent(None)
        if record.xid == EXCEPTION:
            self._exceptions[gpu, record.pid] = now
            return record.pid is not None and not is_counted
        if is_counted or is_waiting:
            event.caused_by = EXCEPTION
        return is_waiting and not is_counted

    def _fatal_fault(self, record: UvmFatalFault, actor: Actor) -> list[Event]:
        event = UvmReported(
            time=moment(record.time),
            process=actor.process,
            container=actor.container,
            gpu=Gpu(uuid=record.uuid) if record.uuid else None,
            count=record.count,
            report="fatal_fault",
            processor="gpu" if record.on_gpu else "cpu",
            address=hex(record.address),
            fault_type=_named(_FAULT_TYPES, record.fault_type) if record.on_gpu else None,
            access=_named(_ACCESSES, record.access),
            reason=_named(_REASONS, record.reason),
            repeat=record.repeat,
        )
        if record.repeat or event.reason in _DRIVERS_OWN_TROUBLE:
            return [event]
        return [event, *self._burst(event, actor, Fault(record.time, record.pid, record.address))]

    def _burst(self, event: XidReported | UvmReported, actor: Actor, fault: Fault) -> list[Event]:
        """Counts for each GPU, since a job that spans eight has its one bug on all of them."""
        is_xid = isinstance(event, XidReported)
        host, pci = (event.host, event.pci) if isinstance(event, XidReported) else (None, None)
        faults = self._bursts.observe((self._tenant_of(actor), host, pci or event.gpu), fault)
        if not faults:
            return []
        burst = FaultBurst(
            time=event.time,
            process=event.process,
            container=event.container,
            gpu=event.gpu,
            source="xid" if is_xid else "uvm",
            pci=pci,
            host=host,
            faults=len(faults),
            processes=len({fault.pid for fault in faults}),
            addresses=[hex(fault.address) for fault in faults if fault.address is not None],
            window_seconds=fault_bursts.WINDOW_SECONDS,
        )
        return [burst]


def _activity(record: UvmActivity, actor: Actor) -> UvmReported:
    return UvmReported(
        time=moment(record.time),
        process=actor.process,
        container=actor.container,
        gpu=Gpu(uuid=record.uuid) if record.uuid else None,
        seconds=round(record.duration / SECOND, 3),
        cpu_faults=record.cpu_faults,
        gpu_faults=record.gpu_faults,
        migrations=record.migrations,
        evictions=record.evictions,
        bytes_to_gpu=record.bytes_to_gpu,
        bytes_to_cpu=record.bytes_to_cpu,
        bytes_between_gpus=record.bytes_between_gpus,
        thrashing=record.thrashing,
        throttles=record.throttles,
        dropped=record.dropped,
    )


def _named(names: tuple[str, ...], number: int) -> str:
    return names[number] if 0 <= number < len(names) else names[0]
