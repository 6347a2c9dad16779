"""Joins each load call to the image that the kernel copied for it, and has that parsed."""

import contextlib
import errno
import os
import time
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO, NamedTuple, TypeVar

from gpuwarden.gpucode.client import LARGEST_IMAGE, ImageParser
from gpuwarden.host import gpu_images, procfs
from gpuwarden.host.deadline import Deadline
from gpuwarden.host.files import open_in_root
from gpuwarden.host.gpu_images import Digest
from gpuwarden.host.libcuda_calls import Action
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.errors import reason
from gpuwarden.model.records import GpuCode, ModuleLoad
from gpuwarden.model.text import as_text
from gpuwarden.sensor import layouts
from gpuwarden.sensor.postponed import Postponed, PostponedLoads
from gpuwarden.sensor.provenance import Sources
from gpuwarden.sensor.uprobes import Probe

Result = TypeVar("Result")

PENDING_BYTES = 32 << 20
ENTRY_COST = 256  # so that tiny images count too
PATH_LIMIT = 4096
MAPPING_LIMIT = 16384
# Reading from the workload holds up the ring, so a tenant gets a share of the time, and all two.
READ_SHARE = 0.15
TENANT_LIMIT = 1024
READ_BURST_SECONDS = 4.0
RESERVED_SECONDS = 1.0  # for images that cannot wait
CATCH_UP_SECONDS = 0.05
REREAD_SECONDS = 10.0  # holds up only the parser, which gives any image as long


class _Image(NamedTuple):
    digest: Digest
    data: bytes
    is_late: bool


class _Allowance:
    def __init__(self, burst: float, share: float) -> None:
        self.seconds = self._burst = burst
        self._share, self._refilled_at = share, time.monotonic()

    def left(self) -> float:
        before, self._refilled_at = self._refilled_at, time.monotonic()
        self.seconds = min(self._burst, self.seconds + (self._refilled_at - before) * self._share)
        return self.seconds


class ModuleImages:
    def __init__(self) -> None:
        self.parser = ImageParser()
        self.sources = Sources(self._mappings)
        self._copies: dict[tuple[int, int], bytearray] = {}
        self._pending_bytes = 0
        self._deadline = Deadline()
        self._parsers_deadline = Deadline(REREAD_SECONDS)
        self._allowances: BoundedCache[Hashable, _Allowance] = BoundedCache(TENANT_LIMIT)
        self._shared_allowance = _Allowance(2 * READ_BURST_SECONDS, 2 * READ_SHARE)
        self._tenant: Hashable = None  # whose load is being read
        self._postponed = PostponedLoads()
        self.unread = 0  # for want of time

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
        self, sample: bytes, when: int, probe: Probe, tenant: Hashable
    ) -> Iterator[ModuleLoad]:
        """Nothing if the load is left to `catch_up`."""
        time_ns, pid, _, address, _, thread = layouts.LOAD.unpack(sample)
        copy = bytes(self._take((time_ns, thread)))
        self._tenant = tenant
        load = ModuleLoad(when, pid, probe.function, probe.library, None)
        with self._explaining(load):
            if probe.action == Action.LOAD_FILE:
                name = _file_name(copy)
                load.provenance, load.source = "file", as_text(name)
                load.path = load.source
                read = partial(_read_file, pid, name, when)
                self._describe(load, self._read_from_workload(read), read)
            else:
                load.provenance, load.source = self.sources.of(pid, thread, address)
                image = _read_copy(copy)
                if not image and self._postpone(Postponed(load, tenant, address)):
                    return
                read = partial(_read_process_memory, pid, address)
                self._describe(load, image or self._read_from_workload(partial(read, copy)), read)
        yield load

    def catch_up(self) -> Iterator[ModuleLoad]:
        give_way = time.monotonic() + CATCH_UP_SECONDS
        while ready := [e for e in self._postponed.oldest() if self._has_spare_time(e.tenant)]:
            for entry in ready:
                if time.monotonic() >= give_way:
                    return
                yield self._read_postponed(self._postponed.take(entry.load.pid))

    def abandon(self, pid: int) -> Iterator[ModuleLoad]:
        while pid in self._postponed:
            load = self._postponed.take(pid).load
            load.reason = "its process or the watch ended before it could be read"
            self.unread += 1
            yield load

    def abandon_all(self) -> Iterator[ModuleLoad]:
        for entry in self._postponed.oldest():
            yield from self.abandon(entry.load.pid)

    def _postpone(self, entry: Postponed) -> bool:
        """A library stays mapped, while a compiler's output is freed once it is loaded."""
        can_wait = entry.load.provenance == "file"
        must_wait = entry.load.pid in self._postponed or not self._has_spare_time(entry.tenant)
        return can_wait and must_wait and self._postponed.add(entry)

    def _read_postponed(self, entry: Postponed) -> ModuleLoad:
        load, self._tenant, address = entry
        unread = self.unread
        with self._explaining(load):
            if not self.sources.still_lies_in(load.pid, address, load.source or ""):
                raise _changed()
            read = partial(_read_process_memory, load.pid, address)
            self._describe(load, self._read_from_workload(read), read)
        self.unread = unread + (load.sha256 is None)  # whatever the cause, the wait may be to blame
        return load

    @contextlib.contextmanager
    def _explaining(self, load: ModuleLoad) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            is_gone = error.errno in (errno.ENOENT, errno.ESRCH)
            load.reason = "the process or file had gone" if is_gone else reason(error)
            # A name may be that of no file, which is the caller's mistake and no loss.
            was_outrun = is_gone and load.path is None
            self.unread += was_outrun or error.errno in (errno.EBUSY, errno.ETIMEDOUT)

    def _describe(self, load: ModuleLoad, image: _Image, read: Callable[[], _Image]) -> None:
        load.sha256, load.size, load.format = image.digest
        load.read_after_call = image.is_late
        if load.size > LARGEST_IMAGE:
            load.code = GpuCode(load.sha256, reason="loads over 128 MiB are hashed, not parsed")
        else:
            can_wait = load.provenance == "file"
            again = partial(self._read_again, read, image.digest) if can_wait else None
            load.code = self.parser.submit(load.sha256, image.data, self._tenant, again)
        load.awaits_code = load.code is None

    def _read_again(self, read: Callable[[], _Image], digest: Digest) -> bytes:
        image = self._parsers_deadline.run(read)
        if image.digest != digest:
            raise _changed()
        return image.data

    def _mappings(self, pid: int) -> list[procfs.Mapping]:
        return self._read_from_workload(lambda: list(islice(procfs.mappings(pid), MAPPING_LIMIT)))

    def _allowance_of(self, tenant: Hashable) -> _Allowance:
        own = self._allowances.get(tenant) or _Allowance(READ_BURST_SECONDS, READ_SHARE)
        self._allowances[tenant] = own
        return own

    def _has_spare_time(self, tenant: Hashable) -> bool:
        left = min(self._allowance_of(tenant).left(), self._shared_allowance.left())
        return left > RESERVED_SECONDS

    def _read_from_workload(self, read: Callable[[], Result]) -> Result:
        own = self._allowance_of(self._tenant)
        if own.left() <= 0 or self._shared_allowance.left() <= 0:
            raise OSError(errno.EBUSY, "Too many large images arrived at once")
        started = time.monotonic()
        try:
            return self._deadline.run(read)
        finally:
            for allowance in (own, self._shared_allowance):
                allowance.seconds -= time.monotonic() - started

    def _take(self, key: tuple[int, int]) -> bytearray:
        copy = self._copies.pop(key, None)
        if copy is None:
            return bytearray()
        self._pending_bytes -= len(copy) + ENTRY_COST
        return copy


