"""Keeps uprobes on every libcuda in use, and on none that is no longer."""

import errno
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import BinaryIO

from gpuwarden.host import libcuda, procfs
from gpuwarden.host.deadline import Deadline
from gpuwarden.host.files import open_regular
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.errors import reason
from gpuwarden.model.records import Gap
from gpuwarden.model.text import as_text
from gpuwarden.sensor.layouts import U32
from gpuwarden.sensor.loader import Loaded

LIBRARY_LIMIT = 128
LIBRARIES_PER_PROCESS = 4
PROCESS_LIMIT = 65536
NAME_LIMIT = 4096
FUNCTION_BITS = 8
LIBRARY_NUMBERS = 1 << 32 - FUNCTION_BITS

LATE = Gap(
    "A libcuda other than the host's was probed only once a process had mapped it, "
    "so module loads in its first moments may be missing."
)

_FileKey = tuple[int, int]


@dataclass(slots=True)
class _Library:
    name: str
    links: list[int] = field(default_factory=list)
    permanent: bool = False
    users: set[int] = field(default_factory=set)


class Uprobes:
    def __init__(self, loaded: Loaded) -> None:
        self._sensor, self._program = loaded.object, loaded.uprobe_program
        self._libraries: dict[_FileKey, _Library] = {}
        self._used_by: dict[int, set[_FileKey]] = {}
        self._names: BoundedCache[int, str] = BoundedCache(NAME_LIMIT)
        self._numbers = count()
        self._deadline = Deadline()
        self._users = self._sensor.map("libcuda_users")
        self.stopped = False

    def describe(self, probe: int) -> tuple[str, str]:
        """The library and the function of a probe's cookie."""
        number, function = divmod(probe, 1 << FUNCTION_BITS)
        return self._names.get(number) or "unknown", libcuda.LOAD_FUNCTIONS[function]

    def probe_host(self) -> Iterator[Gap]:
        for path in libcuda.find_host_libcudas():
            try:
                with open_regular(path) as file:
                    self._probe(file, _key_of(file), as_text(path)).permanent = True
            except OSError as error:
                yield _unprobed(as_text(path), reason(error))

    def probe_running(self, pids: Iterable[int]) -> Iterator[Gap]:
        for pid in pids:
            yield from self.probe_mapped(pid, None)

    def probe_mapped(self, pid: int, just_mapped: str | None) -> Iterator[Gap]:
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
        probed_names = (library.name for library in self._libraries.values())
        if just_mapped and not mapped and just_mapped not in probed_names:
            yield _unprobed(just_mapped, failure)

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
        if self.stopped:
            raise OSError(errno.ESHUTDOWN, "The watch ended before it could be probed")
        if len(self._libraries) >= LIBRARY_LIMIT:
            raise OSError(errno.EMFILE, f"{LIBRARY_LIMIT} others are probed already")
        # The reader gets a descriptor of its own, since closing waits for a stalled read.
        path = f"/proc/self/fd/{file.fileno()}"
        offsets = self._deadline.run(lambda: _offsets_in(path))
        number = next(self._numbers) % LIBRARY_NUMBERS
        self._names[number] = name
        library = _Library(name)
        try:
            for function, offset in offsets.items():
                cookie = number << FUNCTION_BITS | function
                library.links.append(
                    self._sensor.attach_uprobe(self._program, path, offset, cookie)
                )
        except OSError:
            self._detach(library)
            raise
        self._libraries[key] = library
        return library

    def _detach(self, library: _Library) -> None:
        for link in library.links:
            self._sensor.detach(link)


def _open_mapped(pid: int) -> dict[_FileKey, tuple[BinaryIO, str]]:
    mappings = {
        mapping.path: mapping
        for mapping in procfs.executable_mappings(pid)
        if libcuda.is_libcuda(mapping.path)
    }
    opened = {}
    for path, mapping in list(mappings.items())[:LIBRARIES_PER_PROCESS]:
        file = open_regular(mapping.file_link(pid))
        opened[_key_of(file)] = (file, as_text(path))
    return opened


def _offsets_in(path: str) -> dict[int, int]:
    with open(path, "rb") as file:
        return libcuda.load_function_offsets(file)


def _key_of(file: BinaryIO) -> _FileKey:
    status = os.fstat(file.fileno())
    return status.st_dev, status.st_ino


def _unprobed(name: str, why: str) -> Gap:
    return Gap(f"Module loads through {name} are not seen: {why}.")
