"""A BPF object, its maps and its rings, as Python objects."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuwarden.sensor import libbpf
from gpuwarden.sensor.btf import Btf

DETACH_THREADS = 8


def pin(descriptor: int, path: Path) -> None:
    libbpf.status(libbpf.library().bpf_obj_pin(descriptor, os.fsencode(path)))


def _descriptor_number(descriptor: int, name: str) -> int:
    info = Path(f"/proc/self/fdinfo/{descriptor}").read_text()
    return int(info.partition(f"{name}:")[2].partition("\n")[0] or 0)


class Map:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._library = libbpf.library()
        self._contents: dict[bytes, bytes] = {}

    def lookup(self, key: bytes, size: int) -> bytes:
        value = ctypes.create_string_buffer(size)
        libbpf.status(self._library.bpf_map_lookup_elem(self.descriptor, key, value))
        return value.raw

    def update(self, key: bytes, value: bytes) -> None:
        libbpf.status(self._library.bpf_map_update_elem(self.descriptor, key, value, 0))

    def delete(self, key: bytes) -> None:
        libbpf.status(self._library.bpf_map_delete_elem(self.descriptor, key))

    def replace_contents(self, contents: dict[bytes, bytes]) -> None:
        """Touches only what differs, so that an entry which stays is never missing."""
        for key in self._contents.keys() - contents.keys():
            self.delete(key)
        for key, value in contents.items() - self._contents.items():
            self.update(key, value)
        self._contents = contents


class BpfObject:
    def __init__(self, path: Path) -> None:
        self._library = libbpf.library()
        self._handle = libbpf.pointer(self._library.bpf_object__open_file(os.fsencode(path), None))
        self._links: set[int] = set()
        self._pinnable: set[int] = set()  # links, which probes on drivers and libraries are not
        self._pin_folder: Path | None = None
        # Removing a uprobe waits for a grace period, which must not hold up the ring.
        self._detacher = ThreadPoolExecutor(DETACH_THREADS)

    def expect_attach_type(self, program: str, kind: int) -> None:
        set_type = self._library.bpf_program__set_expected_attach_type
        libbpf.status(set_type(self._program(program), kind))

    def program_descriptor(self, program: str) -> int:
        return libbpf.status(self._library.bpf_program__fd(self._program(program)))

    def btf(self) -> Btf:
        return Btf(libbpf.pointer(self._library.bpf_object__btf(self._handle)))

    def set_constants(self, section: str, value: bytes) -> None:
        libbpf.status(
            self._library.bpf_map__set_initial_value(self._map(section), value, len(value))
        )

    def leave_out(self, program: str) -> None:
        libbpf.status(self._library.bpf_program__set_autoload(self._program(program), False))

    def programs(self) -> Iterator[str]:
        program = None
        while program := self._library.bpf_object__next_program(self._handle, program):
            yield self._library.bpf_program__name(program).decode()

    def resize(self, name: str, entries: int) -> None:
        libbpf.status(self._library.bpf_map__set_max_entries(self._map(name), entries))

    def adopt(self, name: str, pin: Path) -> None:
        """Uses a pinned map in place of a new one, if there is one and its values are as large."""
        descriptor = self._library.bpf_obj_get(os.fsencode(pin))
        if descriptor < 0:
            return
        try:
            size = self._library.bpf_map__value_size(self._map(name))
            if _descriptor_number(descriptor, "value_size") == size:
                libbpf.status(self._library.bpf_map__reuse_fd(self._map(name), descriptor))
        finally:
            os.close(descriptor)

    def load(self) -> None:
        libbpf.status(self._library.bpf_object__load(self._handle))

    def map(self, name: str) -> Map:
        return Map(libbpf.status(self._library.bpf_map__fd(self._map(name))))

    def missed_runs(self, program: str) -> int:
        """The kernel skips a probe that fires while other BPF code is active on the same CPU."""
        descriptor = self._library.bpf_program__fd(self._program(program))
        return _descriptor_number(descriptor, "recursion_misses")

    def attach(self, program: str) -> int:
        link = self._keep(self._library.bpf_program__attach(self._program(program)))
        self._pinnable.add(link)
        self._pin_link(link)
        return link

    def pin_links(self, folder: Path) -> None:
        """From here on, what `attach` attaches stays after `close` and after a crash."""
        self._pin_folder = folder
        for link in self._pinnable:
            self._pin_link(link)

    def attach_kprobe(self, program: str, function: str, at_return: bool) -> int:
        attach = self._library.bpf_program__attach_kprobe
        return self._keep(attach(self._program(program), at_return, function.encode()))

    def attach_uprobe(
        self, program: str, path: str, offset: int, cookie: int, at_return: bool = False
    ) -> int:
        options = libbpf.UprobeOptions(ctypes.sizeof(libbpf.UprobeOptions), 0, cookie, at_return)
        return self._keep(
            self._library.bpf_program__attach_uprobe_opts(
                self._program(program), -1, os.fsencode(path), offset, ctypes.byref(options)
            )
        )

    def detach(self, link: int) -> None:
        if link in self._links:
            self._links.remove(link)
            self._pinnable.discard(link)
            if self._pin_folder:
                (self._pin_folder / f"link-{link:x}").unlink(missing_ok=True)
            self._detacher.submit(self._library.bpf_link__destroy, link)

    def detach_all(self) -> None:
        self._pin_folder = None
        for link in list(self._links):
            self.detach(link)
        self._detacher.shutdown()

    def close(self) -> None:
        self.detach_all()
        self._library.bpf_object__close(self._handle)

    def _pin_link(self, link: int) -> None:
        if self._pin_folder:
            with contextlib.suppress(FileNotFoundError):  # `unpin` has removed the folder
                pin(self._library.bpf_link__fd(link), self._pin_folder / f"link-{link:x}")

    def _keep(self, result: int | None) -> int:
        link = libbpf.pointer(result)
        self._links.add(link)
        return link

    def _map(self, name: str) -> int:
        return libbpf.pointer(
            self._library.bpf_object__find_map_by_name(self._handle, name.encode())
        )

    def _program(self, name: str) -> int:
        return libbpf.pointer(
            self._library.bpf_object__find_program_by_name(self._handle, name.encode())
        )
