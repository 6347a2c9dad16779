"""What the sensor had to leave out."""

from gpuwarden.model.events.base import Event
from gpuwarden.model.records import Layer


class Flooded(Event, kw_only=True, tag="sensor.flood"):
    """The process's container went over its budget, after a minute or more within it."""


class RecordsLost(Event, kw_only=True, tag="sensor.loss"):
    """Records were lost before they could be judged."""

    cause: str = ""
    layer: Layer | None = None
    lost: int = 0
    repeat: bool = False  # this cause has lost records within the last minute too


TYPES = (Flooded, RecordsLost)
