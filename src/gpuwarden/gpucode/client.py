"""Lets the monitor have GPU code parsed without ever waiting for it."""

import contextlib
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable
from typing import NamedTuple, Self

from msgspec.structs import replace

from gpuwarden.gpucode.limits import MIB, TimeLimit
from gpuwarden.gpucode.process import WorkerError, WorkerProcess, in_memory
from gpuwarden.gpucode.protocol import Job, Summarised, Task
from gpuwarden.gpucode.summary import shortened
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.errors import reason
from gpuwarden.model.records import GpuCode

# cuSPARSELt alone loads 2,494 images in one burst. One tenant may take half of each limit.
QUEUE_IMAGES = 16384
QUEUE_BYTES = 256 * MIB
LARGEST_IMAGE = QUEUE_BYTES // 2
PATIENCE_SECONDS = 600  # the libraries that PyTorch ships take minutes, if all is loaded
IDLE_SECONDS = 60
CACHED_IMAGES = 4096
SUMMARY_BYTES = 40 << 10
CLOSE_PATIENCE_SECONDS = 3

# Gives the same bytes, or raises OSError. The parser's thread calls it.
ReadAgain = Callable[[], bytes]


class _Request(NamedTuple):
    sha256: str
    image: bytes | ReadAgain
    submitted: float


class ImageParser:
    """Use it from one thread. It starts its own, and the worker, with the first image.

    `submit` returns the summary if it is cached, or one with a reason if the image is refused.
    After None, `poll` or `close` will give exactly one summary with that hash, however often the
    hash is submitted until then.
    """

    def __init__(self, time_limit: Callable[[int], TimeLimit] = TimeLimit.for_size) -> None:
        self._time_limit = time_limit
        self._cache: BoundedCache[str, GpuCode] = BoundedCache(CACHED_IMAGES)
        # An entry stays until it is polled, which bounds both of the queues below.
        self._pending: dict[str, tuple[Hashable, int]] = {}
        self._images: Counter[Hashable] = Counter()
        self._bytes: Counter[Hashable] = Counter()
        self._requests: dict[Hashable, deque[_Request]] = {}  # tenants, in the order of their turns
        self._answers: deque[tuple[GpuCode, bool]] = deque()
        self._ready = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._changed = threading.Condition()
        self._closed = False
        self._worker = WorkerProcess()
        self._thread = threading.Thread(target=self._serve, name="gpu-code", daemon=True)
        self.dropped = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fileno(self) -> int:
        """Readable when `poll` has something."""
        return self._ready

    @property
    def pending(self) -> int:
        return len(self._pending)

    def submit(
        self, sha256: str, image: bytes, tenant: Hashable = None, again: ReadAgain | None = None
    ) -> GpuCode | None:
        """`image` is exactly what was hashed. With `again`, it need not be kept until its turn."""
        cached = self._cache.get(sha256)
        if cached or sha256 in self._pending:
            return cached
        kept: bytes | ReadAgain = image
        size = len(image)
        # One real library outweighs the queue. Some room is left for what cannot be read again.
        if again and not self._has_room(tenant, size + QUEUE_BYTES // 8):
            kept, size = again, 0
        if not self._has_room(tenant, size):
            return self._drop(sha256, "too many images were waiting to be parsed")
        try:
            if self._thread.ident is None:
                self._thread.start()
        except RuntimeError:
            return self._drop(sha256, "the monitor had no thread to spare")
        self._pending[sha256] = (tenant, size)
        self._images[tenant] += 1
        self._bytes[tenant] += size
        with self._changed:
            request = _Request(sha256, kept, time.monotonic())
            self._requests.setdefault(tenant, deque()).append(request)
            self._changed.notify()
        return None

    def poll(self) -> list[GpuCode]:
        if not self._pending:
            return []
        with self._changed:
            with contextlib.suppress(BlockingIOError):
                os.eventfd_read(self._ready)
            answers, self._answers = self._answers, deque()
        for summary, lasting in answers:
            tenant, size = self._pending.pop(summary.sha256)
            self._images[tenant] -= 1
            self._bytes[tenant] -= size
            if not self._images[tenant]:
                del self._images[tenant], self._bytes[tenant]
            if lasting:
                self._cache[summary.sha256] = summary
        return [summary for summary, _ in answers]

    def close(self) -> list[GpuCode]:
        """Abandons what is pending, and says so of each image."""
        if self._closed:
            return []
        summaries = self.poll()
        with self._changed:
            self._closed = True
            os.close(self._ready)
            self._changed.notify()
        self._worker.abort()
        if self._thread.is_alive():
            self._thread.join(CLOSE_PATIENCE_SECONDS)
        abandoned, self._pending = self._pending, {}
        why = "the watch ended before it was parsed"
        return summaries + [self._drop(sha256, why) for sha256 in abandoned]

    def _has_room(self, tenant: Hashable, size: int) -> bool:
        return (
            self._images[tenant] < QUEUE_IMAGES // 2
            and self._bytes[tenant] + size <= QUEUE_BYTES // 2
            and len(self._pending) < QUEUE_IMAGES
            and self._bytes.total() + size <= QUEUE_BYTES
        )

    def _drop(self, sha256: str, why: str) -> GpuCode:
        with self._changed:
            self.dropped += 1
        return GpuCode(sha256, reason=why)

    def _serve(self) -> None:
        while not self._closed:
            if not self._serve_one():
                self._worker.stop()  # an idle node should not pay for its memory
        self._worker.stop()

    def _serve_one(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._requests or self._closed, IDLE_SECONDS)
            if self._closed or not self._requests:
                return False
            tenant = next(iter(self._requests))
            waiting = self._requests.pop(tenant)
            request = waiting.popleft()
            if waiting:
                self._requests[tenant] = waiting
        answer = self._answer(request)
        with self._changed:
            if not self._closed:
                self._answers.append(answer)
                os.eventfd_write(self._ready, 1)
        return True

    def _answer(self, request: _Request) -> tuple[GpuCode, bool]:
        """The summary, and whether it holds for every image with this hash."""
        if time.monotonic() - request.submitted > PATIENCE_SECONDS:
            return self._drop(request.sha256, "it waited too long to be parsed"), False
        try:
            image = request.image() if callable(request.image) else request.image
        except OSError:
            return self._drop(request.sha256, "it had gone when its turn came to be parsed"), False
        try:
            with in_memory(image) as descriptor:
                return self._parse(request.sha256, len(image), descriptor), True
        except WorkerError as error:
            return GpuCode(request.sha256, reason=str(error)), error.lasting
        except OSError as error:
            why = f"it could not be handed to the parser ({reason(error)})"
            return GpuCode(request.sha256, reason=why), False

    def _parse(self, sha256: str, size: int, descriptor: int) -> GpuCode:
        limit = self._time_limit(size)
        job = Job(Task.SUMMARISE, size, limit.cpu_seconds, sha256=sha256)
        match list(self._worker.run(job, descriptor, limit.wall_seconds, SUMMARY_BYTES)):
            case [Summarised(summary)] if summary.sha256 == sha256:
                return self._with_readable_names(summary)
        self._worker.stop()
        raise WorkerError("the parser's answer made no sense")

    def _with_readable_names(self, summary: GpuCode) -> GpuCode:
        readable = self._worker.demangle([each.kernel for each in summary.signals])
        signals = tuple(
            replace(each, demangled=shortened(readable[each.kernel]))
            if each.kernel in readable
            else each
            for each in summary.signals
        )
        return replace(summary, signals=signals)
