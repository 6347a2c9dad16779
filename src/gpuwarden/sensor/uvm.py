"""Follows the UVM address spaces of processes.

It has a thread of its own, so that neither a flood nor a blocked output delays letting go of one.
"""

import contextlib
import os
import select
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from gpuwarden.host import descriptors, gpu_users, nvidia, portable
from gpuwarden.model import devices
from gpuwarden.model.errors import reason
from gpuwarden.model.records import Gap, Record
from gpuwarden.sensor import uvm_tracker
from gpuwarden.sensor.fault_losses import lost
from gpuwarden.sensor.uvm_tally import Tally
from gpuwarden.sensor.uvm_tracker import NotAnAddressSpaceError, Tracker

TOOLS_NODE = f"/dev/{devices.UVM_TOOLS}"
POLL_SECONDS = 0.05
PERIOD_SECONDS = 1.0
SEARCH_SECONDS = 0.1  # the most that new processes may delay the others
STOP_SECONDS = 5.0
SPACE_LIMIT = 128  # each takes three descriptors and 1 MiB
SPACES_PER_PROCESS = 4
FILES_PER_PROCESS = 64
REQUEST_LIMIT = 1024
RECORD_LIMIT = 16384
CLOSING_THREADS = 8


@dataclass(slots=True)
class _Space:
    pid: int
    pidfd: int
    descriptor: int  # the process's own
    tracker: Tracker
    tally: Tally


