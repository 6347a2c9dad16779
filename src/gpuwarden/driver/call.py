"""One decoded call, with the handles that it names."""

from gpuwarden.driver.graph import Client, GpuObject
from gpuwarden.driver.numbers import Class, Escape
from gpuwarden.driver.structs import Fields
from gpuwarden.model import devices
from gpuwarden.model.events.driver import DriverIoctl
from gpuwarden.model.identity import Actor
from gpuwarden.model.records import Ioctl

# The fields that hold the client through which an escape acts, and the object that it acts on.
# The OS event escapes are left out: their success says nothing of the client that they name.
_SUBJECTS: dict[int | None, tuple[str, str]] = {
    **dict.fromkeys(Escape.ALLOCATIONS, ("hRoot", "hObjectParent")),
    Escape.FREE: ("hRoot", "hObjectOld"),
    Escape.CONTROL: ("hClient", "hObject"),
    Escape.DUP_OBJECT: ("hClient", "hParent"),
    Escape.SHARE: ("hClient", "hObject"),
    Escape.I2C_ACCESS: ("hClient", "hDevice"),
    Escape.IDLE_CHANNELS: ("hClient", "hChannel"),
    Escape.VID_HEAP_CONTROL: ("hRoot", "hObjectParent"),
    Escape.ACCESS_REGISTRY: ("hClient", "hObject"),
    Escape.MAP_MEMORY: ("hClient", "hMemory"),
    Escape.UNMAP_MEMORY: ("hClient", "hMemory"),
    Escape.ALLOC_CONTEXT_DMA: ("hObjectParent", "hMemory"),
    Escape.MAP_MEMORY_DMA: ("hClient", "hMemory"),
    Escape.UNMAP_MEMORY_DMA: ("hClient", "hMemory"),
    Escape.BIND_CONTEXT_DMA: ("hClient", "hChannel"),
    Escape.UPDATE_MAPPING: ("hClient", "hMemory"),
    Escape.EXPORT_TO_DMABUF: ("hClient", ""),
}
_NOTHING: Fields = {}
_CLIENT_CLASSES = frozenset(Class.CLIENTS)
_UVM_DEVICES = (devices.UVM, devices.UVM_TOOLS)


class Call:
    """A payload may be cut short, so every field may be missing. A handle of 0 names nothing."""

    __slots__ = (
        "actor",
        "block",
        "client",
        "client_handle",
        "escape",
        "event",
        "handle",
        "params",
        "record",
        "subject",
        "succeeded",
        "uvm",
    )

    def __init__(self, record: Ioctl, actor: Actor, event: DriverIoctl) -> None:
        self.record = record
        self.actor = actor
        self.event = event
        is_uvm = record.device in _UVM_DEVICES
        self.escape = escape = None if is_uvm else record.number
        self.uvm = record.number if is_uvm else None
        self.succeeded = event.outcome == "succeeded"
        self.params = params = event.params or _NOTHING
        self.block: Fields = params.get("block", _NOTHING)
        names = _SUBJECTS.get(escape)
        if names and not (event.class_id in _CLIENT_CLASSES and escape in Escape.ALLOCATIONS):
            self.client_handle, self.handle = params.get(names[0], 0), params.get(names[1], 0)
        else:
            self.client_handle = self.handle = 0
        # What the graph has under those handles; attribution fills them in.
        self.client: Client | None = None
        self.subject: GpuObject | None = None

    def at_exit(self) -> Fields:
        """The driver may choose a new handle, and round a size."""
        return self.params | self.event.results if self.event.results else self.params

    def block_at_exit(self) -> Fields:
        changes: Fields = (self.event.results or _NOTHING).get("block", _NOTHING)
        return self.block | changes
