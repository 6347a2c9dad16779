"""What a workload does that its profile does not list."""

from typing import Literal

from gpuwarden.model.events.base import Event

Section = Literal["driver", "hooks", "modules", "kernels"]


class ProfileDrifted(Event, kw_only=True, tag="profile.drift"):
    """A workload did something that its profile does not list."""

    profile: str = ""
    section: Section = "driver"
    item: str = ""  # what was done, spelt as a profile would list it
    role: str | None = None  # the role that would allow a driver operation
    unreadable: bool = False  # it is unknown because it could not be read
    cause: str = ""  # the kind of the event that drifted
    status: str | None = None  # the driver's verdict, or the call's errno
    source: str | None = None  # the file that a module lay in
    kernels: list[str] = []  # a module's first few


class ProfileMissing(Event, kw_only=True, tag="profile.missing"):
    """A container uses the GPU, and none of the profiles in force selects its image."""


TYPES = (ProfileDrifted, ProfileMissing)
