"""Reads the logs of strace, and of gVisor's --strace. They show requests, but no payloads."""

import errno
import re
from collections.abc import Iterator

from gpuwarden.model import devices
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.errors import UserError
from gpuwarden.model.records import DriverOpen, Gap, Ioctl, Loss, Record, SourceInfo
from gpuwarden.sources.stream import Stream

NVIDIA_MAGIC = 0x46
DESCRIPTOR_LIMIT = 65536
UNFINISHED_LIMIT = 4096
CALL_LIMIT = 8192  # characters; the calls read here are short, apart from a path

_LINE = re.compile(
    r"(?:\[pid +(\d{1,7})(?:<[^>]*>)?\] |(\d{1,7})(?:<[^>]*>)? )? *"  # -f, -Y
    r"(?:(\d{9,10})(?:\.(\d{1,9}))? |[\d:.]+ )? *(?:\(\+ *[\d.]+\) )?"  # -ttt, -t, -r
    r"(?:\[[ \da-f?]+\] ){0,2}"  # -n, -i
    r"(<\.\.\. \w+ resumed>|\w+\()(.*)",
    re.ASCII,
)
_GVISOR_LINE = re.compile(
    r"\S+ \S+ +\d+ strace\.go:\d+\] \[ *(\d{1,7})(?:\(\d+\))?: *(\d{1,7})(?:\(\d+\))?\] "
    r".{0,32}? ([EX]) (\w+)\((.*)",
    re.ASCII,
)
_GVISOR_IOCTL = re.compile(r"0x[\da-f]+ ([^,]+), (0x[\da-f]{1,16}),", re.ASCII)
_GVISOR_RESULT = re.compile(r"\) = (-?\d{1,10})\b(?:.* errno=(\d{1,4}))?", re.ASCII)
_RESULT = re.compile(r"\) += (-?\d{1,10}|0x[\da-f]+|\?)(?:<[^ ]*)?(?: (E[A-Z\d]+))?", re.ASCII)
_IOCTL = re.compile(
    r"(\d{1,10})(?:<([^<>]*)(?:<[^>]*>)?>)?, (?:(0x[\da-f]{1,16})\b|"
    r"_IOC\(([^,]+), (0x[\da-f]{1,2}|0), (0x[\da-f]{1,2}|0), (0x[\da-f]{1,4}|0)\))",
    re.ASCII,
)
_DESCRIPTOR = re.compile(r"\d{1,10}", re.ASCII)
_PATH = re.compile(r'"([^"]*)"')
_UNFINISHED = "<unfinished ...>"
_OPENS = ("open", "openat", "openat2")
_CALLS = (*_OPENS, "ioctl", "close", "dup", "dup2", "dup3", "fcntl")
_OTHER_FILE = "other"


def looks_like_strace(start: str) -> bool:
    return any(
        _GVISOR_LINE.match(line) or (_LINE.match(line) and _RESULT.search(line))
        for line in start.splitlines()
    )


def read_strace(stream: Stream) -> Iterator[Record]:
    yield SourceInfo("strace", "none")
    yield Gap(
        "A strace log holds no payloads, so ioctls have no class, control or status, and no "
        "context, hook or module load can be seen. Use 'gpuwarden run --record' for those."
    )
    reader = _Reader()
    cut_in = None
    for number, line in enumerate(stream.lines(), 1):
        if line.endswith("\n") or _RESULT.search(line) or line.rstrip().endswith(("+++", "---")):
            yield from reader.read(line[:CALL_LIMIT].rstrip())
        else:
            cut_in = number
    yield from reader.finish()
    if cut_in:
        raise UserError(f"{stream.name} is cut off in line {cut_in}.")


