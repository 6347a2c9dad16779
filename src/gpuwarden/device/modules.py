"""Reports the GPU code that a process hands to libcuda."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from gpuwarden.model.events import moment
from gpuwarden.model.events.device import ModuleLoaded, Suspect
from gpuwarden.model.identity import Actor
from gpuwarden.model.records import GpuCode, ModuleLoad

# Each rank of a job loads the same thousands of images, and all wait for the one parser.
WAITING_BYTES = 64 << 20
LOAD_BYTES = 600
NEVER_PARSED = "the parser's answer did not arrive"


@dataclass(slots=True, eq=False)
class _Load:
    record: ModuleLoad
    actor: Actor
    code: GpuCode | None
    is_waiting: bool


class Modules:
    """Holds each load until its image is parsed, and keeps a process's loads in their order."""

    def __init__(self) -> None:
        self._queues: dict[int, deque[_Load]] = {}
        self._by_hash: dict[str, list[_Load]] = {}
        self._held_bytes = 0
        self.given_up = 0

    def loaded(self, record: ModuleLoad, actor: Actor) -> Iterator[ModuleLoaded]:
        load = _Load(record, actor, record.code, record.awaits_code and bool(record.sha256))
        self._queues.setdefault(record.pid, deque()).append(load)
        self._held_bytes += _cost(record)
        if load.is_waiting:
            self._by_hash.setdefault(record.sha256 or "", []).append(load)
        yield from self._release(record.pid)
        while self._held_bytes > WAITING_BYTES:
            self.given_up += 1
            longest = max(self._queues.values(), key=len)
            yield from self.parsed(GpuCode(longest[0].record.sha256 or "", reason=NEVER_PARSED))

    def parsed(self, code: GpuCode) -> Iterator[ModuleLoaded]:
        for load in self._by_hash.pop(code.sha256, ()):
            load.code, load.is_waiting = code, False
            yield from self._release(load.record.pid)

    def finish(self) -> Iterator[ModuleLoaded]:
        for sha256 in list(self._by_hash):
            yield from self.parsed(GpuCode(sha256, reason=NEVER_PARSED))

    def _release(self, pid: int) -> Iterator[ModuleLoaded]:
        queue = self._queues.get(pid)
        while queue and not queue[0].is_waiting:
            self._held_bytes -= _cost(queue[0].record)
            yield _event(queue.popleft())
        if not queue:
            self._queues.pop(pid, None)


def _cost(record: ModuleLoad) -> int:
    return LOAD_BYTES + len(record.source or "")


def _event(load: _Load) -> ModuleLoaded:
    record, code = load.record, load.code
    event = ModuleLoaded(
        time=moment(record.time),
        process=load.actor.process,
        container=load.actor.container,
        function=record.function,
        library=record.library,
        sha256=record.sha256,
        reason=record.reason,
        read_after_call=record.read_after_call,
        format=record.format,
        size=record.size,
        path=record.path,
        provenance=record.provenance,
        source=record.source,
        parse_error=code.reason if code else None,
    )
    if code and code.targets:
        event.kernels, event.kernel_count = list(code.kernels), code.kernel_count
        event.targets, event.analysed = list(code.targets), code.analysed
        event.signals = sorted({each.signal for each in code.signals})
        event.suspects = [
            Suspect(signal=each.signal, kernel=each.kernel, demangled=each.demangled)
            for each in code.signals
        ]
    return event
