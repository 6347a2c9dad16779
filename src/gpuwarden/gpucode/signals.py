"""Judges a kernel by its instruction mix. A signal is a suspicion, and never proof."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from gpuwarden.gpucode.results import Image, Op, Signal, target_order

Key = TypeVar("Key")

# One round of Keccak, the smallest loop body among the common hashes, has 58 rotates.
LEAST_ROTATES = 48
LEAST_ROTATE_SHARE = 0.10
MOST_FLOAT_SHARE = 0.05
# A generator of random numbers keeps what it computes; a search discards nearly all of it.
LEAST_ROTATES_PER_STORE = 16


@dataclass
class Function(Generic[Key]):
    mix: Counter[Op] = field(default_factory=Counter)
    callees: set[Key] = field(default_factory=set)
    calls_unknown_code: bool = False
    # Local loads of spilled registers. A register with no value yet is refilled, but never stored.
    refills: int = 0


def with_callees(kernel: Key, functions: Mapping[Key, Function[Key]]) -> Function[Key]:
    """Adds up all that a kernel can reach: one function often reads what another wrote."""
    whole = Function(callees={kernel})
    waiting = [kernel]
    while waiting:
        function = functions.get(waiting.pop())
        if function is None:
            whole.calls_unknown_code = True
            continue
        whole.mix += function.mix
        whole.refills += function.refills
        whole.calls_unknown_code |= function.calls_unknown_code
        waiting += function.callees - whole.callees
        whole.callees |= function.callees
    return whole


def signals_of(kernel: Function[Key]) -> list[Signal]:
    mix = kernel.mix
    signals = []
    # A generic pointer, or code that is not here, could write either kind of memory.
    if not mix[Op.GENERIC_STORE] and not kernel.calls_unknown_code:
        if mix[Op.SHARED_LOAD] and not mix[Op.SHARED_STORE]:
            signals.append(Signal.UNWRITTEN_SHARED_READ)
        if mix[Op.LOCAL_LOAD] > kernel.refills and not mix[Op.LOCAL_STORE]:
            signals.append(Signal.UNWRITTEN_LOCAL_READ)
    if _is_hash_rounds(mix):
        signals.append(Signal.HASH_ROUNDS)
    return signals


def clear_stubs(fatbin: Sequence[Image]) -> None:
    """Clears the shared read of a kernel that does write there when built for a newer target.

    Each kernel is compiled for all of a library's targets. Where a target lacks the copy that
    fills shared memory, only that copy is left out, and the host does not launch what remains.
    A search for leftovers has no use for a writer on any target.
    """
    builds = [(target_order(image.arch), kernel) for image in fatbin for kernel in image.kernels]
    builds.sort(key=lambda build: build[0])
    newest_writer = {k.name: target for target, k in builds if Op.SHARED_STORE in k.instructions}
    for target, kernel in builds:
        is_stub = target < newest_writer.get(kernel.name, target)
        if is_stub and Signal.UNWRITTEN_SHARED_READ in kernel.signals:
            kernel.signals.remove(Signal.UNWRITTEN_SHARED_READ)


def _is_hash_rounds(mix: Counter[Op]) -> bool:
    stores = mix[Op.GLOBAL_STORE] + mix[Op.GENERIC_STORE]
    total = mix.total()
    return (
        mix[Op.ROTATE]
        >= max(LEAST_ROTATES, LEAST_ROTATE_SHARE * total, LEAST_ROTATES_PER_STORE * stores)
        and mix[Op.FLOAT] + mix[Op.TENSOR] <= MOST_FLOAT_SHARE * total
    )
