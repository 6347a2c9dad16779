"""The driver's objects on this node: a tree under each client, and who created that client.

A client's handle is unique on the machine; any other handle is unique within its client. Only
what the driver was seen to grant enters the graph.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count

from gpuwarden.driver.numbers import Class
from gpuwarden.driver.parties import Tenant, tenant_of
from gpuwarden.driver.quotas import FairCache, Quota
from gpuwarden.model.events.driver import Access, Cause, ContextCreated
from gpuwarden.model.identity import Actor, Gpu

OBJECTS_PER_TENANT = 32768
OBJECT_LIMIT = 262144
CLIENTS_PER_TENANT = 1024
CLIENT_LIMIT = 16384


@dataclass(slots=True, eq=False)
class GpuRef:
    """What is known so far of a device's GPU. Everything below the device shares it."""

    gpu: Gpu | None = None


@dataclass(slots=True, eq=False)
class GpuObject:
    handle: int
    class_id: int | None  # None if its allocation was not seen
    parent: "GpuObject | None"
    device: GpuRef
    children: "set[GpuObject] | None" = None
    size: int | None = None
    is_reserved: bool = False  # a duplicate has a size, but reserves nothing
    context: ContextCreated | None = None
    aim: "tuple[Access, Client] | None" = None  # whom a debugger or a profiler looks at


@dataclass(slots=True, eq=False)
class Client:
    handle: int
    serial: int  # tells it from other clients that had the same handle
    owner: Actor | None  # None if its creation was not seen
    holder: int | None  # the pid whose exit ends it
    tenant: Tenant  # whose quota it counts against
    file: int | None
    confirmed_in: int  # the last epoch in which its owner was seen to have it
    objects: dict[int, GpuObject] = field(default_factory=dict)
    has_graphics: bool = False


@dataclass(slots=True)
class _Holder:
    clients: dict[int, Client] = field(default_factory=dict)
    reserved: int = 0


@dataclass(slots=True)
class _OpenFile:
    is_open: bool = True


