"""What each Xid means. The numbers are those of NVIDIA's nverror.h; the grouping is gpuwarden's."""

import re

from gpuwarden.model.events.faults import XidCategory

EXCEPTION, MMU_FAULT, CHANNEL_STOPPED = 13, 31, 43

_MEANINGS: dict[XidCategory, dict[int, str]] = {
    "application": {
        8: "GPU stopped processing",
        EXCEPTION: "exception in GPU code",
        MMU_FAULT: "invalid memory access",
        32: "invalid command stream",
        CHANNEL_STOPPED: "channel stopped after a fault",
        44: "fault during a context switch",
        69: "graphics class error",
        109: "context switch timed out",
        137: "NVLink privilege error",
    },
    "memory": {
        48: "double-bit ECC error",
        64: "failure to remap bad memory",
        92: "high rate of single-bit ECC errors",
        94: "contained memory error",
        95: "uncontained memory error",
        140: "unrecovered ECC error",
        171: "uncorrectable DRAM error",
        172: "uncorrectable SRAM error",
    },
    "firmware": {
        61: "microcontroller breakpoint",
        62: "microcontroller halted",
        110: "security fault",
        119: "GSP did not answer",
        120: "GSP error",
        169: "SEC2 halted",
    },
    "availability": {
        74: "NVLink error",
        79: "GPU fell off the bus",
        143: "GPU failed to initialise",
        **dict.fromkeys(range(144, 151), "NVLink error"),
        154: "recovery action changed",
        158: "fatal timeout",
        167: "fatal PCIe timeout",
    },
    "notice": {
        45: "channel torn down",
        63: "bad memory marked for remapping",
    },
}
_CATALOG: dict[int, tuple[XidCategory, str | None]] = {
    xid: (category, meaning)
    for category, meanings in _MEANINGS.items()
    for xid, meaning in meanings.items()
}
# Each is longer than a process's name can be, so that no name makes an Xid look harmless.
_HARMLESS = re.compile(r" Nonfatal +XC\d +i\d+ +Link |\) to 0x0 \(None\)$")


def classify(xid: int, text: str) -> tuple[XidCategory, str | None]:
    category, meaning = _CATALOG.get(xid, ("unknown", None))
    if category == "availability" and _HARMLESS.search(text):
        return "notice", meaning
    return category, meaning
