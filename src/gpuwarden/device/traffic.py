"""Turns a process's running totals into copies, and into the marks of a memory scanner."""

from collections.abc import Iterator
from typing import get_args

from gpuwarden.model.events import Event, moment
from gpuwarden.model.events.device import Direction, MemoryCopied, MemoryScanned
from gpuwarden.model.identity import Actor
from gpuwarden.model.records import MemoryTraffic, Tally, Traffic

BULK_BYTES = 256 << 20
READ_PER_WRITTEN = 16
SWEEPS = 8
SWEPT_BYTES = 64 << 20


def traffic_events(record: MemoryTraffic, actor: Actor) -> Iterator[Event]:
    time, (process, container) = moment(record.time), actor
    for direction in get_args(Direction):
        now: Tally = getattr(record.now, direction)
        before: Tally = getattr(record.before, direction)
        if now.calls > before.calls:
            yield MemoryCopied(
                time=time,
                process=process,
                container=container,
                count=now.calls - before.calls,
                direction=direction,
                bytes=max(0, now.bytes - before.bytes),
            )
    totals = record.now
    if _is_scanner(totals) and not _is_scanner(record.before):
        yield MemoryScanned(
            time=time,
            process=process,
            container=container,
            pattern="sweeps" if _sweeps(totals) else "bulk_read",
            allocated_bytes=totals.allocated.bytes,
            read_bytes=totals.to_host.bytes,
            written_bytes=_written(totals),
            launches=totals.launched.calls,
            sweeps=totals.swept.calls,
        )


def _is_scanner(totals: Traffic) -> bool:
    return _sweeps(totals) or _reads_in_bulk(totals)


def _sweeps(totals: Traffic) -> bool:
    return totals.swept.calls >= SWEEPS and totals.swept.bytes >= SWEPT_BYTES


def _reads_in_bulk(totals: Traffic) -> bool:
    if totals.launched.calls or totals.unknown.calls or totals.shared.calls:
        return False
    read = min(totals.allocated.bytes, totals.to_host.bytes)
    return read >= max(BULK_BYTES, READ_PER_WRITTEN * _written(totals))


def _written(totals: Traffic) -> int:
    return totals.to_device.bytes + totals.on_device.bytes + totals.fill.bytes
