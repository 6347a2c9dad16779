"""The GPU code that a process or a container has loaded and launched."""

from collections import Counter
from dataclasses import dataclass

import msgspec

from gpuwarden.model.events import Event
from gpuwarden.model.events.device import KernelLaunched, MemoryCopied, ModuleLoaded
from gpuwarden.outputs.describe_device import DIRECTIONS, launched_name
from gpuwarden.outputs.tally import Tally
from gpuwarden.outputs.words import byte_size, clipped

KERNEL_LIMIT = 20
NAME_CHARACTERS = 300


@dataclass
class Module:
    first_load: ModuleLoaded
    loads: int = 0


class CodeUsed:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.modules: dict[str | None, Module] = {}
        self.loads = 0
        self.launches = Tally(limit)
        self._copied: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self.loads or self.launches or self._copied)

    def copies(self) -> str:
        return ", ".join(f"{byte_size(size)} {way}" for way, size in self._copied.items())

    def ranked_modules(self) -> list[Module]:
        return sorted(self.modules.values(), key=lambda module: not module.first_load.signals)

    @property
    def unlisted_loads(self) -> int:
        return self.loads - sum(module.loads for module in self.modules.values())

    def add(self, event: Event) -> None:
        if isinstance(event, ModuleLoaded):
            self._loaded(event)
        elif isinstance(event, KernelLaunched):
            self.launches.add(launched_name(event), event.count)
        elif isinstance(event, MemoryCopied):
            self._copied[DIRECTIONS.get(event.direction, "copied in an unknown direction")] += (
                event.bytes
            )

    def _loaded(self, event: ModuleLoaded) -> None:
        self.loads += event.count
        key = event.sha256 or event.reason
        # A library's thousands of modules must leave room for a suspicious one.
        room = self._limit * 2 if event.signals else self._limit
        if key not in self.modules and len(self.modules) < room:
            self.modules[key] = Module(_abridged(event))
        if module := self.modules.get(key):
            module.loads += event.count


def _abridged(load: ModuleLoaded) -> ModuleLoaded:
    if not load.kernels:
        return load
    return msgspec.structs.replace(
        load,
        kernels=[clipped(name, NAME_CHARACTERS) for name in load.kernels[:KERNEL_LIMIT]],
        kernel_count=load.kernel_count or len(load.kernels),
    )
