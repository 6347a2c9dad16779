"""The names and layouts of one driver version."""

import lzma
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import msgspec

from gpuwarden.driver.structs import StructReader
from gpuwarden.model.events.driver import Privilege

TABLES = Path(__file__).parent / "tables"
SUFFIX = ".json.xz"
GENERIC = "generic"

_VERSION = re.compile(r"[0-9]{2,4}(\.[0-9]{1,4}){1,2}")


class Operation(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """An escape, class, control or UVM command."""

    name: str | None  # some controls have no public name
    privilege: Privilege | None
    layouts: dict[int, int]  # size in bytes to index in Table.structs
    is_array: bool = False  # the argument is any number of that layout


class Table(msgspec.Struct, frozen=True):
    source: str
    escapes: dict[int, Operation]
    classes: dict[int, Operation]
    controls: dict[int, Operation]
    uvm: dict[int, Operation]
    statuses: dict[int, str]
    structs: list[msgspec.Raw]


@dataclass(frozen=True)
class Abi:
    name: str
    table: Table
    structs: StructReader


def is_version(text: str) -> bool:
    return _VERSION.fullmatch(text) is not None


def known_versions() -> list[str]:
    names = (path.name.removesuffix(SUFFIX) for path in TABLES.glob(f"*{SUFFIX}"))
    return sorted((name for name in names if name != GENERIC), key=_numbers)


def table_name_for(version: str | None) -> str:
    """The version's own table, else its branch's closest earlier one, else the branch's first."""
    if version is None or not is_version(version):
        return GENERIC
    wanted = _numbers(version)
    branch = [name for name in known_versions() if _numbers(name)[0] == wanted[0]]
    earlier = [name for name in branch if _numbers(name) <= wanted]
    return earlier[-1] if earlier else branch[0] if branch else GENERIC


def abi_for(version: str | None) -> Abi:
    return _load(table_name_for(version))


def table_caveat(version: str | None) -> str | None:
    """What is lost for want of the exact table, if anything."""
    name = table_name_for(version)
    if name == version:
        return None
    if name != GENERIC:
        return f"Driver {version} has no table of its own, so that of {name} is used."
    cause = (
        f"Driver {version} has no table"
        if version
        else "The driver's version is unknown (give it with --driver-version)"
    )
    return f"{cause}, so names are the latest known and some parameters are not decoded."


def implied_sizes(version: str | None) -> tuple[dict[int, int], dict[int, int]]:
    """The parameter sizes of classes and of UVM commands, which the calls do not state."""
    table = abi_for(version).table
    classes, uvm = (
        {number: size for number, operation in section.items() for size in operation.layouts}
        for section in (table.classes, table.uvm)
    )
    return classes, uvm


@lru_cache(maxsize=2)
def _load(name: str) -> Abi:
    packed = lzma.decompress((TABLES / f"{name}{SUFFIX}").read_bytes())
    table = msgspec.json.decode(packed, type=Table)
    return Abi(name, table, StructReader(table.structs))


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
