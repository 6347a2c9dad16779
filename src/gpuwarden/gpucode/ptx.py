"""Reads the kernels of PTX text. No pattern here backtracks far, whatever the text."""

import codecs
import hashlib
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuwarden.gpucode import ptx_mix
from gpuwarden.gpucode.limits import NAME_BYTES, BadImageError, check_kernel_count
from gpuwarden.gpucode.ptx_mix import NAME
from gpuwarden.gpucode.results import Image, Kernel
from gpuwarden.gpucode.signals import signals_of, with_callees

LARGEST_SIZE = (1 << 63) - 1
HANDLE_BYTES = 8  # of a texture, surface or sampler

_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s++|//[^\r\n]*+|/\*.*?\*/)*+\.version\s++\d", re.DOTALL)
_COMMENT_OR_STRING = re.compile(r'//[^\r\n]*+|/\*.*?(?:\*/|\Z)|"[^"\n]*+"?', re.DOTALL)
_TARGET = re.compile(r"\.target\s[\w\s,]{0,200}?(?:sm|compute)_(\d{2,3}[af]?)\b", re.ASCII)
_KEYWORD = re.compile(r"\.(entry|func)\b")
_SIGNATURE = re.compile(
    r"\s*+(?:\.attribute\s*+\((?:[^()]++|\([^()]*+\))*+\)\s*+)?"
    rf"(?:\([^()]*+\)\s*+)?(?P<name>{NAME})\s*+(?:\((?P<parameters>[^()]*+)\))?"
    r"(?:\.pragma\s*+[,\s]*+;|[^{;])*+(?P<end>[{;])"
)
_BRACE = re.compile(r"[{}]")
_VARIABLES = re.compile(r"\.(shared|local)(?<![\w:]\.shared)(?<![\w:]\.local)\s++(\.[^;=]*+)")
_TYPE = re.compile(r"(?:\.v([248])\s*+)?\.(?:[bsuf]|bf)(8|16|32|64|128)(x2)?\b")
_DIMENSION = re.compile(r"\[\s*+(0[xX][0-9a-fA-F]{1,16}|[0-9]{0,19})U?\s*+\]")
_WORD = re.compile(rf"(?<![\w.$%]){NAME}")


class _Definition(NamedTuple):
    is_kernel: bool
    name: str
    parameters: str
    body: str
    preceding: str


def looks_like_ptx(start: bytes) -> bool:
    return _START.match(start) is not None


def is_utf16_ptx(start: bytes) -> bool:
    marked = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return marked and looks_like_ptx(start[2:].replace(b"\0", b""))


def read_ptx(data: bytes) -> Image:
    """As for libcuda, the text ends at the first NUL."""
    data = data.partition(b"\0")[0]
    if not looks_like_ptx(data):
        raise BadImageError("what should be PTX does not start with .version")
    text = _COMMENT_OR_STRING.sub(" ", data.decode("ascii", "replace"))
    target = _TARGET.search(text)
    if not target:
        raise BadImageError("the PTX has no .target such as sm_80")
    return Image(
        kind="ptx",
        arch=f"sm_{target[1]}",
        sha256=hashlib.sha256(data).hexdigest(),
        size=len(data),
        kernels=list(_kernels(text)),
    )


def _kernels(text: str) -> Iterator[Kernel]:
    definitions = list(_definitions(text))
    functions = {each.name: ptx_mix.read_function(each.body) for each in definitions}
    outer_shared = _variables(" ".join(each.preceding for each in definitions), "shared")
    for kernel in (each for each in definitions if each.is_kernel):
        whole = with_callees(kernel.name, functions)
        used = outer_shared.keys() & _WORD.findall(kernel.body) if outer_shared else ()
        shared = {name: outer_shared[name] for name in used} | _variables(kernel.body, "shared")
        yield Kernel(
            name=kernel.name[:NAME_BYTES],
            analysed=True,
            signals=signals_of(whole),
            registers=None,  # PTX has as many as it likes; ptxas allots the real ones
            shared_bytes=min(sum(shared.values()), LARGEST_SIZE),
            local_bytes=min(sum(_variables(kernel.body, "local").values()), LARGEST_SIZE),
            parameters=[_size(each, each) for each in kernel.parameters.split(",") if each.strip()],
            instructions=dict(whole.mix),
        )


def _definitions(text: str) -> Iterator[_Definition]:
    at = count = 0
    while keyword := _KEYWORD.search(text, at):
        signature = _SIGNATURE.match(text, keyword.end())
        if not signature:
            raise BadImageError("a PTX function's signature is cut off or damaged")
        preceding, at = text[at : keyword.start()], signature.end()
        if signature["end"] == "{":
            at = _end_of_block(text, at)
            check_kernel_count(count := count + 1)
            parameters, body = signature["parameters"] or "", text[signature.end() : at]
            yield _Definition(keyword[1] == "entry", signature["name"], parameters, body, preceding)
        elif preceding.strip():
            # A mere declaration, which must not lose the variables before it.
            yield _Definition(False, "", "", "", preceding)


def _end_of_block(text: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    raise BadImageError("the PTX is cut off inside a function")


def _variables(text: str, space: str) -> dict[str, int]:
    """Those that have a size: dynamic shared memory gets its own only at the launch."""
    sizes = {}
    for found, declaration in _VARIABLES.findall(text):
        if found == space:
            declarators = declaration.split(",")
            for declarator in declarators:
                name = _WORD.search(declarator)
                if name and (size := _size(declarators[0][:200], declarator)):
                    sizes[name[0]] = size
    return sizes


def _size(typed: str, declarator: str) -> int:
    element = HANDLE_BYTES
    if type_ := _TYPE.search(typed):
        lanes, bits, paired = type_.groups()
        element = int(lanes or 1) * int(bits) // 8 * (2 if paired else 1)
    counts = (
        int(count or "0", 16 if "x" in count.lower() else 10)
        for count in _DIMENSION.findall(declarator)[:8]
    )
    return min(element * math.prod(counts), LARGEST_SIZE)
