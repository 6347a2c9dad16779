"""Sizes, durations, names and lists as people read them."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from gpuwarden.model.identity import Gpu

BYTE_UNITS = ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB"))
TIME_UNITS = ((86400, "days"), (3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"))


def byte_size(size: int) -> str:
    shift, unit = next((entry for entry in BYTE_UNITS if size >> entry[0]), (0, "bytes"))
    return f"{size / (1 << shift):.4g} {unit}"


def duration(seconds: float) -> str:
    length, unit = next((entry for entry in TIME_UNITS if seconds >= entry[0]), (1e-6, "µs"))
    amount = seconds / length
    return f"{amount:.0f} {unit}" if amount >= 10 else f"{amount:.2g} {unit}"


def timestamp(time: datetime) -> str:
    return _local(time).isoformat(" ", "milliseconds")


def clock(time: datetime) -> str:
    return _local(time).time().isoformat("milliseconds")


def day_and_clock(time: datetime) -> str:
    return f"{_local(time):%b %d %H:%M:%S}"


def _local(time: datetime) -> datetime:
    try:
        return time.astimezone()
    except (OverflowError, ValueError):  # a log may claim the year 1 or 9999
        return time


def gpu_name(gpu: Gpu, brief: bool = False) -> str:
    node = None if gpu.minor is None else f"nvidia{gpu.minor}"
    name = (node or gpu.uuid if brief else gpu.uuid or node) or "a GPU"
    instances = [str(part) for part in (gpu.gpu_instance, gpu.compute_instance) if part is not None]
    return name + (f" (MIG {'/'.join(instances)})" if instances else "")


def on_gpu(gpu: Gpu | None) -> str:
    return f" on {gpu_name(gpu)}" if gpu else ""


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def some(names: Sequence[str], limit: int, total: int = 0) -> str:
    """The first few, and how many more there are."""
    shown = names[:limit]
    more = max(total, len(names)) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def flattened(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """The leaves of decoded JSON that hold something, named as a rule would name them."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from flattened(inner, f"{name}.{key}" if name else str(key))
    elif isinstance(value, list | tuple):
        if any(isinstance(item, dict) for item in value):
            for index, item in enumerate(value):
                yield from flattened(item, f"{name}[{index}]")
        elif value:
            yield name, ", ".join(map(str, value))
    elif isinstance(value, bool):
        yield name, str(value).lower()
    elif value not in (None, ""):
        yield name, str(value)
