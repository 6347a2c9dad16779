"""Classifies machine code by opcode, with no disassembler.

NVIDIA does not document the encoding. From sm_70 an instruction has 16 bytes: bits 0-8 name the
operation, 9-11 the form of its operands, and 12-15 its predicate. The numbers here were read off
nvdisasm's listings, and bench/gpu_code.py checks them against those.
"""

from collections.abc import Iterable
from functools import cache

from gpuwarden.gpucode.results import Op
from gpuwarden.gpucode.signals import Function

FIRST_KNOWN_SM, LAST_KNOWN_SM = 70, 121
INSTRUCTION_SIZE = 16
NEVER = 0xF  # the predicate of the dummy loads around asynchronous copies
NOP = 0x118
SHIFT_BY_CONSTANT = 0x819
CALLS_BY_REGISTER = (0x343, 0x344)
WRAP_BYTE, WRAP_BIT = 9, 0x08

# fmt: off
OPERATIONS: dict[Op, dict[str, int]] = {
    Op.FLOAT: {
        "FSEL": 0x008, "FMNMX": 0x009, "FSET": 0x00A, "FSETP": 0x00B, "FMUL": 0x020,
        "FADD": 0x021, "FFMA": 0x023, "DMUL": 0x028, "DADD": 0x029, "DSETP": 0x02A,
        "DFMA": 0x02B, "HADD2": 0x030, "HFMA2": 0x031, "HMUL2": 0x032, "HSET2": 0x033,
        "HSETP2": 0x034, "F2FP": 0x03E, "HMNMX2": 0x040, "F2IP": 0x043, "I2FP": 0x045,
        "FFMA2": 0x049, "FADD2": 0x04B, "FMNMX3": 0x076, "FCHK": 0x102, "F2F": 0x104,
        "F2I": 0x105, "I2F": 0x106, "FRND": 0x107, "MUFU": 0x108, "F2F.64": 0x110,
        "F2I.64": 0x111, "I2F.64": 0x112, "FRND.64": 0x113,
    },
    Op.TENSOR: {
        "IMMA": 0x037, "HMMA": 0x03C, "DMMA": 0x03F, "QMMA": 0x07A, "OMMA": 0x07F,
        "UTCHMMA": 0x1EA, "HGMMA": 0x1F0, "IGMMA": 0x1F1, "QGMMA": 0x1F3,
    },
    Op.INTEGER: {
        "ISETP": 0x00C, "VIMNMX3": 0x00F, "IADD3": 0x010, "LEA": 0x011, "IABS": 0x013,
        "IMNMX": 0x017, "IMAD": 0x024, "IMAD.WIDE": 0x025, "IDP": 0x026, "IMAD.HI": 0x027,
        "IADD": 0x035, "VIADD": 0x036, "VIADDMNMX": 0x046, "VIMNMX": 0x048,
    },
    Op.LOGIC: {"LOP3": 0x012, "PRMT": 0x016},
    Op.SHIFT: {"SHF": 0x019},
    Op.GLOBAL_LOAD: {"LDG": 0x181, "LDG.256": 0x17E},
    Op.GLOBAL_STORE: {
        "STG": 0x186, "STG.256": 0x17F, "RED": 0x18E, "ATOMG.F": 0x1A3, "REDG": 0x1A6,
        "ATOMG": 0x1A8, "ATOMG.CAS": 0x1A9, "UTMASTG": 0x1B5,
    },
    Op.SHARED_LOAD: {"LDS": 0x184, "LDSM": 0x03B},
    # With all else that can write there: copies, barriers, and stores from another block.
    Op.SHARED_STORE: {
        "STS": 0x188, "STSM": 0x044, "ATOMS": 0x18C, "ATOMS.CAS": 0x18D, "SYNCS": 0x1A7,
        "LDGSTS": 0x1AE, "SYNCS.CCTL": 0x1B1, "SYNCS.EXCH": 0x1B2, "UTMALDG": 0x1B4,
        "UBLKCP": 0x1BA, "STAS": 0x1BD, "REDAS": 0x1BE, "UBLKRED": 0x1BB,
        "UGETNEXTWORKID": 0x1CA, "UMEMSETS": 0x1CB,
    },
    Op.LOCAL_LOAD: {"LDL": 0x183},
    Op.LOCAL_STORE: {"STL": 0x187},
    Op.GENERIC_LOAD: {"LD": 0x180},
    Op.GENERIC_STORE: {"ST": 0x185, "ATOM": 0x18A, "ATOM.CAS": 0x18B, "ATOM.F": 0x1A2},
}
# fmt: on
# Numbers that mean something else on some targets.
REUSED = (
    (range(70, 80), 0x036, Op.TENSOR),  # HMMA
    (range(80, 100), 0x035, Op.FLOAT),  # HFMA2.MMA
    (range(100, 120), 0x04A, Op.FLOAT),  # FMUL2
)

