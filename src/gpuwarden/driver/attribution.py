"""Says whose objects a call reaches, from the graph as it was before the call."""

from collections.abc import Hashable
from itertools import islice

from msgspec.structs import replace

from gpuwarden.driver.call import Call
from gpuwarden.driver.decoder import Decoder, mark_binary_api
from gpuwarden.driver.files import OpenFiles
from gpuwarden.driver.graph import Client, GpuObject, ObjectGraph
from gpuwarden.driver.numbers import Class, Escape
from gpuwarden.driver.parties import farthest, party_for, tenant_of
from gpuwarden.driver.quotas import FairCache
from gpuwarden.driver.references import IMPORTS, NAMING_NUMBERS, Reference, grant_in, references_in
from gpuwarden.model import devices
from gpuwarden.model.events.driver import Party

VISITS_PER_TENANT = 1024
VISIT_LIMIT = 16384
CLIENTS_COMPARED_PER_FILE = 16

_BINARY_APIS = (Class.BINARY_API, Class.ADMIN_BINARY_API)


class Attribution:
    def __init__(self, graph: ObjectGraph, files: OpenFiles) -> None:
        self._graph = graph
        self._files = files
        # Forgetting one of these only repeats a finding.
        self._visits: FairCache[Hashable, bool] = FairCache(VISITS_PER_TENANT, VISIT_LIMIT)

    def annotate(self, call: Call, decoder: Decoder) -> None:
        event = call.event
        if call.client_handle:
            self._find_subject(call)
        elif call.escape == Escape.REGISTER_FD and call.record.named_file is not None:
            event.owner = self._owner_of_clients(call, call.record.named_file)
        elif call.uvm is not None and self._files.contents(call.record.file):
            owner = self._files.owner(call.record.file, call.actor)
            event.owner = self._noted(call, owner, ("file", call.record.file))

        acted_on, references = call.subject, None
        if call.block or "sharePolicy" in call.params or call.record.number in NAMING_NUMBERS:
            event.grant = grant_in(call)
            references = references_in(call)
        if references:
            named = self._find_target(call, references)
            acted_on = named if call.uvm or call.escape == Escape.DUP_OBJECT else acted_on
        elif event.control_id in IMPORTS:
            event.target = self._files.owner(call.record.named_file, call.actor)
            event.target.access = "import"
            self._noted(call, event.target, ("import", event.control_id, event.target.client))
        elif acted_on and acted_on.aim and event.control_id is not None:
            access, client = acted_on.aim
            event.target = self._party(call, client)
            event.target.access = access
            self._noted(call, event.target, (client.serial, event.control_id))
        if event.target and event.target.relation == "same_process":
            event.target = None
        if acted_on:
            self._describe_object(call, acted_on, decoder)

    def _find_subject(self, call: Call) -> None:
        client = self._graph.client(call.client_handle)
        if client and client.owner is call.actor and client.confirmed_in == self._graph.epoch:
            # Nearly every call is of this sort: on the caller's own client, with nothing lost.
            call.client, call.subject = client, client.objects.get(call.handle)
            return
        if call.succeeded:
            client = self._client_that_answered(call, client)
        if client is None:
            call.event.owner = Party(client=call.client_handle)
            return
        call.client, call.subject = client, client.objects.get(call.handle)
        owner = client.owner
        if owner is None and call.succeeded and call.escape != Escape.FREE:
            call.subject = self._graph.find_or_adopt(client, call.handle)
        if owner is None or owner.process is not call.actor.process:
            call.event.owner = self._noted(call, self._party(call, client), client.serial)

    def _client_that_answered(self, call: Call, known: Client | None) -> Client | None:
        """Success proves that the client exists, and that the caller has its file."""
        graph, actor, handle = self._graph, call.actor, call.client_handle
        file = call.record.file if call.record.device == devices.CONTROL else None
        if known is None:
            orphan = graph.orphan(handle)
            if orphan is None or file not in (None, orphan.file):
                return graph.add_client(handle, None, actor, file)
            revived = graph.add_client(handle, orphan.owner, actor, orphan.file)
            if revived:
                revived.confirmed_in = orphan.confirmed_in
            return revived
        owner = known.owner
        is_holder = known.holder == actor.process.pid
        if not graph.is_in_doubt(known):
            if is_holder and owner and owner.process.pid == known.holder:
                known.owner = actor  # it may have changed its name or its cgroup
        elif file is not None and known.file not in (None, file):
            return graph.add_client(handle, None, actor, file)  # the handle was reused unseen
        elif is_holder and known.tenant == tenant_of(actor):
            graph.confirm(known)
        return known

    def _owner_of_clients(self, call: Call, file: int) -> Party | None:
        clients = islice(self._graph.clients_of_file(file), CLIENTS_COMPARED_PER_FILE)
        owner = farthest(self._party(call, client) for client in clients)
        return owner and self._noted(call, owner, ("file", file))

    def _find_target(self, call: Call, references: list[Reference]) -> GpuObject | None:
        """Sets the farthest of the parties that the call names, and returns their object."""
        parties, serials = [], {}
        for access, client_handle, handle in references:
            client = self._graph.client(client_handle)
            # Only success shows that the client of an ended process is still there.
            client = client or (self._graph.orphan(client_handle) if call.succeeded else None)
            party = self._party(call, client) if client else Party(client=client_handle)
            party.access, party.handle = access, handle or None
            parties.append(party)
            serials[party.client] = client and client.serial
        target = call.event.target = farthest(parties)
        if target is None or target.client is None:
            return None
        operation = (call.event.number, call.event.class_id, call.event.control_id)
        self._noted(call, target, (serials[target.client], *operation))
        return self._graph.find(target.client, target.handle or 0)

    def _party(self, call: Call, client: Client) -> Party:
        # A call on the very file that the client was made through settles any doubt.
        is_on_its_file = client.file is not None and client.file == call.record.file
        is_in_doubt = self._graph.is_in_doubt(client) and not is_on_its_file
        party = party_for(call.actor, client.owner, is_in_doubt)
        party.client = client.handle
        return party

    def _noted(self, call: Call, party: Party, what: Hashable) -> Party | None:
        """Marks the party if this has happened before. None if it is the caller itself."""
        if party.relation == "same_process":
            return None
        if party.process is not None:
            tenant = tenant_of(call.actor)
            key = (tenant, call.actor.process.pid, party.process.pid, party.relation)
            visit = (*key, what, call.succeeded)
            party.repeat = bool(self._visits.get(visit))
            self._visits.put(tenant, visit, True)
        return party

    def _describe_object(self, call: Call, acted_on: GpuObject, decoder: Decoder) -> None:
        event, gpu = call.event, acted_on.device.gpu
        if gpu:
            event.gpu = replace(gpu, minor=event.gpu.minor) if event.gpu else gpu
        if event.class_id is None:
            event.object_class = decoder.class_name(acted_on.class_id)
        is_binary_api = acted_on.class_id in _BINARY_APIS
        if is_binary_api and event.control_id is not None and event.route != "gsp_legacy":
            mark_binary_api(event, acted_on.class_id)
