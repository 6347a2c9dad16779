"""Reads the driver's own messages about Xids.

The one part that a workload writes is its name, of at most 15 bytes. Every field but the free text
comes before it.
"""

import re
from typing import NamedTuple

from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.records import Xid

TEXT_LIMIT = 1024  # the kernel's own, for a line
GPU_LIMIT = 4096
PCI_ADDRESS = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}"

_XID = re.compile(
    rf"NVRM: Xid \((?:PCI:)?(?P<pci>{PCI_ADDRESS})(?:\.[0-7])?"
    r"(?: GPU-I:(?P<instance>[0-9]{1,5})(?: GPU-CI:(?P<compute>[0-9]{1,5}))?)?\): "
    r"(?P<xid>[0-9]{1,9}), ?(?P<process>pid=(?:(?P<pid>[0-9]{1,10})|'?<unknown>'?), ?)?"
)
_UUID = r"GPU-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_GPU_AT = re.compile(rf"NVRM: GPU at (?:PCI:)?({PCI_ADDRESS}): ({_UUID})")
# A name may hold commas. It ends at the last one that a usual message follows, or else the first.
_BYTE = r"(?>\\x[0-9a-f]{2}|#[0-7]{3}|.)"  # as dmesg and rsyslog escape one
_NAMES = (
    re.compile(rf"name=({_BYTE}{{0,15}}), (?=(?:Ch|[Cc]hannel|Graphics|Timeout|MMU) )"),
    re.compile(rf"name=({_BYTE}{{0,15}}?),(?: |$)"),
    re.compile(r"name=(.{0,100}?), "),  # longer, in a log that was edited
)
_KMSG = re.compile(r"([0-9]{1,4}),([0-9]{1,20}),([0-9]{1,15}),[^;]{1,100};(.*)")
FIRST_USER_PRIORITY = 8  # no process can write a lower one


class KmsgRecord(NamedTuple):
    is_kernels: bool
    sequence: int
    clock: int
    message: str


def kmsg_record(line: str) -> KmsgRecord | None:
    """Takes a record as /dev/kmsg gives it."""
    match = _KMSG.match(line)
    if not match:
        return None
    is_kernels = int(match[1]) < FIRST_USER_PRIORITY
    return KmsgRecord(is_kernels, int(match[2]), int(match[3]) * 1000, match[4])


class XidLines:
    """Remembers each GPU's UUID, which the driver prints only before its first Xid."""

    def __init__(self) -> None:
        self._uuids: BoundedCache[tuple[str | None, str], str] = BoundedCache(GPU_LIMIT)

    def read(
        self, message: str, time: int | None, clock: int | None, host: str | None = None
    ) -> Xid | None:
        if gpu := _GPU_AT.match(message):
            self._uuids[host, gpu[1].lower()] = gpu[2]
        match = _XID.match(message)
        if not match:
            return None
        pci, name, text = match["pci"].lower(), None, message[match.end() :][:TEXT_LIMIT].rstrip()
        pid = _number(match["pid"]) or None
        if match["process"] and (
            named := next(filter(None, (n.match(text) for n in _NAMES)), None)
        ):
            name, text = named[1] if pid else None, text[named.end() :]
        return Xid(
            time,
            pid,
            "kernel_log",
            int(match["xid"]),
            pci,
            text,
            name,
            self.uuid_of(pci, host),
            _number(match["instance"]),
            _number(match["compute"]),
            clock,
            host,
        )

    def uuid_of(self, pci: str, host: str | None = None) -> str | None:
        return self._uuids.get((host, pci))


def _number(digits: str | None) -> int | None:
    return None if digits is None else int(digits)
