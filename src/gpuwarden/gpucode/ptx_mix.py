"""Classifies the instructions in the body of a PTX function."""

import re
from collections import Counter
from functools import lru_cache

from gpuwarden.gpucode.results import Op
from gpuwarden.gpucode.signals import Function

NAME = r"[A-Za-z_$%][\w$]*+"

# Directives start with a dot and registers with %, so any other dotted word is an instruction.
_INSTRUCTION = re.compile(
    r"(?<![\w.$%])(?:[a-z][a-z0-9]*+(?:\s*+\.[\w:]++)++|(?:bra|call|exit|ret|trap)\b)"
)
_CALL = re.compile(
    rf"call(?<![\w.$%]call)(?:\s*+\.uni)?(?![\w$])\s*+(?:\([^()]*+\)\s*+,\s*+)?({NAME})"
)
_CONSTANT_ROTATE = re.compile(r"shf\.[lr]\.wrap\.b32[^;,]*+,[^;,]*+,[^;,]*+,\s*+\d")
# PTX has no 64-bit rotate, so compilers shift one value both ways.
_WIDE_ROTATE = re.compile(
    r"shl\.b64[^;,]*+,([^;,]{1,64}+),\s*+(\d\d?);\s*+shr\.[bu]64[^;,]*+,\1,\s*+(\d\d?);"
)
_FLOAT_TYPE = re.compile(r"b?f16|[ft]f?32|f64|e\dm\d")

_LOADS = {"global": Op.GLOBAL_LOAD, "shared": Op.SHARED_LOAD, "local": Op.LOCAL_LOAD}
_STORES = {"global": Op.GLOBAL_STORE, "shared": Op.SHARED_STORE, "local": Op.LOCAL_STORE}
_SPACES = {*_LOADS, "param", "const"}
_BY_NAME = {
    name: op
    for op, names in {
        Op.SHARED_LOAD: "ldmatrix",
        Op.SHARED_STORE: "stmatrix mbarrier clusterlaunchcontrol",
        Op.TENSOR: "mma wmma wgmma tcgen05",
        Op.LOGIC: "and or xor not lop3 prmt",
        Op.SHIFT: "shl shr shf",
        Op.INTEGER: "add addc sub subc mul mul24 mad madc mad24 div rem abs neg min max setp dp4a",
        Op.OTHER: "mov selp shfl tex",
    }.items()
    for name in names.split()
}


def read_function(body: str) -> Function[str]:
    function = Function(callees=set(_CALL.findall(body)))
    for instruction, count in Counter(_INSTRUCTION.findall(body)).items():
        function.mix[_classify("".join(instruction.split()))] += count
    rotates = len(_CONSTANT_ROTATE.findall(body))
    # Each counts twice, as it does in machine code.
    rotates += sum(
        2 for _, left, right in _WIDE_ROTATE.findall(body) if int(left) + int(right) == 64
    )
    function.mix[Op.ROTATE] += rotates
    function.mix[Op.SHIFT] -= rotates
    return function


@lru_cache(maxsize=4096)
def _classify(instruction: str) -> Op:
    name, *modifiers = (part.partition("::")[0] for part in instruction.split("."))
    # A copy names its destination first.
    space = next((each for each in modifiers if each in _SPACES), None)
    if name in ("ld", "ldu") or instruction.startswith("wmma.load"):
        return _LOADS.get(space, Op.OTHER) if space else Op.GENERIC_LOAD
    if name in ("st", "atom", "red") or instruction.startswith("wmma.store"):
        return _STORES.get(space, Op.OTHER) if space else Op.GENERIC_STORE
    if name == "cp" or instruction.startswith("tcgen05.alloc"):
        return _STORES.get(space or "", Op.OTHER)
    op = _BY_NAME.get(name)
    if op in (None, Op.INTEGER) and any(map(_FLOAT_TYPE.match, modifiers)):
        return Op.FLOAT
    return op or Op.OTHER