def _read_copy(copy: bytes) -> _Image | None:
    try:
        digest = gpu_images.digest_image(lambda offset, size: copy[offset : offset + size])
    except OSError:
        return None
    return _Image(digest, copy[: digest.size], is_late=False)


def _file_name(copy: bytes) -> bytes:
    name, nul, _ = copy[:PATH_LIMIT].partition(b"\0")
    if not nul:
        raise OSError(errno.EFAULT, "The file's name could not be read")
    return name


def _read_file(pid: int, name: bytes, called_at: int) -> _Image:
    cwd = os.readlink(b"/proc/%d/cwd" % pid)
    with open_in_root(pid, os.path.join(cwd, name)) as file:
        read = _reader(file, 0)
        image = _with_bytes(gpu_images.digest_bytes(read, os.fstat(file.fileno()).st_size), read)
        if os.fstat(file.fileno()).st_ctime_ns > called_at:
            raise OSError(errno.ESTALE, "The file changed before it could be read")
        return image


def _read_process_memory(pid: int, address: int, copy: bytes = b"") -> _Image:
    """Reads after the call, so whatever the kernel did copy serves to check that it is the same."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        read = _reader(memory, address)
        image = _with_bytes(gpu_images.digest_image(read), read)
        if read(0, len(copy)) != copy:
            raise _changed()
        return image


def _changed() -> OSError:
    return OSError(errno.ESTALE, "The image changed before it could be read")


def _with_bytes(digest: Digest, read: gpu_images.Read) -> _Image:
    """The parser hashes these again, so it notices if they have changed in between."""
    return _Image(
        digest, read(0, digest.size) if digest.size <= LARGEST_IMAGE else b"", is_late=True
    )


def _reader(file: BinaryIO, base: int) -> gpu_images.Read:
    def read(offset: int, size: int) -> bytes:
        try:
            return os.pread(file.fileno(), size, base + offset)
        except (OSError, OverflowError):
            return b""

    return read
