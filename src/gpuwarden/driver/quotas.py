"""Bounds that are shared out among tenants, so that one cannot push out another's entries."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from gpuwarden.driver.parties import Tenant

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

MODEST_FRACTION = 32


class Quota:
    """Counts what tenants hold. The last quarter is kept for those who hold little."""

    def __init__(self, per_tenant: int, in_all: int) -> None:
        self._per_tenant = per_tenant
        self._in_all = in_all
        self._held: dict[Tenant, int] = {}
        self.total = 0

    def is_modest(self, tenant: Tenant) -> bool:
        return self._held.get(tenant, 0) <= self._per_tenant // MODEST_FRACTION

    def has_room(self, tenant: Tenant) -> bool:
        if self.total < self._in_all * 3 // 4:
            return self._held.get(tenant, 0) < self._per_tenant
        return self.total < self._in_all and self.is_modest(tenant)

    def take(self, tenant: Tenant) -> None:
        self._held[tenant] = self._held.get(tenant, 0) + 1
        self.total += 1

    def release(self, tenant: Tenant) -> None:
        self._held[tenant] -= 1
        self.total -= 1
        if not self._held[tenant]:
            del self._held[tenant]


class FairCache(Generic[Key, Value]):
    """Makes room from the tenant's own entries, unless it has no more than the average."""

    def __init__(self, per_tenant: int, in_all: int) -> None:
        self._per_tenant = per_tenant
        self._in_all = in_all
        self._entries: dict[Key, tuple[Tenant, Value]] = {}
        self._keys: OrderedDict[Tenant, OrderedDict[Key, None]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Key) -> Value | None:
        entry = self._entries.get(key)
        return entry[1] if entry else None

    def put(self, tenant: Tenant, key: Key, value: Value) -> Value | None:
        """Returns the value that was forgotten to make room, if any."""
        self.pop(key)
        own = self._keys.setdefault(tenant, OrderedDict())
        self._keys.move_to_end(tenant)
        own[key] = None
        self._entries[key] = (tenant, value)
        if len(own) <= self._per_tenant and len(self._entries) <= self._in_all:
            return None
        fair_share = min(self._per_tenant, max(1, self._in_all // len(self._keys)))
        giver = own if len(own) > fair_share else next(iter(self._keys.values()))
        return self.pop(next(iter(giver)))

    def pop(self, key: Key) -> Value | None:
        if key not in self._entries:
            return None
        tenant, value = self._entries.pop(key)
        del self._keys[tenant][key]
        if not self._keys[tenant]:
            del self._keys[tenant]
        return value
