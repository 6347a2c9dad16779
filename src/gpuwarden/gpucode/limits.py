"""How much work one input may cause."""

from typing import NamedTuple, Self

MIB = 1 << 20
IMAGE_BYTES = 256 * MIB  # the largest cubin in NCCL has 152 MiB
MEMORY_BYTES = 1536 * MIB
NAME_BYTES = 16 << 10
KERNELS_PER_IMAGE = 1 << 16
PROBLEMS = 100


class BadImageError(Exception):
    """The message is a clause that can end a sentence."""


class OverBudgetError(Exception):
    """Unlike one bad image, this ends the work on the whole input."""


class TimeLimit(NamedTuple):
    cpu_seconds: int
    wall_seconds: float

    @classmethod
    def for_size(cls, size: int) -> Self:
        cpu_seconds = 10 + size // (2 * MIB)
        # The clock is for a worker that is stuck without computing, so a busy node gets slack.
        return cls(cpu_seconds, 6 * cpu_seconds)


class Budget:
    """The bytes that an input may unpack to, over all its layers of compression."""

    def __init__(self, input_size: int) -> None:
        self._total = self._left = 64 * MIB + 100 * input_size

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise OverBudgetError(
                f"it unpacks to more than {self._total // MIB:,} MiB, the limit for its size"
            )


def check_image_size(size: int) -> None:
    if size > IMAGE_BYTES:
        raise BadImageError(f"an image claims {size:,} bytes, over the limit of 256 MiB")


def check_kernel_count(count: int) -> None:
    if count > KERNELS_PER_IMAGE:
        raise BadImageError(f"an image has more than {KERNELS_PER_IMAGE:,} functions")
