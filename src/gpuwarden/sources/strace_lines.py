"""Puts strace's calls together again, out of lines that other output has broken into."""

import errno
import re
from collections.abc import Iterator
from typing import NamedTuple

UNFINISHED_LIMIT = 4096
CALL_LIMIT = 8192  # characters; the calls read here are short, apart from a path
OPENS = ("open", "openat", "openat2")
NAMES = (*OPENS, "ioctl", "close", "dup", "dup2", "dup3", "fcntl", "fcntl64")

# Every repeat is bounded or possessive: a program's output must not make a line slow.
_PID = r"\[pid ++(?P<pid>\d{1,7})(?:<[^>]{0,64}>)?\] "  # -f, -Y
_STAMPS = (
    r" *+(?:(?P<seconds>\d{9,10})(?:\.(?P<fraction>\d{1,9}))? |[\d:.]{1,24}+ )? *+"  # -ttt, -t
    r"(?:\(\+ *+[\d.]++\) )?(?:\[[ \da-f?]{1,20}\] ){0,2}"  # -r, -n, -i
)
_HEAD = r"(?:<\.\.\. (?P<resumed>{0}) resumed>|(?P<name>{0})\()"
_ANY_HEAD = _HEAD.format(r"\w{1,32}+")
_TO_FILE = re.compile(rf"(?:(?P<pid>\d{{1,7}})(?:<[^>]{{0,64}}>)? )?{_STAMPS}{_ANY_HEAD}", re.ASCII)
_TO_TERMINAL = re.compile(_PID + _STAMPS + _ANY_HEAD, re.ASCII)
_AFTER_OUTPUT = re.compile(
    r"(?:(?P<seconds>\d{10})\.(?P<fraction>\d{3,9}) )?" + _HEAD.format("|".join(NAMES)), re.ASCII
)
_BARE_PID = re.compile(r"(?<![\d.:])(\d{1,7}) ++(?:\d++[:.][\d:.]++ )?$", re.ASCII)
_RESULT = re.compile(
    r"\) ++= (-?\d{1,10}|0x[\da-f]{1,16}|\?)(?:<([^<>]*+)(?:<[^<>]*+>)?>)?(?=$|[ <(])"
    r"(?: (E[A-Z\d_]++))?",
    re.ASCII,
)
_PAUSES = ("<unfinished ...>", "<detached ...>")
_COLOUR = re.compile(r"\x1b\[[\d;]{0,32}[mK]")
_ESCAPED = re.compile(r"\\.")


class Call(NamedTuple):
    pid: int | None
    time: int | None
    name: str
    text: str  # from the first argument on


class Result(NamedTuple):
    value: int | None  # -errno for a failure, and None for a call that did not return
    path: str | None = None  # of a new descriptor, with -y


def result_of(text: str) -> Result | None:
    # The last match, since a path can hold anything.
    *_, match = None, *_RESULT.finditer(text)
    if match is None:
        return None
    if match[1] == "?":
        return Result(None)
    if match[3]:
        return Result(-int(getattr(errno, match[3], errno.EIO)))
    return Result(int(match[1], 16 if match[1].startswith("0x") else 10), match[2])


def is_call(line: str) -> bool:
    line = _cleaned(line)
    return bool(_head_in(line) and (result_of(line) or line.endswith(_PAUSES)))


class Calls:
    def __init__(self) -> None:
        self._unfinished: dict[int | None, Call] = {}
        # strace writes half a line when a call begins, and anything may follow before the rest.
        self._broken: Call | None = None
        self._has_bare_pids = False
        self.lost = 0

    def is_cut_by(self, last_line: str) -> bool:
        """Whether a line without an end stops within a call, and not in the program's output."""
        line = _cleaned(last_line)
        return bool(_head_in(line)) and not is_call(line)

    def read(self, line: str) -> Iterator[Call]:
        line = _cleaned(line)
        head = _head_in(line)
        is_ours = head is not None and (head["name"] or head["resumed"]) in NAMES
        if broken := self._broken:
            if head is None:
                self._broken = None
                has_ended = line.endswith(_PAUSES) or result_of(line)
                yield from self._place(broken, line if has_ended else "")
            elif is_ours or head.re is _TO_TERMINAL:
                self._broken = None
                yield broken
        if head is None or not is_ours:
            return
        pid = int(number) if (number := head.groupdict().get("pid")) else None
        self._has_bare_pids |= pid is not None and head.re is _TO_FILE
        if head.re is _AFTER_OUTPUT and self._has_bare_pids:  # as from -o /dev/stderr
            bare = _BARE_PID.search(line, max(0, head.start() - 48), head.start())
            pid = int(bare[1]) if bare else None
        if head["name"]:
            yield from self._place(Call(pid, _time(head), head["name"], ""), line[head.end() :])
            return
        # strace gives no pid while there is only one process.
        if pid not in self._unfinished and len(self._unfinished) == 1:
            only = next(iter(self._unfinished))
            pid = only if None in (pid, only) else pid
        if started := self._unfinished.pop(pid, None):
            yield from self._place(started, line[head.end() :])

    def finish(self) -> Iterator[Call]:
        """Calls that never returned were made all the same."""
        yield from self._unfinished.values()
        if self._broken:
            yield self._broken

    def _place(self, start: Call, rest: str) -> Iterator[Call]:
        call = start._replace(text=start.text[:CALL_LIMIT] + rest)
        if not rest.endswith(_PAUSES):
            if result_of(rest):
                yield call
            else:
                self._broken = call
        elif call.pid in self._unfinished or len(self._unfinished) < UNFINISHED_LIMIT:
            if abandoned := self._unfinished.get(call.pid):
                yield abandoned
            self._unfinished[call.pid] = call._replace(text=call.text.rpartition("<")[0])
        else:
            self.lost += 1


def _cleaned(line: str) -> str:
    line = line[:CALL_LIMIT].rstrip()
    return _COLOUR.sub("", line) if "\x1b" in line else line


def _head_in(line: str) -> re.Match[str] | None:
    """Where a call begins or resumes: at the start, or after output that lacks a line's end."""
    first = _TO_TERMINAL.match(line) or _TO_FILE.match(line)
    if first and (first.re is _TO_TERMINAL or (first["name"] or first["resumed"]) in NAMES):
        return first
    later = _TO_TERMINAL.search(line) or _AFTER_OUTPUT.search(line)
    if first and later and _ESCAPED.sub("", line[first.end() : later.start()]).count('"') % 2:
        return first  # it is only the text that a read or write carries
    return later or first


def _time(head: re.Match[str]) -> int | None:
    if not head["seconds"]:
        return None
    time = int(head["seconds"] + (head["fraction"] or "").ljust(9, "0"))
    return time if 0 < time < 2**63 else None
