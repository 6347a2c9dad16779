"""Losses in the device layer, which cast no doubt on what the other layers know."""

import time

from gpuwarden.model.records import Loss


def lost(cause: str, count: int) -> Loss:
    return Loss(cause, count, "device", time.time_ns())
