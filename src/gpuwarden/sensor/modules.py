"""Joins each load call to its image, and has that parsed."""

import contextlib
import errno
import time
from collections.abc import Callable, Hashable, Iterator
from functools import partial

from gpuwarden.gpucode.client import LARGEST_IMAGE, ImageParser
from gpuwarden.host.deadline import Deadline
from gpuwarden.host.gpu_images import Digest
from gpuwarden.host.libcuda_calls import Action
from gpuwarden.model.errors import reason
from gpuwarden.model.records import GpuCode, ModuleLoad
from gpuwarden.model.text import as_text
from gpuwarden.sensor import layouts
from gpuwarden.sensor.image_copies import ImageCopies
from gpuwarden.sensor.image_reads import (
    Image,
    changed,
    file_name,
    read_copy,
    read_file,
    read_process_memory,
)
from gpuwarden.sensor.postponed import Postponed, PostponedLoads
from gpuwarden.sensor.provenance import Sources
from gpuwarden.sensor.read_time import ReadTime
from gpuwarden.sensor.uprobes import Probe

CATCH_UP_SECONDS = 0.05
REREAD_SECONDS = 10.0  # holds up only the parser, which gives any image as long


class ModuleImages:
    def __init__(self) -> None:
        self._time = ReadTime()
        self._parsers_deadline = Deadline(REREAD_SECONDS)
        self._postponed = PostponedLoads()
        self.copies = ImageCopies()
        self.sources = Sources(self._time)
        self.parser = ImageParser()
        self.unread = 0  # for want of time

    def module_load(
        self, sample: bytes, when: int, probe: Probe, tenant: Hashable
    ) -> Iterator[ModuleLoad]:
        """Nothing if the load is left to `catch_up`."""
        time_ns, pid, _, address, _, thread = layouts.LOAD.unpack(sample)
        copy = self.copies.take(time_ns, thread)
        load = ModuleLoad(when, pid, probe.function, probe.library, None)
        with self._explaining(load):
            if probe.action == Action.LOAD_FILE:
                name = file_name(copy)
                load.provenance, load.source = "file", as_text(name)
                load.path = load.source
                read = partial(read_file, pid, name, when)
                self._describe(load, tenant, self._time.spend(tenant, read), read)
            else:
                load.provenance, load.source = self.sources.of(pid, thread, address, tenant)
                image = read_copy(copy)
                if not image and self._postpone(Postponed(load, tenant, address)):
                    return
                read = partial(read_process_memory, pid, address)
                image = image or self._time.spend(tenant, partial(read, copy))
                self._describe(load, tenant, image, read)
        yield load

    def catch_up(self) -> Iterator[ModuleLoad]:
        give_way = time.monotonic() + CATCH_UP_SECONDS
        while ready := [e for e in self._postponed.oldest() if self._time.has_spare(e.tenant)]:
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
        must_wait = entry.load.pid in self._postponed or not self._time.has_spare(entry.tenant)
        return can_wait and must_wait and self._postponed.add(entry)

    def _read_postponed(self, entry: Postponed) -> ModuleLoad:
        load, tenant, address = entry
        unread = self.unread
        with self._explaining(load):
            if not self.sources.still_lies_in(load.pid, address, load.source or "", tenant):
                raise changed()
            read = partial(read_process_memory, load.pid, address)
            self._describe(load, tenant, self._time.spend(tenant, read), read)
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

    def _describe(
        self, load: ModuleLoad, tenant: Hashable, image: Image, read: Callable[[], Image]
    ) -> None:
        load.sha256, load.size, load.format = image.digest
        load.read_after_call = image.is_late
        if load.size > LARGEST_IMAGE:
            load.code = GpuCode(load.sha256, reason="loads over 128 MiB are hashed, not parsed")
        else:
            can_wait = load.provenance == "file"
            again = partial(self._read_again, read, image.digest) if can_wait else None
            load.code = self.parser.submit(load.sha256, image.data, tenant, again)
        load.awaits_code = load.code is None

    def _read_again(self, read: Callable[[], Image], digest: Digest) -> bytes:
        image = self._parsers_deadline.run(read)
        if image.digest != digest:
            raise changed()
        return image.data
