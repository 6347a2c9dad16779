"""Lets the monitor have GPU code parsed without ever waiting for it."""

import contextlib
import os
import queue
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Self

from msgspec.structs import replace

from gpuwarden.gpucode.limits import MIB, BadImageError, TimeLimit, check_image_size
from gpuwarden.gpucode.process import WorkerError, WorkerProcess, in_memory
from gpuwarden.gpucode.protocol import Job, Summarised, Task
from gpuwarden.gpucode.results import Summary
from gpuwarden.gpucode.summary import shortened
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.errors import reason

# cuSPARSELt alone loads 2,494 images in one burst.
QUEUE_IMAGES = 4096
QUEUE_BYTES = 256 * MIB
QUEUE_DESCRIPTORS = 128
CACHED_IMAGES = 4096
SUMMARY_BYTES = 40 << 10
CLOSE_PATIENCE_SECONDS = 3


class _Request(NamedTuple):
    sha256: str
    source: bytes | int
    size: int
    offset: int = 0


class ImageParser:
    """Use it from one thread. It starts its own, and the worker, with the first image.

    The submit methods return the summary if it is cached, or one with a reason if the image is
    refused. After None, `poll` will give exactly one summary with that hash, however often the
    hash is submitted until then.
    """

    def __init__(self, time_limit: Callable[[int], TimeLimit] = TimeLimit.for_size) -> None:
        self._time_limit = time_limit
        self._cache: BoundedCache[str, Summary] = BoundedCache(CACHED_IMAGES)
        # The bytes held for each hash, or None for a descriptor. An entry stays until it is
        # polled, which bounds both of the queues below.
        self._pending: dict[str, int | None] = {}
        self._held_bytes = self._held_descriptors = 0
        self._requests: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._answers: deque[tuple[Summary, bool]] = deque()
        self._ready = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._closing = threading.Lock()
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

    def submit(self, sha256: str, image: bytes) -> Summary | None:
        """`image` is exactly what was hashed."""
        return self._submit(_Request(sha256, image, len(image)))

    def submit_file(
        self, sha256: str, descriptor: int, size: int, offset: int = 0
    ) -> Summary | None:
        """The descriptor is duplicated, so the caller may close its own at once."""
        return self._submit(_Request(sha256, descriptor, size, offset))

    def poll(self) -> list[Summary]:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._ready)
        summaries = []
        while self._answers:
            summary, lasting = self._answers.popleft()
            held = self._pending.pop(summary.sha256)
            self._held_bytes -= held or 0
            self._held_descriptors -= held is None
            if lasting:
                self._cache[summary.sha256] = summary
            summaries.append(summary)
        return summaries

    def close(self) -> None:
        """Abandons what is pending."""
        with self._closing:
            if self._closed:
                return
            self._closed = True
            os.close(self._ready)
        self._worker.abort()
        self._requests.put(None)
        if self._thread.is_alive():
            self._thread.join(CLOSE_PATIENCE_SECONDS)

    def _submit(self, request: _Request) -> Summary | None:
        cached = self._cache.get(request.sha256)
        if cached or request.sha256 in self._pending:
            return cached
        try:
            check_image_size(request.size)
        except BadImageError as error:
            return Summary(request.sha256, reason=str(error))
        if not self._has_room(request):
            return self._drop(request, "too many images were waiting to be parsed")
        try:
            if self._thread.ident is None:
                self._thread.start()
            if isinstance(request.source, int):
                request = request._replace(source=os.dup(request.source))
        except (OSError, RuntimeError):
            return self._drop(request, "the monitor had no descriptor or thread to spare")
        held = None if isinstance(request.source, int) else request.size
        self._pending[request.sha256] = held
        self._held_bytes += held or 0
        self._held_descriptors += held is None
        self._requests.put(request)
        return None

    def _has_room(self, request: _Request) -> bool:
        if len(self._pending) >= QUEUE_IMAGES:
            return False
        if isinstance(request.source, int):
            return self._held_descriptors < QUEUE_DESCRIPTORS
        return self._held_bytes + request.size <= QUEUE_BYTES

    def _drop(self, request: _Request, why: str) -> Summary:
        self.dropped += 1
        return Summary(request.sha256, reason=why)

    def _serve(self) -> None:
        while request := self._requests.get():
            answer = None if self._closed else self._answer(request)
            if isinstance(request.source, int):
                with contextlib.suppress(OSError):
                    os.close(request.source)
            del request  # or the image would stay in memory until the next one
            with self._closing:
                if answer and not self._closed:
                    self._answers.append(answer)
                    os.eventfd_write(self._ready, 1)
        self._worker.stop()

    def _answer(self, request: _Request) -> tuple[Summary, bool]:
        """The summary, and whether it holds for every image with this hash."""
        try:
            if isinstance(request.source, int):
                return self._parse(request, request.source), True
            with in_memory(request.source) as descriptor:
                return self._parse(request, descriptor), True
        except WorkerError as error:
            return Summary(request.sha256, reason=str(error)), error.lasting
        except OSError as error:
            why = f"it could not be handed to the parser ({reason(error)})"
            return Summary(request.sha256, reason=why), False

    def _parse(self, request: _Request, descriptor: int) -> Summary:
        limit = self._time_limit(request.size)
        job = Job(Task.SUMMARISE, request.size, limit.cpu_seconds, request.offset, request.sha256)
        match list(self._worker.run(job, descriptor, limit.wall_seconds, SUMMARY_BYTES)):
            case [Summarised(summary)] if summary.sha256 == request.sha256:
                return self._with_readable_names(summary)
        self._worker.stop()
        raise WorkerError("the parser's answer made no sense")

    def _with_readable_names(self, summary: Summary) -> Summary:
        readable = self._worker.demangle([each.kernel for each in summary.signals])
        signals = tuple(
            replace(each, demangled=shortened(readable[each.kernel]))
            if each.kernel in readable
            else each
            for each in summary.signals
        )
        return replace(summary, signals=signals)
