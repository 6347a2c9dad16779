"""Reads the logs of strace, and of gVisor's --strace. They show requests, but no payloads."""

import re
from collections.abc import Iterator

from gpuwarden.model import devices
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.errors import UserError
from gpuwarden.model.records import DriverOpen, Gap, Ioctl, Loss, Record, SourceInfo
from gpuwarden.sources.strace_lines import (
    CALL_LIMIT,
    OPENS,
    UNFINISHED_LIMIT,
    Call,
    Calls,
    Result,
    is_call,
    result_of,
)
from gpuwarden.sources.stream import Stream

NVIDIA_MAGIC = 0x46
UVM_INITIALIZE = 0x30000001
DESCRIPTOR_LIMIT = 65536

_GVISOR_LINE = re.compile(
    r"\S++ \S++ ++\d++ strace\.go:\d++\] "
    r"\[ *+(\d{1,7})(?:\(\d++\))?: *+(\d{1,7})(?:\(\d++\))?\] .{0,32}? ([EX]) (\w++)\((.*)",
    re.ASCII,
)
_GVISOR_IOCTL = re.compile(r"0x[\da-f]++ ([^,]++), (0x[\da-f]{1,16}),", re.ASCII)
_GVISOR_RESULT = re.compile(r"\) = (-?\d{1,10})\b(?:.* errno=(\d{1,4}))?", re.ASCII)
_NUMBER = r"(0x[\da-f]{1,8}|\d{1,10})"
_IOCTL = re.compile(
    _NUMBER + r"(?:<([^<>]*+)(?:<[^>]*+>)?>(?:\(deleted\))?)?, "
    # The program's output can follow a request at once, so a number ends where a request's must.
    r"(?:(0x(?:[\da-f]{16}|[\da-f]{1,8}(?=$|[ ,)])|[\da-f]{8}|[\da-f]{1,2}))|(FIBMAP|FIGETBSZ)|"
    r"_IOC\(([^,]++), (0x[\da-f]{1,2}|0), (0x[\da-f]{1,2}|0), (0x[\da-f]{1,4}|0)\))",
    re.ASCII,
)
_NAMED = {"FIBMAP": 1, "FIGETBSZ": 2}  # the only requests of NVIDIA's that strace takes for others
_DESCRIPTOR = re.compile(_NUMBER, re.ASCII)
_PATH = re.compile(r'"([^"]*+)"')
_HEX_ESCAPE = re.compile(r"\\x([\da-f]{2})")
_OTHER_FILE = "other"


def looks_like_strace(start: str) -> bool:
    return any(_GVISOR_LINE.match(line) or is_call(line) for line in start.splitlines())


def read_strace(stream: Stream) -> Iterator[Record]:
    yield SourceInfo("strace", "none")
    yield Gap(
        "A strace log holds no payloads, so ioctls have no class, control or status, and no "
        "context, hook or module load can be seen. Use 'gpuwarden run --record' for those."
    )
    calls, reader = Calls(), _Reader()
    cut_in = None
    for number, line in enumerate(stream.lines(), 1):
        if "strace.go:" in line and (match := _GVISOR_LINE.match(line[:CALL_LIMIT])):
            yield from reader.gvisor_line(match)
        elif not line.endswith("\n") and calls.is_cut_by(line):
            cut_in = number
        else:
            for call in calls.read(line):
                yield from reader.call(call)
    for call in calls.finish():
        yield from reader.call(call)
    yield from reader.finish()
    if calls.lost:
        yield Loss("unfinished_calls", calls.lost)
    if cut_in:
        raise UserError(f"{stream.name} is cut off in line {cut_in}.")