class UvmConsumer:
    def __init__(self, entries: int = uvm_tracker.ENTRIES) -> None:
        self._entries = entries
        self._spaces: list[_Space] = []
        self._lock = threading.Lock()  # for the next three, which both threads use
        self._requests: dict[int, None] = {}
        self._records: deque[Record] = deque()
        self._losses = Counter[str]()
        self._stopping = threading.Event()
        self._waiter = select.epoll()
        self._wake = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._waiter.register(self._wake, select.EPOLLIN)
        # The last close tears the address space down, which takes as long as it is large.
        self._closer = ThreadPoolExecutor(CLOSING_THREADS)
        self._thread = threading.Thread(target=self._work, name="uvm", daemon=True)
        self._thread.start()

    def follow(self, pid: int) -> None:
        """Looks for address spaces of the process that are not yet followed."""
        with self._lock:
            if len(self._requests) < REQUEST_LIMIT:
                self._requests[pid] = None
            else:
                self._losses["uvm_untracked"] += 1
            if not self._stopping.is_set():
                os.eventfd_write(self._wake, 1)

    def read(self) -> Iterator[Record]:
        with self._lock:
            records, self._records = self._records, deque()
            losses, self._losses = self._losses, Counter()
        yield from records
        yield from (lost(cause, count) for cause, count in losses.items())

    def close(self) -> None:
        """What was left in the queues can still be read."""
        with self._lock:
            self._stopping.set()
        self._thread.join(STOP_SECONDS)

    def _work(self) -> None:
        period_ends = time.monotonic() + PERIOD_SECONDS
        try:
            while not self._stopping.is_set():
                ready = {fd for fd, _ in self._waiter.poll(0 if self._requests else POLL_SECONDS)}
                with contextlib.suppress(BlockingIOError):
                    os.eventfd_read(self._wake)
                if is_period_over := time.monotonic() >= period_ends:
                    period_ends = time.monotonic() + PERIOD_SECONDS
                for space in list(self._spaces):
                    if space.pidfd in ready or not _is_still_held(space):
                        self._release(space)
                    else:
                        self._drain(space, is_period_over)
                self._serve_requests()
        finally:
            if not self._stopping.is_set():
                self._put([Gap("The reader of UVM events failed, so later ones are missing.")])
            with self._lock:
                self._stopping.set()
            for space in list(self._spaces):
                self._release(space)
            self._closer.shutdown()
            self._waiter.close()
            os.close(self._wake)

    def _serve_requests(self) -> None:
        give_way = time.monotonic() + SEARCH_SECONDS
        while self._requests and time.monotonic() < give_way:
            with self._lock:
                pid = next(iter(self._requests))
                del self._requests[pid]
            try:
                self._search(pid)
            except (ProcessLookupError, FileNotFoundError) as error:
                if error.filename == TOOLS_NODE:
                    self._failed(f"{TOOLS_NODE} is missing")
            except OSError as error:
                self._failed(reason(error))

    def _search(self, pid: int) -> None:
        major, version = gpu_users.uvm_major(), nvidia.driver_version()
        if major is None or version is None:
            return
        device = os.makedev(major, 0)
        with contextlib.ExitStack() as undo:
            pidfd = portable.pidfd_open(pid)
            undo.callback(os.close, pidfd)
            for descriptor in descriptors.descriptors_of(pid, (device,))[:FILES_PER_PROCESS]:
                if known := self._space_at(pid, descriptor):
                    known.tracker.learn_uuids()
                    continue
                with contextlib.suppress(NotAnAddressSpaceError):
                    self._track(pid, pidfd, descriptor, device, version)

    def _space_at(self, pid: int, descriptor: int) -> _Space | None:
        """A forked child holds its parent's."""
        for space in self._spaces:
            is_same = descriptors.is_same_file(space.tracker.borrowed, pid, descriptor)
            if is_same or (is_same is None and (space.pid, space.descriptor) == (pid, descriptor)):
                return space
        return None

    def _track(self, pid: int, pidfd: int, descriptor: int, device: int, version: str) -> None:
        own = sum(space.pid == pid for space in self._spaces)
        if len(self._spaces) >= SPACE_LIMIT or own >= SPACES_PER_PROCESS:
            self._failed("there are too many address spaces")
            return
        borrowed = descriptors.borrow(pidfd, descriptor)
        if descriptors.device_at(os.getpid(), borrowed) != device:  # it was swapped meanwhile
            threading.Thread(target=os.close, args=(borrowed,), daemon=True).start()
            return
        tracker = Tracker(borrowed, TOOLS_NODE, uvm_tracker.form_of(version), self._entries)
        try:
            space = _Space(pid, os.dup(pidfd), descriptor, tracker, Tally(pid, tracker.uuid_of))
        except OSError:
            tracker.close()
            raise
        self._spaces.append(space)
        self._waiter.register(space.pidfd, select.EPOLLIN)
        # By edge, since a driver that has failed reports an error to every poll.
        self._waiter.register(tracker.tools, select.EPOLLIN | select.EPOLLET)
        tracker.learn_uuids()

    def _drain(self, space: _Space, is_period_over: bool) -> None:
        if entries := space.tracker.take():
            self._put([*space.tally.add(entries)])
        if is_period_over:
            self._put([*space.tally.close_period(space.tracker.newly_dropped())])

    def _release(self, space: _Space) -> None:
        self._spaces.remove(space)
        try:
            self._drain(space, is_period_over=True)
        finally:
            for descriptor in (space.pidfd, space.tracker.tools):
                with contextlib.suppress(OSError):
                    self._waiter.unregister(descriptor)
            os.close(space.pidfd)
            self._closer.submit(space.tracker.close)

    def _failed(self, why: str) -> None:
        note = Gap(f"The UVM events of a process could not be followed: {why}.")
        self._put([note, lost("uvm_untracked", 1)])

    def _put(self, records: list[Record]) -> None:
        with self._lock:
            room = RECORD_LIMIT - len(self._records)
            self._records += records[:room]
            if len(records) > room:
                self._losses["uvm_events"] += len(records) - room


def _is_still_held(space: _Space) -> bool:
    """A process may also close its address space, or lose it at an exec."""
    own = space.tracker.borrowed
    is_same = descriptors.is_same_file(own, space.pid, space.descriptor)
    if is_same is None:
        return descriptors.device_at(space.pid, space.descriptor) == os.fstat(own).st_rdev
    return is_same
