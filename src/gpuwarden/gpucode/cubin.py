"""Reads the kernels of a cubin, in either generation of its ABI."""

import hashlib
import re
import struct
from collections import defaultdict
from collections.abc import Iterator

from gpuwarden.gpucode import elf, sass
from gpuwarden.gpucode.limits import BadImageError, check_kernel_count
from gpuwarden.gpucode.results import Image, Kernel, Op
from gpuwarden.gpucode.signals import Function, signals_of, with_callees

OLD_ABI = 0x33
OLD_ABI_SPECIFIC_TARGET = 0x800
SYMBOL_FUNCTION = 2
SYMBOL_IS_KERNEL = 0x10
FORMAT_WITH_DATA = 4
FRAME_SIZE, PARAMETER, REGISTERS, LARGE_PARAMETER = 0x11, 0x17, 0x2F, 0x45
ANNOTATIONS, SPILL_OR_REFILL = 0x55, 1
DIRECT_CALLS = -1

_ATTRIBUTE = struct.Struct("<BBH")
_PAIR = struct.Struct("<Ii")
_ANNOTATION = struct.Struct("<II")
_PARAMETER = struct.Struct("<4xH2xI")
_TARGET_OPTION = re.compile(rb"-arch sm_\d+([af])\b")


def read_cubin(data: bytes, suffix: str = "") -> Image:
    """`suffix` is the a or f of the target, if a fatbin has given one."""
    cubin = elf.Cubin(data)
    flags = cubin.header.flags
    sm = (flags if cubin.header.os_abi == OLD_ABI else flags >> 8) & 0xFF
    return Image(
        kind="cubin",
        arch=f"sm_{sm}{suffix or _suffix(cubin)}",
        sha256=hashlib.sha256(data).hexdigest(),
        size=len(data),
        kernels=list(_kernels(cubin, sm)),
    )


def _suffix(cubin: elf.Cubin) -> str:
    if cubin.header.os_abi == OLD_ABI:
        return "a" if cubin.header.flags & OLD_ABI_SPECIFIC_TARGET else ""
    for note in cubin.named(b".note.nv.tkinfo\0"):
        if option := _TARGET_OPTION.search(cubin.contents(note)):
            return option[1].decode()
    return ""


def _kernels(cubin: elf.Cubin, sm: int) -> Iterator[Kernel]:
    defined = {
        index: symbol
        for index, symbol in enumerate(cubin.symbols)
        if symbol.info & 0xF == SYMBOL_FUNCTION and symbol.section
    }
    kernels = {index: each for index, each in defined.items() if each.other & SYMBOL_IS_KERNEL}
    check_kernel_count(len(kernels))
    analysed = sass.is_known(sm)
    # These sections name the code section that they describe in their `info`.
    shared = {section.info: section.size for section in cubin.named(b".nv.shared.")}
    infos = {section.info: cubin.contents(section) for section in cubin.named(b".nv.info.")}
    parameters = {index: _parameters(info) for index, info in infos.items()}
    functions = _functions(cubin, defined, infos, sm) if analysed else {}
    values = _values_by_symbol(cubin)
    for index, symbol in kernels.items():
        whole = with_callees(symbol.section, functions)
        yield Kernel(
            name=cubin.name_of(symbol),
            analysed=analysed,
            signals=signals_of(whole),
            # Older compilers give the count only in the code section's header.
            registers=values[REGISTERS].get(index, cubin.section(symbol.section).info >> 24),
            shared_bytes=shared.get(symbol.section, 0),
            local_bytes=values[FRAME_SIZE].get(index, 0),
            parameters=parameters.get(symbol.section, []),
            instructions=dict(whole.mix),
        )


def _functions(
    cubin: elf.Cubin, defined: dict[int, elf.Symbol], infos: dict[int, bytes], sm: int
) -> dict[int, Function[int]]:
    """By section: outside relocatable code, a kernel's section also holds what it calls."""
    functions = {
        index: _function(cubin.contents(cubin.section(index)), infos.get(index, b""), sm)
        for index in {symbol.section for symbol in defined.values()}
    }
    for graph in cubin.named(b".nv.callgraph\0"):
        part = DIRECT_CALLS
        for caller, callee in elf.rows(_PAIR, cubin.contents(graph)):
            if callee < 0:
                part = callee
            elif part == DIRECT_CALLS and caller in defined:
                section = defined[callee].section if callee in defined else 0
                functions[defined[caller].section].callees.add(section)
    return functions


def _function(code: bytes, info: bytes, sm: int) -> Function[int]:
    function = sass.read_function(code, sm)
    # With a store there is no signal to clear.
    if function.mix[Op.LOCAL_LOAD] and not function.mix[Op.LOCAL_STORE]:
        function.refills = sass.count_local_loads(code, _spill_offsets(info))
    return function


def _spill_offsets(info: bytes) -> Iterator[int]:
    for attribute, data in _attributes(info):
        if attribute == ANNOTATIONS:
            yield from (at for kind, at in elf.rows(_ANNOTATION, data) if kind == SPILL_OR_REFILL)


def _values_by_symbol(cubin: elf.Cubin) -> dict[int, dict[int, int]]:
    values: dict[int, dict[int, int]] = defaultdict(dict)
    for section in cubin.named(b".nv.info\0"):
        for attribute, data in _attributes(cubin.contents(section)):
            if len(data) == _PAIR.size:
                symbol, value = _PAIR.unpack(data)
                values[attribute][symbol] = value
    return values


def _parameters(info: bytes) -> list[int]:
    sizes = {}
    for attribute, data in _attributes(info):
        if attribute in (PARAMETER, LARGE_PARAMETER) and len(data) == _PARAMETER.size:
            ordinal, packed = _PARAMETER.unpack(data)
            sizes[ordinal] = packed >> 18 if attribute == PARAMETER else packed & 0xFFFF
    return [sizes[ordinal] for ordinal in sorted(sizes)]


def _attributes(info: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at + _ATTRIBUTE.size <= len(info):
        form, attribute, size = _ATTRIBUTE.unpack_from(info, at)
        at += _ATTRIBUTE.size
        if form == FORMAT_WITH_DATA:
            if at + size > len(info):
                raise BadImageError("a cubin's attributes are cut off")
            yield attribute, info[at : at + size]
            at += size
