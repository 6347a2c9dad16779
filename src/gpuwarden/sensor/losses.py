"""Turns the kernel's counters of lost records into records."""

import time
from collections import Counter
from collections.abc import Iterator

from gpuwarden.model.records import Layer, Loss
from gpuwarden.sensor.layouts import U32, U64, LossCause
from gpuwarden.sensor.objects import BpfObject

_LAYERS: dict[str, Layer] = {"unresolved": "hooks", "probe_skipped": "driver"}


class Losses:
    def __init__(self, sensor: BpfObject) -> None:
        self._sensor = sensor
        self._counters = sensor.map("losses")
        self._reported = Counter[str]()

    def new(self, incomplete_texts: int) -> Iterator[Loss]:
        totals = Counter(
            {
                cause.name.lower(): U64.unpack(self._counters.lookup(U32.pack(cause), U64.size))[0]
                for cause in list(LossCause)[:-1]
            }
        )
        totals["incomplete"] = incomplete_texts
        totals["probe_skipped"] = self._sensor.missed_runs("on_driver_call")
        news, self._reported = totals - self._reported, totals
        for cause in dict.fromkeys(name.removesuffix("_calls") for name in news):
            calls, others = news[f"{cause}_calls"], news[cause]
            layer = _LAYERS.get(cause) if others else "driver"
            yield Loss(cause, calls + others, layer, time.time_ns(), calls)
