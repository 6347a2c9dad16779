"""A profile's driver section, as something that the kernel can enforce."""

import contextlib
from collections.abc import Callable
from functools import cache, partial, reduce

from gpuwarden.model.decisions import UNDESCRIBED
from gpuwarden.model.events.driver import DriverIoctl
from gpuwarden.model.identity import Container
from gpuwarden.policy.deny import Restriction
from gpuwarden.profiles.drift import drift_of_call
from gpuwarden.profiles.images import Profiles
from gpuwarden.profiles.profile import Driver, Profile
from gpuwarden.profiles.roles import numbers_with_roles, operation_of
from gpuwarden.sensor.layouts import Scope


def restrictions_of(profiles: Profiles, scope: Scope) -> list[Restriction]:
    def selects(profile: Profile, container: Container | None) -> bool:
        if container is UNDESCRIBED or (container is None and scope == Scope.NODE):
            return False  # its image is not known yet, or it is one of the node's own daemons
        return profiles.select(container and container.image) is profile

    forbidding = cache(_forbidding)  # one function for equal sections, which then share a table

    def restriction(
        selects: Callable[[Container | None], bool], driver: Driver, name: str | None
    ) -> Restriction:
        numbers = {*numbers_with_roles(), *_numbers_in(driver)}
        drift_of = partial(drift_of_call, profile=name or "")
        return Restriction(selects, forbidding(driver), numbers, name, drift_of)

    restrictions = [
        restriction(partial(selects, profile), profile.driver, profile.name)
        for profile in profiles.all
        if profile.driver
    ]
    # Until its image is known, a container is denied only what it would be under every name.
    drivers = [profile.driver for profile in profiles.all if profile.driver]
    if len(drivers) == len(profiles.all) and any("*" in each.images for each in profiles.all):
        widest = reduce(Driver.__or__, drivers)
        restrictions.append(restriction(lambda container: container is UNDESCRIBED, widest, None))
    return restrictions


def _forbidding(driver: Driver) -> Callable[[DriverIoctl], bool]:
    def forbids(call: DriverIoctl) -> bool:
        operation = operation_of(call)
        return operation is not None and not driver.allows(operation)

    return forbids


def _numbers_in(driver: Driver) -> list[int]:
    """Of the operations that have no name, such as "control 0x20801234"."""
    numbers = []
    for operation in driver.operations:
        with contextlib.suppress(ValueError):
            numbers.append(int(operation.partition(" ")[2], 16))
    return numbers
