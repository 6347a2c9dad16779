"""Keeps the kernel's lookup tables in step with the machine, where software comes and goes."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gpuwarden.host import nvidia, procfs, runtimes, toolkit
from gpuwarden.host.stamps import Stamps
from gpuwarden.model import devices
from gpuwarden.model.records import DriverVersion, Gap, Record, ToolkitInfo
from gpuwarden.model.text import as_text
from gpuwarden.sensor import layouts
from gpuwarden.sensor.driver_samples import NODE_NAMES
from gpuwarden.sensor.guarded import GuardedFiles
from gpuwarden.sensor.layouts import U32, U64, Launcher
from gpuwarden.sensor.objects import BpfObject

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
    may_go_deep: bool = True
    launches: bool = False


class KernelTables:
    def __init__(self, sensor: BpfObject, watch: Watch, sizes_for: SizesFor) -> None:
        self._watch = watch
        self._cgroup = sensor.map("watched_cgroup")
        self._cgroup_id = 0
        self._runtimes = sensor.map("runtimes")
        self._guarded_names = sensor.map("guarded_names")
        self.guarded = GuardedFiles()
        self._toolkit = ToolkitInfo([], [])
        self._sizes = (sensor.map("class_sizes"), sensor.map("uvm_sizes"))
        for number, name in nvidia.stand_in_devices(watch.stand_ins).items():
            sensor.map("stand_ins").update(U32.pack(number), _packed_node(name))
        self._sizes_for = sizes_for
        self._version: str | None = None
        self._filled = False
        self._stamps = Stamps()

    def refresh(self) -> Iterator[Record]:
        if self._watch.cgroup:
            yield from self._refresh_cgroup(self._watch.cgroup)
        if self._stamps.are_stale():
            yield from self._search()
        version = self._watch.driver_version or nvidia.driver_version() or self._version
        if version != self._version or not self._filled:
            for table, sizes in zip(self._sizes, self._sizes_for(version), strict=True):
                table.replace_contents({U32.pack(key): U32.pack(n) for key, n in sizes.items()})
            if version:
                yield DriverVersion(version)
        self._version, self._filled = version, True

    def _search(self) -> Iterator[Record]:
        began, installed = time.time_ns(), toolkit.find_toolkit()
        found = [*self._watch.runtimes, *runtimes.find_runtimes()]
        yield from self._refresh_toolkit(installed)
        if not self._refresh_launchers(installed, found) and not self._filled:
            yield Gap("No runc or crun was found at the start. Name yours with --runtime-path.")
        files = [*found, *installed.programs, *installed.configs]
        folders = [
            *(*os.get_exec_path(), *toolkit.PROGRAM_FOLDERS, *runtimes.FOLDERS),
            *(*installed.cdi_folders, *toolkit.HOOKS_D_FOLDERS, *map(os.path.dirname, files)),
            *(pattern.partition("*")[0] for pattern in runtimes.FOLDER_PATTERNS),
        ]
        self._stamps.take([*files, *folders], began)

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

    def _refresh_toolkit(self, installed: toolkit.Toolkit) -> Iterator[Record]:
        self.guarded.refresh(installed)
        self._guarded_names.replace_contents(self.guarded.kernel_names())
        info = ToolkitInfo([*map(as_text, installed.programs)], [*map(as_text, installed.logs)])
        if info != self._toolkit:
            self._toolkit = info
            yield info

    def _refresh_launchers(self, installed: toolkit.Toolkit, found: list[str]) -> bool:
        """True if there is a runtime among them."""
        launchers = {
            Launcher.RUNTIME: found,
            Launcher.CLI: [
                path
                for path in installed.programs
                if os.path.basename(path).startswith(toolkit.CLI)
            ],
        }
        known = {}
        for kind, paths in launchers.items():
            for path in paths[:RUNTIME_LIMIT]:
                with contextlib.suppress(OSError):  # an upgrade is replacing it
                    known[layouts.FILE_ID.pack(*procfs.kernel_file_id(path))] = bytes([kind])
        self._runtimes.replace_contents(known)
        return bytes([Launcher.RUNTIME]) in known.values()


def _packed_node(name: str) -> bytes:
    node = next((node for node, known in NODE_NAMES.items() if known == name), layouts.Node.GPU)
    return layouts.DRIVER_NODE.pack(node, devices.gpu_minor(name) or 0)