class ObjectGraph:
    def __init__(self, context_ended: Callable[[ContextCreated, Gpu | None, Cause], None]) -> None:
        self._context_ended = context_ended
        self._clients: OrderedDict[int, Client] = OrderedDict()  # the longest in doubt first
        self._holders: dict[int | None, _Holder] = {}
        self._by_file: dict[int, dict[int, Client]] = {}
        # A client outlives its creator if another process has the file.
        self._orphans: FairCache[int, tuple[Client, _OpenFile]] = FairCache(
            CLIENTS_PER_TENANT, CLIENT_LIMIT
        )
        self._orphaned_files: FairCache[int, _OpenFile] = FairCache(
            CLIENTS_PER_TENANT, CLIENT_LIMIT
        )
        self._client_quota = Quota(CLIENTS_PER_TENANT, CLIENT_LIMIT)
        self._object_quota = Quota(OBJECTS_PER_TENANT, OBJECT_LIMIT)
        self._serials = count()
        self.epoch = 0  # how often records were lost
        self.sees_closes = False
        self.untracked = 0

    def client(self, handle: int) -> Client | None:
        return self._clients.get(handle)

    def orphan(self, handle: int) -> Client | None:
        entry = self._orphans.get(handle)
        return entry[0] if entry and entry[1].is_open else None

    def find(self, client_handle: int, handle: int) -> GpuObject | None:
        client = self._clients.get(client_handle)
        return client.objects.get(handle) if client else None

    def clients_of_file(self, file: int) -> Iterator[Client]:
        return iter(self._by_file.get(file, {}).values())

    def has_clients(self, pid: int | None) -> bool:
        return pid in self._holders

    def reserved_by(self, pid: int | None) -> int:
        return self._holders[pid].reserved if pid in self._holders else 0

    def is_in_doubt(self, client: Client) -> bool:
        return client.confirmed_in != self.epoch

    def confirm(self, client: Client) -> None:
        client.confirmed_in = self.epoch
        self._clients.move_to_end(client.handle)

    def doubt(self, client: Client) -> None:
        client.confirmed_in = self.epoch - 1

    def doubt_tenant(self, tenant: Tenant) -> None:
        for client in self._clients.values():
            if client.tenant == tenant:
                self.doubt(client)

    def add_client(
        self, handle: int, owner: Actor | None, holder: Actor, file: int | None
    ) -> Client | None:
        # A handle that is given out again was freed unseen, as by closing the device.
        self.remove_client(handle, "freed")
        tenant = tenant_of(holder)
        if not self._make_room(self._client_quota, tenant, None):
            return None
        self._client_quota.take(tenant)
        pid = holder.process.pid
        client = Client(handle, next(self._serials), owner, pid, tenant, file, self.epoch)
        self._clients[handle] = client
        self._holders.setdefault(pid, _Holder()).clients[handle] = client
        if file is not None:
            self._by_file.setdefault(file, {})[handle] = client
        return client

    def add_object(
        self, client: Client, handle: int, parent_handle: int, class_id: int | None
    ) -> GpuObject | None:
        if handle in (0, client.handle):
            return None
        self.remove_object(client, handle)
        if not self._make_room(self._object_quota, client.tenant, client):
            return None
        self._object_quota.take(client.tenant)
        parent = None if parent_handle == handle else self.find_or_adopt(client, parent_handle)
        device = parent.device if parent and class_id != Class.DEVICE else GpuRef()
        added = client.objects[handle] = GpuObject(handle, class_id, parent, device)
        if parent:
            parent.children = parent.children or set()
            parent.children.add(added)
        return added

    def find_or_adopt(self, client: Client, handle: int) -> GpuObject | None:
        """An object whose allocation was not seen is taken for a child of its client."""
        return client.objects.get(handle) or self.add_object(client, handle, client.handle, None)

    def reserve(self, client: Client, memory: GpuObject, size: int) -> None:
        memory.size, memory.is_reserved = size, True
        self._holders[client.holder].reserved += size

    def remove_object(self, client: Client, handle: int) -> None:
        top = client.objects.get(handle)
        if top is None:
            return
        if top.parent and top.parent.children:
            top.parent.children.discard(top)
        if not top.children:
            self._drop(client, top, "freed")
            return
        doomed = [top]
        for entry in doomed:  # it grows meanwhile; a workload chooses the tree's depth
            doomed.extend(entry.children or ())
        for entry in sorted(doomed, key=lambda entry: entry.handle):
            self._drop(client, entry, "freed")

    def remove_client(self, handle: int, cause: Cause) -> None:
        self._orphans.pop(handle)
        client = self._clients.pop(handle, None)
        if client is None:
            return
        for entry in list(client.objects.values()):
            self._drop(client, entry, cause)
        client.objects = {}  # an emptied dict keeps its memory
        self._client_quota.release(client.tenant)
        del self._holders[client.holder].clients[handle]
        if not self._holders[client.holder].clients:
            del self._holders[client.holder]
        if client.file is not None:
            del self._by_file[client.file][handle]
            if not self._by_file[client.file]:
                del self._by_file[client.file]

    def file_closed(self, file: int) -> None:
        if opening := self._orphaned_files.pop(file):
            opening.is_open = False
        for client in list(self.clients_of_file(file)):
            self.remove_client(client.handle, "closed")

    def process_exited(self, pid: int | None) -> None:
        holder = self._holders.get(pid)
        for client in list(holder.clients.values()) if holder else ():
            self.remove_client(client.handle, "process_exit")
            if client.owner and client.file is not None:
                opening = self._orphaned_files.get(client.file) or _OpenFile()
                self._orphans.put(client.tenant, client.handle, (client, opening))
                if forgotten := self._orphaned_files.put(client.tenant, client.file, opening):
                    forgotten.is_open = False

    def _drop(self, client: Client, entry: GpuObject, cause: Cause) -> None:
        del client.objects[entry.handle]
        entry.children = None
        self._object_quota.release(client.tenant)
        if entry.is_reserved:
            self._holders[client.holder].reserved -= entry.size or 0
        if entry.context:
            self._context_ended(entry.context, entry.device.gpu, cause)

    def _make_room(self, quota: Quota, tenant: Tenant, in_use: Client | None) -> bool:
        """Clients whose exit was lost would fill the node in the end, so those in doubt give way.

        They do so only for a tenant that holds little, so a flood displaces nobody.
        """
        if quota.has_room(tenant):
            return True
        self.untracked += 1
        oldest = next(iter(self._clients.values()), None)
        if oldest and oldest is not in_use and self.is_in_doubt(oldest) and quota.is_modest(tenant):
            self.remove_client(oldest.handle, "forgotten")
        return quota.has_room(tenant)
