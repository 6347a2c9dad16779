"""Takes apart a line as dmesg, journalctl and syslog daemons write it."""

import contextlib
import re
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

import msgspec

from gpuwarden.host.xid_lines import FIRST_USER_PRIORITY, kmsg_record

# How far a line's date can be trusted.
Dating = Literal["exact", "no_zone", "none"]

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_EPOCH = datetime.fromtimestamp(0, UTC)
_LATEST = 2**63 - 1
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_ISO = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_SECONDS = r"\d{1,12}\.\d{1,9}"
_LINE = re.compile(
    rf"""
    (?:[^\s]+\t)?                                                     # a column of labels
    (?:<(?P<priority>\d{{1,3}})>(?:1\ )?                              # dmesg -r, or the wire
      |(?P<facility>[a-z0-9]{{2,8}})\ *:[a-z]{{3,6}}\ *:\ )?          # dmesg -x
    (?:(?:\w{{2,4}}\ (?=\d{{4}}-))?(?P<iso>{_ISO})
        (?:\ (?P<zone>[A-Z]{{3,5}}|[+-]\d{{2,4}})(?=\ \S+\ \S+:\ ))?\ +
      |(?P<yearless>(?P<month>[^\s\[]{{1,8}})\ +(?P<day>\d\d?)\ (?P<clock>{_CLOCK}))\ +
      |(?P<unix>{_SECONDS})\ +
      |\[(?P<early>\ *{_SECONDS})[\ <>*.\d]*+\]                        # -o short-monotonic
        \ (?=(?:\S+\ )?kernel:\ ))?
    (?P<tagged>(?:(?!NVRM:)(?P<host>[\w.:-]{{1,255}})\ )?
      (?:(?P<class>\w+)\.\w+\ )?kernel(?::|\ -\ -\ -)\ +)?
    (?:\[(?P<stamp>[^\]]{{1,48}})\](?:\[\ *[TC]\d+\])?\ ?)?
    """,
    re.VERBOSE | re.ASCII,
)
_UPTIME = re.compile(rf" *({_SECONDS})(?: <.*>)?")
_CTIME = re.compile(rf"\w{{3}} (\w{{3}}) +(\d\d?) ({_CLOCK}) (\d{{4}})(?: <.*>)?")
_COLOUR = re.compile(r"\x1b\[[0-9;:]*[mK]")
# What is put before a line by a crash, by pasting or quoting, by grep -H or -n, and by pdsh.
# No tool indents the continuation of a message as little as this.
_ADDED = re.compile(
    r"""
    \0*+(?:>\ ?)*+(?:[\ \t]{1,8}+(?!\s))?
    (?:(?!kernel:|NVRM:)(?:(?P<host>[\w.-]{1,255}):\ |[^\s:]{1,255}:(?:\d{1,12}:)?)
      (?=\[|<\d|[A-Z][a-z]{2}\ |\d{4}-\d\d-|kern\ *:))?
    """,
    re.VERBOSE | re.ASCII,
)


class Line(NamedTuple):
    message: str
    is_kernels: bool = True
    is_stamped: bool = False  # it begins as a log's line does
    time: int | None = None
    clock: int | None = None
    host: str | None = None
    dating: Dating = "none"


class _JournalEntry(msgspec.Struct):
    message: str | list[int] | None = msgspec.field(name="MESSAGE")
    time: str = msgspec.field(name="__REALTIME_TIMESTAMP")
    transport: str = msgspec.field(name="_TRANSPORT", default="")
    facility: str = msgspec.field(name="SYSLOG_FACILITY", default="0")
    host: str | None = msgspec.field(name="_HOSTNAME", default=None)


class _DmesgEntry(msgspec.Struct):
    msg: str
    pri: int | str = 0
    fac: str = "kern"
    time: float | None = None


_decode_entry = msgspec.json.Decoder(_JournalEntry).decode
_decode_dmesg_entry = msgspec.json.Decoder(_DmesgEntry).decode


def parse_line(text: str) -> Line:
    if text.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            return _journal_line(_decode_entry(text))
        with contextlib.suppress(ValueError, OverflowError, RecursionError):
            return _dmesg_line(_decode_dmesg_entry(text))
    if record := kmsg_record(text):
        return Line(record.message, record.is_kernels, True, clock=record.clock)
    text = _COLOUR.sub("", text).replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    added = _ADDED.match(text)
    assert added  # every part of both is optional
    match = _LINE.match(text, added.end())
    assert match
    is_kernels = (
        int(match["priority"] or 0) < FIRST_USER_PRIORITY
        and match["facility"] in (None, "kern")
        and match["class"] in (None, "kern")
    )
    uptime = _UPTIME.fullmatch(match["stamp"] or match["early"] or "")
    time, dating = _date(match)
    clock = time if time is not None else _without_year(match)
    if clock is None and uptime:
        clock = _nanoseconds(uptime[1])
    is_stamped = bool(match["tagged"] or uptime or match["yearless"]) or (
        time is not None and not match["unix"]
    )
    host = match["host"] or added["host"]
    return Line(text[match.end() :], is_kernels, is_stamped, time, clock, host, dating)


def _journal_line(entry: _JournalEntry) -> Line:
    message = entry.message or ""
    if isinstance(message, list):  # its way of writing bytes that are not text
        message = bytes(message).decode(errors="backslashreplace")
    time = _in_range(int(entry.time) * 1000)
    is_kernels = entry.transport == "kernel" and entry.facility == "0"
    message = message.replace("\n", r"\x0a")
    return Line(message, is_kernels, True, time, time, entry.host, "exact")


def _dmesg_line(entry: _DmesgEntry) -> Line:
    is_users = isinstance(entry.pri, int) and entry.pri >= FIRST_USER_PRIORITY
    clock = None if entry.time is None else _in_range(round(entry.time * 10**6) * 1000)
    message = entry.msg.rstrip("\n").replace("\n", r"\x0a")
    return Line(message, entry.fac == "kern" and not is_users, True, clock=clock)


def _date(match: re.Match[str]) -> tuple[int | None, Dating]:
    with contextlib.suppress(ValueError, OverflowError, OSError):
        if match["unix"]:
            return _nanoseconds(match["unix"]), "exact"
        if match["iso"]:
            zone = match["zone"] or ""
            offset = "Z" if zone in ("UTC", "GMT") else "" if zone.isalpha() else zone
            return _since_epoch(datetime.fromisoformat(match["iso"] + offset))
        if ctime := _CTIME.fullmatch(match["stamp"] or ""):
            return _since_epoch(_assembled(ctime[4], ctime[1], ctime[2], ctime[3]))
    return None, "none"


def _without_year(match: re.Match[str]) -> int | None:
    """Good only for intervals. A leap year has every date."""
    if match["yearless"]:
        with contextlib.suppress(ValueError):
            date = _assembled("2000", match["month"], match["day"], match["clock"])
            return _since_epoch(date.replace(tzinfo=UTC))[0]
    return None


def _assembled(year: str, month: str, day: str, clock: str) -> datetime:
    return datetime.fromisoformat(f"{year}-{_MONTHS.index(month) + 1:02}-{day:0>2}T{clock}")


def _since_epoch(date: datetime) -> tuple[int | None, Dating]:
    elapsed = (date.astimezone(UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
    return _in_range(elapsed), "exact" if date.tzinfo else "no_zone"


def _nanoseconds(seconds: str) -> int | None:
    whole, _, fraction = seconds.partition(".")
    return _in_range(int(whole + fraction.ljust(9, "0")))


def _in_range(time: int) -> int | None:
    return time if 0 <= time <= _LATEST else None
