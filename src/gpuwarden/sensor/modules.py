"""Joins each load call to the image that the kernel copied for it, and hashes that."""

import errno
import os
import time
from collections.abc import Callable
from typing import BinaryIO

from gpuwarden.host import gpu_images, libcuda
from gpuwarden.host.deadline import Deadline
from gpuwarden.host.files import open_in_root
from gpuwarden.host.gpu_images import Digest
from gpuwarden.model.errors import reason
from gpuwarden.model.records import ModuleLoad
from gpuwarden.model.text import as_text
from gpuwarden.sensor import layouts

PENDING_BYTES = 32 << 20
ENTRY_COST = 256  # so that tiny images count too
PATH_LIMIT = 4096
# Reading from the workload holds up the ring, so it may take a quarter of the time.
READ_SHARE = 0.25
READ_BURST_SECONDS = 4.0


class ModuleImages:
    def __init__(self) -> None:
        self._copies: dict[tuple[int, int], bytearray] = {}
        self._pending_bytes = 0
        self._deadline = Deadline()
        self._read_seconds = READ_BURST_SECONDS
        self._refilled_at = time.monotonic()

    def add_chunk(self, sample: bytes) -> None:
        time_ns, thread, offset = layouts.CHUNK.unpack(sample)
        if offset == 0:
            self._take((time_ns, thread))
            self._copies[time_ns, thread] = bytearray()
            self._pending_bytes += ENTRY_COST
        copy = self._copies.get((time_ns, thread))
        if copy is not None and len(copy) == offset:
            copy += sample[layouts.CHUNK.size :]
            self._pending_bytes += len(copy) - offset
        while self._pending_bytes > PENDING_BYTES:
            self._take(next(iter(self._copies)))

    def module_load(
        self, sample: bytes, when: int, describe: Callable[[int], tuple[str, str]]
    ) -> ModuleLoad:
        time_ns, pid, _, address, probe, thread = layouts.LOAD.unpack(sample)
        library, function = describe(probe)
        copy = bytes(self._take((time_ns, thread)))
        path, late = None, True
        try:
            if function in libcuda.FILE_FUNCTIONS:
                name = _file_name(copy)
                path = as_text(name)
                digest = self._read_from_workload(lambda: _digest_file(pid, name, when))
            elif copied := _digest_copy(copy):
                digest, late = copied, False
            else:
                digest = self._read_from_workload(
                    lambda: _digest_process_memory(pid, address, copy)
                )
        except OSError as error:
            why = "the process or file had gone" if error.errno == errno.ENOENT else reason(error)
            return ModuleLoad(when, pid, function, library, None, path=path, reason=why)
        return ModuleLoad(when, pid, function, library, *digest, path=path, read_after_call=late)

    def _read_from_workload(self, read: Callable[[], Digest]) -> Digest:
        started = time.monotonic()
        earned = (started - self._refilled_at) * READ_SHARE
        self._read_seconds = min(READ_BURST_SECONDS, self._read_seconds + earned)
        self._refilled_at = started
        if self._read_seconds <= 0:
            raise OSError(errno.EBUSY, "Too many large images arrived at once")
        try:
            return self._deadline.run(read)
        finally:
            self._read_seconds -= time.monotonic() - started

    def _take(self, key: tuple[int, int]) -> bytearray:
        copy = self._copies.pop(key, None)
        if copy is None:
            return bytearray()
        self._pending_bytes -= len(copy) + ENTRY_COST
        return copy


def _digest_copy(copy: bytes) -> Digest | None:
    try:
        return gpu_images.digest_image(lambda offset, size: copy[offset : offset + size])
    except OSError:
        return None


def _file_name(copy: bytes) -> bytes:
    name, nul, _ = copy[:PATH_LIMIT].partition(b"\0")
    if not nul:
        raise OSError(errno.EFAULT, "The file's name could not be read")
    return name


def _digest_file(pid: int, name: bytes, called_at: int) -> Digest:
    cwd = os.readlink(b"/proc/%d/cwd" % pid)
    with open_in_root(pid, os.path.join(cwd, name)) as file:
        digest = gpu_images.digest_bytes(_reader(file, 0), os.fstat(file.fileno()).st_size)
        if os.fstat(file.fileno()).st_ctime_ns > called_at:
            raise OSError(errno.ESTALE, "The file changed before it could be read")
        return digest


def _digest_process_memory(pid: int, address: int, copy: bytes) -> Digest:
    """Reads after the call, so whatever the kernel did copy serves to check that it is the same."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        read = _reader(memory, address)
        digest = gpu_images.digest_image(read)
        if read(0, len(copy)) != copy:
            raise OSError(errno.ESTALE, "The image changed before it could be read")
        return digest


def _reader(file: BinaryIO, base: int) -> gpu_images.Read:
    def read(offset: int, size: int) -> bytes:
        try:
            return os.pread(file.fileno(), size, base + offset)
        except (OSError, OverflowError):
            return b""

    return read
