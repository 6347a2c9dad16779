"""Keeps uprobes on every libcuda in use, and on none that is no longer."""

import contextlib
import errno
import os
import platform
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import BinaryIO, NamedTuple

from gpuwarden.host import libcuda, procfs
from gpuwarden.host.deadline import Deadline
from gpuwarden.host.exports import exported_functions, table_functions
from gpuwarden.host.files import open_regular
from gpuwarden.host.libcuda_calls import (
    LAST_ALWAYS_PROBED,
    LOADS,
    LOOK_UPS,
    RUNTIME_LOAD_SLOTS,
    RUNTIME_TABLE,
    Action,
    Call,
    describe_call,
)
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.errors import reason
from gpuwarden.model.records import Gap
from gpuwarden.model.text import as_text
from gpuwarden.sensor.layouts import U32, U64
from gpuwarden.sensor.libcuda_layouts import FUNCTION_BITS, PROBE
from gpuwarden.sensor.loader import Loaded
from gpuwarden.sensor.text_samples import KernelObject
from gpuwarden.sensor.uprobe_links import RETURN_PROGRAM, Remover, UprobeLinks

LIBRARY_LIMIT = 128
LIBRARIES_PER_PROCESS = 4
PROCESS_LIMIT = 65536
NAME_LIMIT = 1024
PROBES_PER_LIBRARY = 256  # libcuda 595 needs about 170
LIBRARY_NUMBERS = 1 << 32 - FUNCTION_BITS

LATE = Gap(
    "A libcuda other than the host's was probed only once a process had mapped it, "
    "so module loads in its first moments may be missing."
)

NO_NAMES = Gap(
    "Launches have no kernel names: on this kernel, return probes crash processes under seccomp."
)

_FileKey = tuple[int, int]


class Probe(NamedTuple):
    library: str
    function: str
    action: Action


class _Site(NamedTuple):
    call: Call
    function: str
    offset: int


@dataclass(slots=True)
class _Library:
    size: int
    links: list[Remover] = field(default_factory=list)
    permanent: bool = False
    users: set[int] = field(default_factory=set)


class Uprobes:
    def __init__(self, loaded: Loaded, counts_work: bool) -> None:
        self._sensor, self._load_program = loaded.object, loaded.uprobe_program
        self._actions = {action for action in Action if counts_work or action <= LAST_ALWAYS_PROBED}
        self._lacks_names = counts_work and return_probes_crash(
            platform.machine(), platform.release()
        )
        if self._lacks_names:
            self._actions -= set(LOOK_UPS)
        self._libraries: dict[_FileKey, _Library] = {}
        self._used_by: dict[int, set[_FileKey]] = {}
        self._probes: BoundedCache[int, list[Probe]] = BoundedCache(NAME_LIMIT)
        self._numbers = count()
        self._deadline = Deadline()
        self._users = self._sensor.map("libcuda_users")
        self._links = UprobeLinks(self._sensor)
        self._stopped = False

    def stop(self) -> None:
        self._stopped = True
        self._links.close()

    def describe(self, probe: int) -> Probe:
        number, function = divmod(probe, 1 << FUNCTION_BITS)
        probes = self._probes.get(number)
        return probes[function] if probes else Probe("unknown", "unknown", Action.LOAD_IMAGE)

    def probe_host(self) -> Iterator[Gap]:
        if self._lacks_names:
            yield NO_NAMES
        for path in libcuda.find_host_libcudas():
            try:
                with open_regular(path) as file:
                    self._probe(file, _key_of(file), as_text(path)).permanent = True
            except OSError as error:
                yield _unprobed(as_text(path), reason(error))

    def probe_running(self, pids: Iterable[int]) -> Iterator[Gap]:
        for pid in pids:
            yield from self.probe_mapped(pid, None)

    def probe_mapped(self, pid: int, just_mapped: KernelObject | None) -> Iterator[Gap]:
        failure = "its process had already let go of it"
        try:
            mapped = self._deadline.run(lambda: _open_mapped(pid))
        except OSError as error:
            mapped = {}
            if error.errno not in (errno.ENOENT, errno.ESRCH):
                failure = reason(error)
        if mapped and not just_mapped:  # it was mapped before the kernel's programs looked
            self._users.update(U32.pack(pid), b"\1")
        for key, (file, name) in mapped.items():
            is_new = key not in self._libraries
            try:
                with file:
                    self._probe(file, key, name)
            except OSError as error:
                yield _unprobed(name, reason(error))
                continue
            self._use(pid, key)
            if is_new and just_mapped:
                yield LATE
        # A mount gives a file another path, and an overlay gives it another device.
        probed = ((inode, library.size) for (_, inode), library in self._libraries.items())
        if just_mapped and not mapped and (just_mapped.inode, just_mapped.size) not in probed:
            yield _unprobed(as_text(just_mapped.path), failure)

    def forked(self, parent: int, child: int) -> None:
        if len(self._used_by) < PROCESS_LIMIT:
            for key in list(self._used_by.get(parent, ())):
                self._use(child, key)

    def exited(self, pid: int) -> None:
        for key in self._used_by.pop(pid, ()):
            library = self._libraries[key]
            library.users.discard(pid)
            if not library.users and not library.permanent:
                self._detach(self._libraries.pop(key))

    def forget_dead_processes(self) -> None:
        """For exits that went unreported. A probe would keep its container's mount busy."""
        for pid in [pid for pid in self._used_by if not os.path.exists(f"/proc/{pid}")]:
            self.exited(pid)

    def _use(self, pid: int, key: _FileKey) -> None:
        if not self._libraries[key].permanent:
            self._used_by.setdefault(pid, set()).add(key)
            self._libraries[key].users.add(pid)

    def _probe(self, file: BinaryIO, key: _FileKey, name: str) -> _Library:
        if key in self._libraries:
            return self._libraries[key]
        if self._stopped:
            raise OSError(errno.ESHUTDOWN, "The watch ended before it could be probed")
        if len(self._libraries) >= LIBRARY_LIMIT:
            raise OSError(errno.EMFILE, f"{LIBRARY_LIMIT} others are probed already")
        # The reader gets a descriptor of its own, since closing waits for a stalled read.
        path = f"/proc/self/fd/{file.fileno()}"
        sites = self._deadline.run(lambda: _sites_in(path, self._actions))
        number = next(self._numbers) % LIBRARY_NUMBERS
        self._probes[number] = [Probe(name, site.function, site.call.action) for site in sites]
        library = _Library(os.fstat(file.fileno()).st_size)
        by_program: dict[str, dict[int, int]] = {}
        for index, site in enumerate(sites):
            (cookie,) = U64.unpack(PROBE.pack(number << FUNCTION_BITS | index, *site.call, 0))
            for program in self._programs(site.call.action):
                by_program.setdefault(program, {})[site.offset] = cookie
        try:
            for program, cookies in by_program.items():
                library.links += self._links.attach(program, path, cookies)
        except OSError:
            self._detach(library)
            raise
        self._libraries[key] = library
        return library

    def _programs(self, action: Action) -> tuple[str, ...]:
        if action in LOADS:
            return (self._load_program,)
        if action in LOOK_UPS:
            return (RETURN_PROGRAM, "on_look_up")
        return ("on_context_call",) if action <= LAST_ALWAYS_PROBED else ("on_gpu_work",)

    def _detach(self, library: _Library) -> None:
        for remove in library.links:
            remove()


