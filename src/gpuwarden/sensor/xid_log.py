"""Follows the live kernel log for Xids, and takes nothing from its other readers."""

import ctypes
import errno
import os
import re
import time
from collections.abc import Iterator

from gpuwarden.host.xid_lines import FIRST_USER_PRIORITY, XidLines, kmsg_record
from gpuwarden.model.records import Record
from gpuwarden.model.text import as_text
from gpuwarden.sensor.fault_losses import lost

KMSG = "/dev/kmsg"
RECORD_SIZE = 8192
RECORDS_PER_READ = 2048
HISTORY_RECORDS = 1 << 20
SYSLOG_SECONDS = 0.5
SYSLOG_SIZES = (16 << 10, 4 << 20)  # the first usually reaches back to the last read
ANCHOR_SIZE = 256

_READ_ALL = 3
_SYSLOG_LINE = re.compile(r"<(\d+)>\[ *(\d+)\.(\d{6})\](?:\[ *[TC]\d+\])? (.*)", re.DOTALL)


class Kmsg:
    def __init__(self, lines: XidLines) -> None:
        self._lines = lines
        self._descriptor = os.open(KMSG, os.O_RDONLY | os.O_NONBLOCK)
        self._sequence: int | None = None
        self._limit = HISTORY_RECORDS

    def read(self, is_urgent: bool) -> Iterator[Record]:
        """The first call gives all that the log holds."""
        limit, self._limit = self._limit, RECORDS_PER_READ
        for _ in range(limit):
            try:
                record = kmsg_record(as_text(os.read(self._descriptor, RECORD_SIZE)))
            except BrokenPipeError:  # overwritten: the next record's number says how many
                continue
            except OSError:
                return
            if record is None:
                return
            if self._sequence is not None and record.sequence > self._sequence + 1:
                yield lost("kernel_log", record.sequence - self._sequence - 1)
            self._sequence = record.sequence
            message = record.message if record.is_kernels else ""
            if xid := self._lines.read(message, time.time_ns(), record.clock):
                yield xid

    def close(self) -> None:
        os.close(self._descriptor)


class SyslogCall:
    """For a container that has CAP_SYSLOG but may not open the device. It can only poll."""

    def __init__(self, lines: XidLines) -> None:
        self._lines = lines
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._anchor: bytes | None = None
        self._next_read = 0.0
        start = as_text(self._tail(SYSLOG_SIZES[0]))
        if start and not _SYSLOG_LINE.match(start):
            raise OSError(errno.ENOTSUP, "Its lines have no times")

    def read(self, is_urgent: bool) -> Iterator[Record]:
        """The first call gives all that the log holds."""
        if not is_urgent and time.monotonic() < self._next_read:
            return
        self._next_read = time.monotonic() + SYSLOG_SECONDS
        for size in SYSLOG_SIZES:
            tail = self._tail(size)
            _, anchor, news = tail.rpartition(self._anchor) if self._anchor else (b"", b"", tail)
            if anchor:
                break
        if self._anchor and not anchor:
            yield lost("kernel_log", 1)
        self._anchor = tail[-ANCHOR_SIZE:]
        yield from self._xids_in(as_text(news))

    def close(self) -> None:
        """It holds nothing."""

    def _xids_in(self, text: str) -> Iterator[Record]:
        foreign_at = None
        for line in filter(None, map(_SYSLOG_LINE.match, text.split("\n"))):
            clock = int(line[2] + line[3]) * 1000
            # Each line of one message has the same time, and a message may quote any file's name.
            if not line[4].startswith("NVRM: ") or int(line[1]) >= FIRST_USER_PRIORITY:
                foreign_at = clock
            if clock != foreign_at and (xid := self._lines.read(line[4], time.time_ns(), clock)):
                yield xid

    def _tail(self, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        length = self._libc.klogctl(_READ_ALL, buffer, size)
        if length < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return ctypes.string_at(buffer, length)


KernelLog = Kmsg | SyslogCall


def open_kernel_log(lines: XidLines) -> KernelLog:
    try:
        return Kmsg(lines)
    except OSError:
        return SyslogCall(lines)
