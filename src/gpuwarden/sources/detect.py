"""Tells a file's format by its content, and reads it."""

from collections.abc import Iterator
from pathlib import Path

from gpuwarden.model.errors import UserError
from gpuwarden.model.records import Loss, Record
from gpuwarden.sources.capture import MAGIC, read_capture
from gpuwarden.sources.ioctl_log import looks_like_ioctl_log, read_ioctl_log
from gpuwarden.sources.kernel_log import (
    holds_xids,
    looks_like_kernel_log,
    mentions_xids,
    read_kernel_log,
)
from gpuwarden.sources.strace import looks_like_strace, read_strace
from gpuwarden.sources.stream import Stream, encoding_of

SAMPLE_SIZE = 1 << 18


def open_records(path: Path) -> Iterator[Record]:
    return records_of(Stream(path))


def records_of(stream: Stream) -> Iterator[Record]:
    """Raises at once for a file that is missing, empty or foreign; later faults, when reached."""
    path = stream.name
    start = stream.peek(SAMPLE_SIZE)
    if start and MAGIC.startswith(start[: len(MAGIC)]):
        return read_capture(stream)
    text = start.decode(encoding_of(start), "replace")
    if looks_like_ioctl_log(text):
        return _counting_overlong_lines(read_ioctl_log(stream), stream)
    # A process can have the kernel print a name that looks like a system call.
    if not holds_xids(text) and looks_like_strace(text):
        return _counting_overlong_lines(read_strace(stream), stream)
    if holds_xids(text) or looks_like_kernel_log(text):
        return _counting_overlong_lines(read_kernel_log(stream), stream)
    stream.raise_any_fault()
    if not text.strip():
        raise UserError(f"{path} is empty.")
    if text.lstrip().startswith('{"schema_version"'):
        raise UserError(f"{path} is a report, not a capture; make a capture with --record.")
    if mentions_xids(text):
        raise UserError(
            f"{path} has Xids in a layout that is not read; "
            "save the log with dmesg or journalctl -k -o short-iso."
        )
    raise UserError(
        f"{path} is not a gpuwarden capture, a strace log, an ioctl log or a kernel log."
    )


def _counting_overlong_lines(records: Iterator[Record], stream: Stream) -> Iterator[Record]:
    yield from records
    if stream.overlong_lines:
        yield Loss("overlong_lines", stream.overlong_lines)