class _Reader:
    def __init__(self) -> None:
        # A log does not say which pids share descriptors, so a pid's own opens come first and
        # anyone's (under None) second.
        self._files: BoundedCache[tuple[int | None, int], str] = BoundedCache(DESCRIPTOR_LIMIT)
        self._last_device: BoundedCache[int, str] = BoundedCache(DESCRIPTOR_LIMIT)
        self._gvisor_entries: dict[int, tuple[int, str]] = {}
        self._guessed = self._has_pids = False

    def finish(self) -> Iterator[Record]:
        for pid, text in self._gvisor_entries.values():
            yield from _gvisor_ioctl(pid, text)
        if self._guessed:
            yield Gap(
                "Some descriptors are opened outside this log. Their ioctls were recognised by "
                "NVIDIA's numbers, which can miss UVM; trace openat too, or use strace -y."
            )

    def call(self, call: Call) -> Iterator[Record]:
        pid, time, name, text = call
        self._has_pids |= pid is not None
        result = result_of(text) or Result(None)
        if name == "ioctl":
            yield from self._ioctl(call, result.value)
        elif result.value is None or result.value < 0:
            return
        elif name in OPENS:
            asked = _PATH.search(text)
            path = result.path or (asked and asked[1])
            device = _device_at(path) if path else None  # -e raw shows no path
            self._remember(pid, result.value, device)
            if device and device != _OTHER_FILE:
                yield DriverOpen(time, pid, device)
        elif descriptor := _DESCRIPTOR.match(text):
            if name == "close":
                self._remember(pid, _number(descriptor[0]), None)
            elif not name.startswith("fcntl") or "F_DUPFD" in text:
                self._remember(pid, result.value, self._file(pid, _number(descriptor[0])))

    def gvisor_line(self, match: re.Match[str]) -> Iterator[Record]:
        if match[4] != "ioctl":
            return
        pid, thread, is_entry, text = int(match[1]), int(match[2]), match[3] == "E", match[5]
        entry = self._gvisor_entries.pop(thread, None)
        if entry and is_entry:
            yield from _gvisor_ioctl(*entry)
        if not is_entry:
            yield from _gvisor_ioctl(pid, text)
        elif len(self._gvisor_entries) < UNFINISHED_LIMIT:
            self._gvisor_entries[thread] = (pid, text)

    def _ioctl(self, call: Call, result: int | None) -> Iterator[Record]:
        match = _IOCTL.match(call.text)
        if not match:  # strace has a name for it, so it is another driver's
            return
        if match[3]:
            request = int(match[3], 16) & 0xFFFFFFFF
        elif match[4]:
            request = _NAMED[match[4]]
        else:
            direction = ("_IOC_WRITE" in match[5]) | ("_IOC_READ" in match[5]) << 1
            magic, number, size = (int(part, 16) for part in match.group(6, 7, 8))
            request = direction << 30 | (size & 0x3FFF) << 16 | magic << 8 | number
        if match[2]:
            device: str | None = _device_at(match[2])
        else:
            device = self._device_for(call.pid, _number(match[1]), request)
        if device and device != _OTHER_FILE:
            number, size = devices.number_and_size(device, request)
            yield Ioctl(call.time, call.pid, device, request, number, size, result)

    def _device_for(self, pid: int | None, descriptor: int, request: int) -> str | None:
        file = self._file(pid, descriptor)
        is_own = pid is not None and self._files.get((pid, descriptor))
        if is_own or (file and file != _OTHER_FILE):
            return file
        # Another process may have used the same number since, so the request has its say.
        is_escape = request >> 8 & 0xFF == NVIDIA_MAGIC
        is_uvm = request < 0x100 or request == UVM_INITIALIZE
        last = self._last_device.get(descriptor)
        if last and self._has_pids and (is_uvm if devices.is_uvm(last) else is_escape):
            return last
        if file or not (is_escape or request == UVM_INITIALIZE):
            return None
        self._guessed = True
        if is_escape:
            return devices.CONTROL
        self._remember(pid, descriptor, devices.UVM)
        return devices.UVM

    def _file(self, pid: int | None, descriptor: int) -> str | None:
        return self._files.get((pid, descriptor)) or self._files.get((None, descriptor))

    def _remember(self, pid: int | None, descriptor: int, file: str | None) -> None:
        if file and file != _OTHER_FILE:
            self._last_device[descriptor] = file
        for key in ((pid, descriptor), (None, descriptor)):
            if file:
                self._files[key] = file
            else:
                self._files.pop(key)


def _number(text: str) -> int:
    return int(text, 16 if text.startswith("0x") else 10)


def _device_at(path: str) -> str:
    if "\\x" in path:  # -xx
        path = _HEX_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), path)
    name = path.removesuffix(" (deleted)").rpartition("/")[2]
    is_device = devices.is_driver_device(name) and not path.startswith(("/proc/", "/sys/"))
    return name if is_device else _OTHER_FILE


def _gvisor_ioctl(pid: int, text: str) -> Iterator[Record]:
    match = _GVISOR_IOCTL.match(text)
    if not match or (device := _device_at(match[1])) == _OTHER_FILE:
        return
    request = int(match[2], 16) & 0xFFFFFFFF
    returned = _GVISOR_RESULT.search(text)
    result = (-int(returned[2]) if returned[2] else int(returned[1])) if returned else None
    yield Ioctl(None, pid, device, request, *devices.number_and_size(device, request), result)
