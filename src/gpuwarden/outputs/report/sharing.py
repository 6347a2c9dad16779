"""Whose GPU memory reached whom."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuwarden.model.events import Event
from gpuwarden.model.events.driver import DriverIoctl, MemoryShared, Party
from gpuwarden.model.identity import Container, Process

LINK_LIMIT = 200
AUDIENCES = {"user": "the same user", "client": "one client", "gpu": "clients of the same GPU"}
CARRIERS = {"fd": "a file descriptor", "dma_buf": "a dma-buf", "fabric": "the fabric"}


class End(NamedTuple):
    """A process, or in `words` an end that is none."""

    process: Process | None = None
    container: Container | None = None
    words: str = "an unknown owner"


class Link(NamedTuple):
    owner: End
    taker: End
    how: str
    relation: str

    @property
    def is_foreign(self) -> bool:
        return self.relation.startswith("foreign") or self.taker.words == "everyone"


@dataclass
class Traffic:
    count: int = 0
    size: int = 0


class Sharing:
    """Links across tenants have room of their own, which sharing within a pod cannot fill."""

    def __init__(self) -> None:
        self._links: dict[bool, dict[Link, Traffic]] = {True: {}, False: {}}
        self.left_out = 0

    def add(self, link: Link, event: Event) -> None:
        links = self._links[link.is_foreign]
        if link not in links and len(links) >= LINK_LIMIT:
            self.left_out += event.count
            return
        traffic = links.setdefault(link, Traffic())
        traffic.count += event.count
        traffic.size += (event.size or 0) if isinstance(event, MemoryShared) else 0

    def links(self) -> list[tuple[Link, Traffic]]:
        return [*self._links[True].items(), *self._links[False].items()]


def link_of(event: Event, without_share_events: bool = False) -> Link | None:
    """A store has only the calls behind findings, and not the gpu.memory_share that followed."""
    if isinstance(event, MemoryShared):
        return _shared(event)
    if isinstance(event, DriverIoctl) and event.target and event.outcome == "succeeded":
        access = event.target.access
        if access == "map" or (without_share_events and access in ("duplicate", "import")):
            return _taken(event, event.target, access)
    return None


def _shared(event: MemoryShared) -> Link | None:
    actor = End(event.process, event.container)
    if event.grant:
        audience = AUDIENCES.get(event.grant.audience, event.grant.audience.replace("_", " "))
        return Link(actor, End(words=audience), f"grant of {', '.join(event.grant.rights)}", "")
    if event.operation == "export":
        return Link(actor, End(words=CARRIERS.get(event.via, event.via)), "export", "")
    if event.peer is None and event.operation == "duplicate":
        return None  # from a client of its own
    return _taken(event, event.peer or Party(), event.operation)


def _taken(event: Event, owner: Party, how: str) -> Link | None:
    if owner.relation == "same_process":
        return None
    taker = End(event.process, event.container)
    return Link(End(owner.process, owner.container), taker, how, owner.relation.replace("_", " "))
