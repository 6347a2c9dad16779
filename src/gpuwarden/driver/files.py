"""Open files that hold something of their own: exported objects, or a UVM address space.

The sensor never gives two files one number, so a loss of records casts no doubt on these.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from gpuwarden.driver.graph import ObjectGraph
from gpuwarden.driver.parties import Tenant, farthest, party_for, tenant_of
from gpuwarden.driver.quotas import FairCache
from gpuwarden.model.events.driver import Party
from gpuwarden.model.identity import Actor

FILES_PER_TENANT = 4096
FILE_LIMIT = 32768
OWNERS_PER_FILE = 4
EXPORTS_PER_FILE = 16


class Exported(NamedTuple):
    class_id: int | None
    size: int | None


@dataclass(slots=True)
class Contents:
    # Whoever has the file can add to it, which must not hide who filled it first.
    owners: dict[Tenant, Actor] = field(default_factory=dict)
    client: int | None = None
    exports: list[Exported] = field(default_factory=list)


class OpenFiles:
    def __init__(self, graph: ObjectGraph) -> None:
        self._graph = graph
        self._files: FairCache[int, Contents] = FairCache(FILES_PER_TENANT, FILE_LIMIT)
        self.forgotten = 0

    def contents(self, file: int | None) -> Contents | None:
        return None if file is None else self._files.get(file)

    def owner(self, file: int | None, caller: Actor) -> Party:
        contents = self.contents(file)
        if contents is None:
            return Party()
        owners = (party_for(caller, owner) for owner in contents.owners.values())
        party = farthest(owners) or Party()
        party.client = contents.client
        return party

    def fill(self, file: int, owner: Actor, client: int | None, exports: list[Exported]) -> None:
        tenant = tenant_of(owner)
        contents = self._files.get(file)
        if contents is None:
            contents = Contents(client=client)
            self._count(self._files.put(tenant, file, contents))
        if len(contents.owners) < OWNERS_PER_FILE:
            contents.owners.setdefault(tenant, owner)
        contents.exports += exports[: EXPORTS_PER_FILE - len(contents.exports)]

    def address_space_initialised(self, file: int, creator: Actor) -> None:
        """The driver lets this be repeated, but only the first time makes an owner."""
        if self._files.get(file) is None:
            self.fill(file, creator, None, [])

    def closed(self, file: int) -> None:
        self._files.pop(file)

    def _count(self, evicted: Contents | None) -> None:
        # Where closes cannot be seen, the files of ended processes leave this way: no loss.
        owners = evicted.owners.values() if evicted else ()
        self.forgotten += any(self._graph.has_clients(owner.process.pid) for owner in owners)
