"""Reads JSON-lines logs of an LD_PRELOAD sniffer: each ioctl's argument, before and after."""

import re
from collections.abc import Iterator
from typing import Annotated

import msgspec

from gpuwarden.model import devices
from gpuwarden.model.errors import UserError
from gpuwarden.model.records import UNKNOWN_ERROR, DriverOpen, Gap, Ioctl, Loss, Record, SourceInfo
from gpuwarden.model.text import counted
from gpuwarden.sources.stream import Stream

_Result = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
_TYPE = re.compile(r'"type"\s*:\s*"(open|ioctl)"')


class _Open(msgspec.Struct, tag="open"):
    path: str
    ret: _Result


class _Ioctl(msgspec.Struct, tag="ioctl"):
    dev: str
    req: str
    before: str
    after: str
    ret: _Result


_decode = msgspec.json.Decoder(_Open | _Ioctl).decode


def looks_like_ioctl_log(start: str) -> bool:
    return start.lstrip().startswith("{") and _TYPE.search(start) is not None


def read_ioctl_log(stream: Stream) -> Iterator[Record]:
    """Reads on past bad lines, and names the first of them at the end."""
    yield SourceInfo("ioctl_log", "envelopes")
    yield Gap(
        "This log holds only each ioctl's own argument: no parameter blocks, times, processes, "
        "containers, hooks or module loads."
    )
    bad_lines, problem = 0, ""
    for number, line in enumerate(stream.lines(), 1):
        try:
            record = None if line.isspace() else _record(_decode(line))
        except (ValueError, RecursionError) as error:
            if not bad_lines:
                problem = f"line {number} is neither an open nor an ioctl ({str(error)[:200]})"
                if not line.endswith("\n"):
                    problem = f"it is cut off in line {number}"
            bad_lines += 1
            yield Loss("bad_lines", 1)
            continue
        if record:
            yield record
    if bad_lines:
        more = f", among {counted(bad_lines, 'bad line')}" if bad_lines > 1 else ""
        raise UserError(f"{stream.name} is not a whole ioctl log: {problem}{more}.")


def _record(entry: _Open | _Ioctl) -> Record | None:
    device = (entry.path if isinstance(entry, _Open) else entry.dev).rpartition("/")[2]
    if not devices.is_driver_device(device):
        return None
    if isinstance(entry, _Open):
        return DriverOpen(None, None, device) if entry.ret >= 0 else None
    request = int(entry.req, 16) & 0xFFFFFFFF
    number, size = devices.number_and_size(device, request)
    before, after = bytes.fromhex(entry.before) or None, bytes.fromhex(entry.after) or None
    result = UNKNOWN_ERROR if entry.ret == -1 else entry.ret
    return Ioctl(None, None, device, request, number, size, result, before, after)
