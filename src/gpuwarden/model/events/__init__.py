"""What the layers report. These classes are also the schema of JSON output and of rules.

Fields have defaults so that a rule's examples need only name those that matter.
"""

from gpuwarden.model.events import device, driver, faults, hooks, profiles, sensor
from gpuwarden.model.events.base import Event, moment

__all__ = ["EVENT_TYPES", "Event", "moment"]

EVENT_TYPES: dict[str, type[Event]] = {
    str(event_type.__struct_config__.tag): event_type
    for layer in (hooks, driver, device, faults, profiles, sensor)
    for event_type in layer.TYPES
}
