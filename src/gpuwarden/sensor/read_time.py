"""Reading from a workload holds up the ring, so a tenant gets a share of the time, and all two."""

import errno
import time
from collections.abc import Callable, Hashable
from typing import TypeVar

from gpuwarden.host.deadline import Deadline
from gpuwarden.model.bounded import BoundedCache

Result = TypeVar("Result")

READ_SHARE = 0.15
TENANT_LIMIT = 1024
READ_BURST_SECONDS = 4.0
RESERVED_SECONDS = 1.0  # for images that cannot wait


class _Allowance:
    def __init__(self, burst: float, share: float) -> None:
        self.seconds = self._burst = burst
        self._share, self._refilled_at = share, time.monotonic()

    def left(self) -> float:
        before, self._refilled_at = self._refilled_at, time.monotonic()
        self.seconds = min(self._burst, self.seconds + (self._refilled_at - before) * self._share)
        return self.seconds


class ReadTime:
    def __init__(self) -> None:
        self._deadline = Deadline()
        self._allowances: BoundedCache[Hashable, _Allowance] = BoundedCache(TENANT_LIMIT)
        self._shared = _Allowance(2 * READ_BURST_SECONDS, 2 * READ_SHARE)

    def has_spare(self, tenant: Hashable) -> bool:
        return min(self._allowance_of(tenant).left(), self._shared.left()) > RESERVED_SECONDS

    def spend(self, tenant: Hashable, read: Callable[[], Result]) -> Result:
        own = self._allowance_of(tenant)
        if own.left() <= 0 or self._shared.left() <= 0:
            raise OSError(errno.EBUSY, "Too many large images arrived at once")
        started = time.monotonic()
        try:
            return self._deadline.run(read)
        finally:
            for allowance in (own, self._shared):
                allowance.seconds -= time.monotonic() - started

    def _allowance_of(self, tenant: Hashable) -> _Allowance:
        own = self._allowances.get(tenant) or _Allowance(READ_BURST_SECONDS, READ_SHARE)
        self._allowances[tenant] = own
        return own
