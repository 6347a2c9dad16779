"""Keeps the kernel's lookup tables in step with the machine, where software comes and goes."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gpuwarden.host import nvidia, procfs, runtimes
from gpuwarden.model import devices
from gpuwarden.model.records import DriverVersion, Gap, Record
from gpuwarden.sensor import layouts
from gpuwarden.sensor.layouts import U32, U64
from gpuwarden.sensor.objects import BpfObject
from gpuwarden.sensor.samples import NODE_NAMES

# From a driver version to the parameter sizes of its classes and of its UVM commands.
SizesFor = Callable[[str | None], tuple[dict[int, int], dict[int, int]]]

RUNTIME_LIMIT = 64


@dataclass(frozen=True)
class Watch:
    scope: layouts.Scope
    cgroup: Path | None = None
    stand_ins: dict[str, str] = field(default_factory=dict)
    runtimes: list[str] = field(default_factory=list)
    driver_version: str | None = None


class KernelTables:
    def __init__(self, sensor: BpfObject, watch: Watch, sizes_for: SizesFor) -> None:
        self._watch = watch
        self._cgroup = sensor.map("watched_cgroup")
        self._cgroup_id = 0
        self._runtimes = sensor.map("runtimes")
        self._devices = sensor.map("devices")
        self._sizes = (sensor.map("class_sizes"), sensor.map("uvm_sizes"))
        self._stand_ins = nvidia.stand_in_devices(watch.stand_ins)
        self._sizes_for = sizes_for
        self._version: str | None = None
        self._filled = False

    def refresh(self) -> Iterator[Record]:
        if self._watch.cgroup:
            yield from self._refresh_cgroup(self._watch.cgroup)
        found = self._refresh_runtimes()
        if not found and not self._filled:
            yield Gap("No runc was found at the start, and hooks are seen only under runc.")
        listed = nvidia.uvm_devices() | self._stand_ins
        self._devices.replace_contents(
            {U32.pack(number): _packed_node(name) for number, name in listed.items()}
        )
        version = self._watch.driver_version or nvidia.driver_version() or self._version
        if version != self._version or not self._filled:
            for table, sizes in zip(self._sizes, self._sizes_for(version), strict=True):
                table.replace_contents({U32.pack(key): U32.pack(n) for key, n in sizes.items()})
            if version:
                yield DriverVersion(version)
        self._version, self._filled = version, True

    def _refresh_cgroup(self, folder: Path) -> Iterator[Record]:
        """A service that restarts gets a new cgroup under the old name."""
        cgroup_id = 0
        with contextlib.suppress(OSError):
            cgroup_id = folder.stat().st_ino
        if cgroup_id != self._cgroup_id:
            self._cgroup.update(U32.pack(0), U64.pack(cgroup_id))
            if self._cgroup_id:
                yield Gap(
                    "The watched cgroup was removed. One of the same name is watched in its "
                    "place, but its first second may be missing."
                )
            self._cgroup_id = cgroup_id

    def _refresh_runtimes(self) -> bool:
        known = {}
        for path in [*self._watch.runtimes, *runtimes.find_runtimes()][:RUNTIME_LIMIT]:
            with contextlib.suppress(OSError):  # an upgrade is replacing it
                known[layouts.FILE_ID.pack(*procfs.kernel_file_id(path))] = b"\1"
        self._runtimes.replace_contents(known)
        return bool(known)


def _packed_node(name: str) -> bytes:
    node = next((node for node, known in NODE_NAMES.items() if known == name), layouts.Node.GPU)
    return layouts.DRIVER_NODE.pack(node, devices.gpu_minor(name) or 0)
