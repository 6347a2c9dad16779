"""Reads the Xids in saved output of dmesg or journalctl, or in a syslog file."""

import re
from collections.abc import Iterator

from gpuwarden.host.xid_lines import XidLines
from gpuwarden.model.records import Gap, Loss, Record, SourceInfo
from gpuwarden.model.text import counted
from gpuwarden.sources.log_objects import one_per_line
from gpuwarden.sources.log_prefixes import parse_line
from gpuwarden.sources.stream import Stream

LINE_LIMIT = 16384
SAMPLE_LINES = 200
DRIVER_MARK, XID_MARK = "NVRM", "Xid"
# The journal's JSON gives a message that is not plain text as a list of bytes.
_MENTIONS_DRIVER = re.compile(r"NVRM|\[ ?78, ?86, ?82, ?77,")
_MENTIONS_XID = re.compile(r"Xid\s\(")

NO_ZONE = Gap("This log's times name no zone, so they were read in this machine's. TZ sets it.")
NO_CLOCK = Gap("Some Xids have no time that can be read, so no burst was looked for among them.")


def holds_xids(start: str) -> bool:
    lines = (parse_line(line.lstrip()) for line in _lines(start) if XID_MARK in line)
    return any(XidLines().read(line.message, None, None) for line in lines)


def mentions_xids(start: str) -> bool:
    return _MENTIONS_XID.search(start) is not None


def looks_like_kernel_log(start: str) -> bool:
    """That of a healthy machine has no Xid, and is still one."""
    lines = [parse_line(line) for line in _lines(start)[:SAMPLE_LINES] if line]
    fitting = sum(line.is_stamped or line.message.startswith(DRIVER_MARK) for line in lines)
    return fitting * 2 > len(lines) or start.startswith(("-- No entries --", "Linux version "))


def read_kernel_log(stream: Stream) -> Iterator[Record]:
    yield SourceInfo("kernel_log", "none")
    yield Gap("A kernel log holds only Xids, and does not say which container a process was in.")
    xids, margin = XidLines(), None
    doubtful, first_doubtful = 0, 0
    for number, text in one_per_line(stream.lines()):
        if margin is None and not text.isspace():
            margin = text[: len(text) - len(text.lstrip())]
        if not _MENTIONS_DRIVER.search(text):
            continue
        # A line that is indented further continues a message, which may quote any file's name.
        line = parse_line(text[:LINE_LIMIT].removeprefix(margin or "").rstrip())
        xid = line.is_kernels and xids.read(line.message, line.time, line.clock, line.host)
        if xid:
            if line.dating == "no_zone":
                yield NO_ZONE
            if line.clock is None:
                yield NO_CLOCK
            yield xid
        elif _MENTIONS_XID.search(text) or _MENTIONS_XID.search(line.message):
            doubtful, first_doubtful = doubtful + 1, first_doubtful or number
    if doubtful:
        yield Loss("doubtful_xid_lines", doubtful)
        yield Gap(
            f"Left out {counted(doubtful, 'line')} with an Xid, the first being line "
            f"{first_doubtful}: not from the kernel, cut short, or in an unknown format."
        )


def _lines(start: str) -> list[str]:
    lines = one_per_line(start.replace("\r", "\n").split("\n"))
    return [line[:LINE_LIMIT].rstrip() for _, line in lines]