# Python is too slow to visit each instruction. So each byte that matters is sliced out as a column,
# and translated to a mask. ANDing the columns, as long integers, then decodes all of them at once.

# Numbered from 1, in four bits. 0 stands for an instruction that is not counted.
_NUMBERED: list[Op] = [op for op in Op if op != Op.ROTATE]
_ROTATES, _CALLS = 1, 2


def _flags(byte: int, shift: int, mask: int) -> int:
    rotates = byte & mask == SHIFT_BY_CONSTANT >> shift & mask
    calls = any(byte & mask == call >> shift & mask for call in CALLS_BY_REGISTER)
    return _ROTATES * rotates | _CALLS * calls


_HALF_BY_SECOND = bytes(0 if b >> 4 == NEVER else 0xF0 if b & 1 else 0x0F for b in range(256))
_EITHER_HALF = bytes(b >> 4 | b & 0xF for b in range(256))
_FLAGS_BY_FIRST = bytes(_flags(b, 0, 0xFF) for b in range(256))
_FLAGS_BY_SECOND = bytes(0 if b >> 4 == NEVER else _flags(b, 8, 0x0F) for b in range(256))
_FLAGS_BY_WRAP = bytes(_CALLS | _ROTATES * bool(b & WRAP_BIT) for b in range(256))


def is_known(sm: int) -> bool:
    return FIRST_KNOWN_SM <= sm <= LAST_KNOWN_SM


def read_function(code: bytes, sm: int) -> Function[int]:
    count = len(code) // INSTRUCTION_SIZE
    end = count * INSTRUCTION_SIZE
    first, second = code[0:end:INSTRUCTION_SIZE], code[1:end:INSTRUCTION_SIZE]
    halves = _mask(first, _halves_by_first(sm)) & _mask(second, _HALF_BY_SECOND)
    numbers = halves.to_bytes(count).translate(_EITHER_HALF)
    function: Function[int] = Function()
    for number, op in enumerate(_NUMBERED, 1):
        if number in numbers:
            function.mix[op] = numbers.count(number)
    if flagged := _mask(first, _FLAGS_BY_FIRST) & _mask(second, _FLAGS_BY_SECOND):
        flagged &= _mask(code[WRAP_BYTE:end:INSTRUCTION_SIZE], _FLAGS_BY_WRAP)
    if flagged:
        flags = flagged.to_bytes(count)
        function.calls_unknown_code = _CALLS in flags
        function.mix[Op.ROTATE] = flags.count(_ROTATES)
        function.mix[Op.SHIFT] -= function.mix[Op.ROTATE]
    return function


def count_local_loads(code: bytes, offsets: Iterable[int]) -> int:
    """How many of the instructions at these offsets are that."""
    starts = {at for at in offsets if at % INSTRUCTION_SIZE == 0}
    named = (
        code[at : at + INSTRUCTION_SIZE] for at in starts if at + INSTRUCTION_SIZE <= len(code)
    )
    return read_function(b"".join(named), FIRST_KNOWN_SM).mix[Op.LOCAL_LOAD]


def _mask(column: bytes, table: bytes) -> int:
    return int.from_bytes(column.translate(table))


@cache
def _halves_by_first(sm: int) -> bytes:
    """For each first byte, the number of its class if bit 8 is clear, and above it if it is set."""
    classes = {opcode: op for op, named in OPERATIONS.items() for opcode in named.values()}
    classes |= {opcode: op for targets, opcode, op in REUSED if sm in targets}
    numbers = [_NUMBERED.index(classes.get(opcode, Op.OTHER)) + 1 for opcode in range(512)]
    numbers[NOP] = 0
    return bytes(numbers[byte] | numbers[0x100 | byte] << 4 for byte in range(256))
