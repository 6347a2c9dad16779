"""A BPF object, its maps and its rings, as Python objects."""

import ctypes
import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuwarden.sensor import libbpf
from gpuwarden.sensor.btf import Btf

DETACH_THREADS = 8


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


class Ring:
    def __init__(self, ring_map: Map) -> None:
        self.descriptor = ring_map.descriptor
        self._library = libbpf.library()
        self._samples: list[bytes] = []
        self._bytes_wanted = 0
        self._callback = libbpf.SampleCallback(self._take)
        self._handle = libbpf.pointer(
            self._library.ring_buffer__new(self.descriptor, self._callback, None, None)
        )

    def read(self, byte_limit: int) -> tuple[list[bytes], bool]:
        """The waiting samples, and whether the limit cut them short: a flood never runs dry."""
        self._samples, self._bytes_wanted = [], byte_limit
        self._library.ring_buffer__consume(self._handle)
        return self._samples, self._bytes_wanted <= 0

    def close(self) -> None:
        self._library.ring_buffer__free(self._handle)

    def _take(self, _context: int, data: int, size: int) -> int:
        self._samples.append(ctypes.string_at(data, size))
        self._bytes_wanted -= size
        return 0 if self._bytes_wanted > 0 else -errno.EAGAIN


class BpfObject:
    def __init__(self, path: Path) -> None:
        self._library = libbpf.library()
        self._handle = libbpf.pointer(self._library.bpf_object__open_file(os.fsencode(path), None))
        self._links: set[int] = set()
        # Removing a uprobe waits for a grace period, which must not hold up the ring.
        self._detacher = ThreadPoolExecutor(DETACH_THREADS)

    def btf(self) -> Btf:
        return Btf(libbpf.pointer(self._library.bpf_object__btf(self._handle)))

    def set_constants(self, section: str, value: bytes) -> None:
        libbpf.status(
            self._library.bpf_map__set_initial_value(self._map(section), value, len(value))
        )

    def leave_out(self, program: str) -> None:
        libbpf.status(self._library.bpf_program__set_autoload(self._program(program), False))

    def load(self) -> None:
        libbpf.status(self._library.bpf_object__load(self._handle))

    def map(self, name: str) -> Map:
        return Map(libbpf.status(self._library.bpf_map__fd(self._map(name))))

    def missed_runs(self, program: str) -> int:
        """The kernel skips a probe that fires while other BPF code is active on the same CPU."""
        descriptor = self._library.bpf_program__fd(self._program(program))
        info = Path(f"/proc/self/fdinfo/{descriptor}").read_text()
        return int(info.partition("recursion_misses:")[2].partition("\n")[0] or 0)

    def attach(self, program: str) -> int:
        return self._keep(self._library.bpf_program__attach(self._program(program)))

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
            self._detacher.submit(self._library.bpf_link__destroy, link)

    def detach_all(self) -> None:
        for link in list(self._links):
            self.detach(link)
        self._detacher.shutdown()

    def close(self) -> None:
        self.detach_all()
        self._library.bpf_object__close(self._handle)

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
