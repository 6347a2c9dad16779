"""A profile's driver section, as something that the kernel can enforce."""

import contextlib

from gpuwarden.model.events.driver import DriverIoctl
from gpuwarden.model.identity import Container
from gpuwarden.policy.deny import Restriction
from gpuwarden.profiles.images import Profiles
from gpuwarden.profiles.profile import Driver, Profile
from gpuwarden.profiles.roles import numbers_with_roles, operation_of
from gpuwarden.sensor.layouts import Scope


def restrictions_of(profiles: Profiles, scope: Scope) -> list[Restriction]:
    def restriction(profile: Profile, driver: Driver) -> Restriction:
        def selects(container: Container | None) -> bool:
            if container is None and scope == Scope.NODE:  # the node's own daemons
                return False
            return profiles.select(container and container.image) is profile

        def forbids(call: DriverIoctl) -> bool:
            operation = operation_of(call)
            return operation is not None and not driver.allows(operation)

        return Restriction(selects, forbids, {*numbers_with_roles(), *_numbers_in(driver)})

    return [restriction(profile, profile.driver) for profile in profiles.all if profile.driver]


def _numbers_in(driver: Driver) -> list[int]:
    """Of the operations that have no name, such as "control 0x20801234"."""
    numbers = []
    for operation in driver.operations:
        with contextlib.suppress(ValueError):
            numbers.append(int(operation.partition(" ")[2], 16))
    return numbers
