"""Boils the images of one load down to what an event can carry."""

from collections.abc import Iterable

from gpuwarden.gpucode.limits import OverBudgetError
from gpuwarden.gpucode.results import Image, Problem, Signal, target_order
from gpuwarden.model.records import GpuCode, Suspicion

NAME_BYTES = 1024
ALL_NAMES_BYTES = 16 << 10
KERNELS = 256
TARGETS = 32
KERNELS_PER_SIGNAL = 4


def summarise(sha256: str, findings: Iterable[Image | Problem]) -> GpuCode:
    targets: set[str] = set()
    names: dict[str, None] = {}
    flagged: dict[Signal, dict[str, None]] = {signal: {} for signal in Signal}
    analysed, reason = True, None
    try:
        for found in findings:
            if isinstance(found, Problem):
                reason = reason or found.reason
                continue
            targets.add(found.arch)
            analysed &= found.kind != "ir"
            for kernel in found.kernels:
                names[kernel.name] = None
                analysed &= kernel.analysed
                for signal in kernel.signals:
                    flagged[signal][kernel.name] = None
    except OverBudgetError as error:
        reason = str(error)
    if not targets:
        reason = reason or "it holds no GPU code"
    return GpuCode(
        sha256,
        targets=tuple(sorted(targets, key=target_order)[:TARGETS]),
        kernels=_first_names(names),
        kernel_count=len(names),
        # Each signal has its own share, so that many of one cannot crowd out another.
        signals=tuple(
            Suspicion(signal, shortened(name))
            for signal, kernels in flagged.items()
            for name in list(kernels)[:KERNELS_PER_SIGNAL]
        ),
        analysed=analysed and reason is None,
        reason=reason,
    )


def shortened(name: str) -> str:
    encoded = name.encode()
    if len(encoded) <= NAME_BYTES:
        return name
    return encoded[: NAME_BYTES - 3].decode(errors="ignore") + "..."


def _first_names(names: Iterable[str]) -> tuple[str, ...]:
    kept: list[str] = []
    room = ALL_NAMES_BYTES
    for name in map(shortened, names):
        room -= len(name.encode())
        if room < 0 or len(kept) == KERNELS:
            break
        kept.append(name)
    return tuple(kept)