class _Reader:
    def __init__(self) -> None:
        # A log does not say which pids share descriptors, so a pid's own opens come first and
        # anyone's (under None) second.
        self._files: BoundedCache[tuple[int | None, int], str] = BoundedCache(DESCRIPTOR_LIMIT)
        self._unfinished: dict[int | None, tuple[int | None, str, str]] = {}
        self._gvisor_entries: dict[int, tuple[int, str]] = {}
        self._guessed = False

    def read(self, line: str) -> Iterator[Record]:
        if match := _LINE.match(line):
            pid = int(match[1] or match[2]) if match[1] or match[2] else None
            time = int(match[3] + (match[4] or "").ljust(9, "0")) if match[3] else None
            yield from self._piece(pid, time if time and time < 2**63 else None, match[5], match[6])
        elif (match := _GVISOR_LINE.match(line)) and match[4] == "ioctl":
            yield from self._gvisor_piece(int(match[1]), int(match[2]), match[3] == "E", match[5])

    def finish(self) -> Iterator[Record]:
        """Calls that never returned were made all the same."""
        for pid, (time, name, text) in self._unfinished.items():
            yield from self._call(pid, time, name, text)
        for pid, text in self._gvisor_entries.values():
            yield from _gvisor_ioctl(pid, text)
        if self._guessed:
            yield Gap(
                "Some descriptors are opened outside this log. Their ioctls were recognised by "
                "NVIDIA's magic number, which misses UVM; trace openat too, or use strace -y."
            )

    def _piece(self, pid: int | None, time: int | None, head: str, text: str) -> Iterator[Record]:
        if head.startswith("<"):
            # strace drops the pid prefix once only one process is left.
            if pid is None and len(self._unfinished) == 1:
                pid = next(iter(self._unfinished))
            if started := self._unfinished.pop(pid, None):
                yield from self._call(pid, started[0], started[1], started[2] + text)
        elif head[:-1] not in _CALLS:
            return
        elif not text.endswith(_UNFINISHED):
            yield from self._call(pid, time, head[:-1], text)
        elif len(self._unfinished) < UNFINISHED_LIMIT:
            if abandoned := self._unfinished.get(pid):
                yield from self._call(pid, *abandoned)
            self._unfinished[pid] = (time, head[:-1], text.removesuffix(_UNFINISHED))
        else:
            yield Loss("unfinished_calls", 1)

    def _call(self, pid: int | None, time: int | None, name: str, text: str) -> Iterator[Record]:
        result = _result(text)
        if name == "ioctl":
            yield from self._ioctl(pid, time, text, result)
        elif result is None or result < 0:
            return
        elif name in _OPENS:
            path = _PATH.search(text)
            device = _device_at(path[1]) if path else _OTHER_FILE
            self._remember(pid, result, device)
            if device != _OTHER_FILE:
                yield DriverOpen(time, pid, device)
        elif descriptor := _DESCRIPTOR.match(text):
            if name == "close":
                self._remember(pid, int(descriptor[0]), None)
            elif name != "fcntl" or "F_DUPFD" in text:
                self._remember(pid, result, self._file(pid, int(descriptor[0])))

    def _ioctl(
        self, pid: int | None, time: int | None, text: str, result: int | None
    ) -> Iterator[Record]:
        match = _IOCTL.match(text)
        if not match:  # strace has a name for it, and it has none for NVIDIA's
            return
        if match[3]:
            request = int(match[3], 16) & 0xFFFFFFFF
        else:
            direction = ("_IOC_WRITE" in match[4]) | ("_IOC_READ" in match[4]) << 1
            magic, number, size = (int(part, 16) for part in match.group(5, 6, 7))
            request = direction << 30 | size << 16 | magic << 8 | number
        device = _device_at(match[2]) if match[2] else self._file(pid, int(match[1]))
        if device is None and request >> 8 & 0xFF == NVIDIA_MAGIC:
            device, self._guessed = devices.CONTROL, True
        if device and device != _OTHER_FILE:
            yield Ioctl(
                time, pid, device, request, *devices.number_and_size(device, request), result
            )

    def _gvisor_piece(self, pid: int, thread: int, is_entry: bool, text: str) -> Iterator[Record]:
        entry = self._gvisor_entries.pop(thread, None)
        if entry and is_entry:
            yield from _gvisor_ioctl(*entry)
        if not is_entry:
            yield from _gvisor_ioctl(pid, text)
        elif len(self._gvisor_entries) < UNFINISHED_LIMIT:
            self._gvisor_entries[thread] = (pid, text)

    def _file(self, pid: int | None, descriptor: int) -> str | None:
        return self._files.get((pid, descriptor)) or self._files.get((None, descriptor))

    def _remember(self, pid: int | None, descriptor: int, file: str | None) -> None:
        for key in ((pid, descriptor), (None, descriptor)):
            if file:
                self._files[key] = file
            else:
                self._files.pop(key)


def _device_at(path: str) -> str:
    name = path.rpartition("/")[2]
    is_device = devices.is_driver_device(name) and not path.startswith(("/proc/", "/sys/"))
    return name if is_device else _OTHER_FILE


def _result(text: str) -> int | None:
    # The last match, since a path can hold anything.
    *_, match = None, *_RESULT.finditer(text)
    if match is None or match[1] == "?":
        return None
    if match[2]:
        return -int(getattr(errno, match[2], errno.EIO))
    return int(match[1], 16 if match[1].startswith("0x") else 10)


def _gvisor_ioctl(pid: int, text: str) -> Iterator[Record]:
    match = _GVISOR_IOCTL.match(text)
    if not match or (device := _device_at(match[1])) == _OTHER_FILE:
        return
    request = int(match[2], 16) & 0xFFFFFFFF
    returned = _GVISOR_RESULT.search(text)
    result = (-int(returned[2]) if returned[2] else int(returned[1])) if returned else None
    yield Ioctl(None, pid, device, request, *devices.number_and_size(device, request), result)
