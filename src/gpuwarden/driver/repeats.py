"""Gives folded calls the event of the call that they repeat, as it was judged at the time."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpuwarden.driver.parties import tenant_of
from gpuwarden.driver.quotas import FairCache
from gpuwarden.model.events import moment
from gpuwarden.model.events.driver import DriverIoctl
from gpuwarden.model.identity import Actor
from gpuwarden.model.records import Repeats

TABLES_PER_TENANT = 128  # as in the sensor
TABLE_LIMIT = 512
SLOT_LIMIT = 64


class RepeatedCalls:
    def __init__(self) -> None:
        self._tables: FairCache[int, dict[int, DriverIoctl]] = FairCache(
            TABLES_PER_TENANT, TABLE_LIMIT
        )

    def remember(self, table: int, slot: int, event: DriverIoctl, actor: Actor) -> None:
        events = self._tables.get(table) or {}
        if len(events) < SLOT_LIMIT:
            events[slot] = event
        self._tables.put(tenant_of(actor), table, events)

    def events_of(self, record: Repeats, actor: Actor) -> Iterator[DriverIoctl]:
        tables = self._tables
        events = (tables.pop(record.table) if record.is_last else tables.get(record.table)) or {}
        for slot, count in record.counts.items():
            # A forgotten call is still counted.
            first = events.get(slot) or DriverIoctl(
                process=actor.process, container=actor.container
            )
            yield replace(
                first,
                time=moment(record.time),
                count=count,
                owner=first.owner and replace(first.owner, repeat=True),
                target=first.target and replace(first.target, repeat=True),
            )