def _open_mapped(pid: int) -> dict[_FileKey, tuple[BinaryIO, str]]:
    mappings = {
        mapping.path: mapping
        for mapping in procfs.mappings(pid, only_executable=True)
        if libcuda.is_libcuda(mapping.path)
    }
    opened = {}
    for path, mapping in list(mappings.items())[:LIBRARIES_PER_PROCESS]:
        file = open_regular(mapping.file_link(pid))
        opened[_key_of(file)] = (file, as_text(path))
    return opened


def _sites_in(path: str, actions: set[Action]) -> list[_Site]:
    with open(path, "rb") as file:
        sites = [
            _Site(call, name, offset)
            for name, offset in exported_functions(file.fileno(), libcuda.FUNCTION_PREFIX).items()
            if (call := describe_call(name)) and call.action in actions
        ]
        # A libcuda that is laid out otherwise keeps its other probes; gpu.code_unseen then tells.
        with contextlib.suppress(OSError):
            slots = table_functions(file.fileno(), RUNTIME_TABLE, RUNTIME_LOAD_SLOTS)
            load = Call(Action.LOAD_IMAGE)
            sites += [_Site(load, f"runtime table, slot {n}", at) for n, at in slots.items()]
    by_offset: dict[int, _Site] = {}  # so that aliases get one probe
    for site in sorted(sites):
        by_offset.setdefault(site.offset, site)
    return list(by_offset.values())[:PROBES_PER_LIBRARY]


def return_probes_crash(machine: str, release: str) -> bool:
    """From 6.11 they return through a system call, which seccomp filtered until a later fix."""
    version = tuple(int(number) for number in re.findall(r"\d+", release.partition("-")[0])[:3])
    return machine == "x86_64" and (
        (6, 11) <= version < (6, 12, 14) or (6, 13) <= version < (6, 13, 3)
    )


def _key_of(file: BinaryIO) -> _FileKey:
    status = os.fstat(file.fileno())
    return status.st_dev, status.st_ino


def _unprobed(name: str, why: str) -> Gap:
    return Gap(f"Module loads through {name} are not seen: {why}.")
