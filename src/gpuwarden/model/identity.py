"""Who did something."""

from typing import NamedTuple

from msgspec import Struct

from gpuwarden.model.records import DeclaredHook, Role


class Process(Struct, frozen=True, gc=False):
    pid: int | None = None
    comm: str | None = None
    exe: str | None = None
    ppid: int | None = None
    uid: int | None = None
    role: Role | None = None
    admin: bool | None = None  # holds CAP_SYS_ADMIN over the host


class Container(Struct, frozen=True, gc=False):
    id: str
    image: str | None = None
    pod: str | None = None
    namespace: str | None = None
    bundle: str | None = None
    rootfs: str | None = None
    pod_uid: str | None = None  # from the cgroup, which unlike `pod` is no mere label


class Gpu(Struct, frozen=True, gc=False):
    minor: int | None = None
    uuid: str | None = None
    gpu_instance: int | None = None  # under MIG
    compute_instance: int | None = None


class Declared(NamedTuple):
    """What a container's bundle says about its hooks."""

    hooks_to_come: list[DeclaredHook]  # the hook layer removes each one as it runs
    variables: list[str]


class Actor(NamedTuple):
    process: Process
    container: Container | None
