"""Live Xids: opens their sources while a driver is loaded, and reports each Xid once."""

import contextlib
import time
from collections.abc import Iterator

from gpuwarden.host import nvidia, procfs
from gpuwarden.host.xid_lines import XidLines
from gpuwarden.model.errors import reason
from gpuwarden.model.records import Attachment, Gap, Record, Xid
from gpuwarden.sensor.fault_losses import lost
from gpuwarden.sensor.xid_feeds import Nvml, Tracepoint
from gpuwarden.sensor.xid_log import KernelLog, open_kernel_log
from gpuwarden.sensor.xid_merge import XidMerge

LOOK_NS = 200_000_000  # between looks for a newly loaded driver
OTHER_PID_NAMESPACE = Gap(
    "No Xid is reported: the driver names processes by the host's pids, and gpuwarden runs in "
    "another PID namespace."
)


class Xids:
    """Only the log names processes, so the other two serve only where the whole node is watched."""

    def __init__(self, is_whole_node: bool, wants_nvml: bool) -> None:
        self._is_whole_node = is_whole_node
        self._lines = XidLines()
        self._merge = XidMerge()
        self._log: KernelLog | None = None
        self._tracepoint: Tracepoint | None = None
        self._nvml = Nvml() if wants_nvml else None
        self._driver: int | None = None
        self._last_absent: int | None = None
        self._next_look = 0

    def read(self, is_last_call: bool = False) -> Iterator[Record]:
        found = [
            record for feed in (self._nvml, self._tracepoint) if feed for record in feed.read()
        ]
        # The driver prints its line first, so by reading the log last none is missed.
        if self._log:
            found += self._log.read(is_urgent=is_last_call or bool(found))
        found += self._follow_driver(is_last_call)
        now = time.monotonic()
        for record in found:
            if isinstance(record, Xid):
                self._merge.add(record, now)
            else:
                yield record
        for xid in self._merge.due(now, is_last_call):
            xid.uuid = xid.uuid or self._lines.uuid_of(xid.pci or "")
            yield xid
        if self._merge.lost:
            yield lost("xids", self._merge.lost)
            self._merge.lost = 0

    def close(self) -> None:
        for feed in self._feeds().values():
            feed.close()
        self._nvml = self._tracepoint = self._log = None

    def _feeds(self) -> dict[str, Nvml | Tracepoint | KernelLog]:
        feeds: dict[str, Nvml | Tracepoint | KernelLog | None] = {
            "nvml": self._nvml,
            "tracepoint": self._tracepoint,
            "kernel_log": self._log,
        }
        return {name: feed for name, feed in feeds.items() if feed}

    def _follow_driver(self, is_last_call: bool) -> Iterator[Record]:
        now = time.monotonic_ns()
        if now < self._next_look and not is_last_call:
            return
        self._next_look, driver = now + LOOK_NS, nvidia.module_instance("nvidia")
        if driver is None:
            self._last_absent = now
        if driver in (None, self._driver):
            return
        self._driver = driver
        if self._is_whole_node:
            self._renew_tracepoint()
        if self._log is None:
            yield from self._open_log()
        yield Attachment("xids", "+".join(reversed(self._feeds())) or "none")

    def _renew_tracepoint(self) -> None:
        if self._tracepoint:
            self._tracepoint.close()
        self._tracepoint = None
        with contextlib.suppress(OSError):  # as before driver 575
            self._tracepoint = Tracepoint()

    def _open_log(self) -> Iterator[Record]:
        if procfs.own_pid_namespace():
            yield OTHER_PID_NAMESPACE
            return
        try:
            self._log = open_kernel_log(self._lines)
        except OSError as error:
            effect = "Xids name no process" if self._feeds() else "no Xid is reported"
            yield Gap(f"Cannot read the kernel log ({reason(error)}), so {effect}.")
            return
        # Its past is read for the GPUs' UUIDs, and for the Xids of a driver that has just come.
        since = self._last_absent or float("inf")
        for record in self._log.read(is_urgent=True):
            if isinstance(record, Xid) and (record.clock or 0) >= since:
                yield record
