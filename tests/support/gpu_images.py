"""Small GPU images. Their headers are real; their code is filler."""

import struct

PTX = b".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry noop() { ret; }\n"


def fatbin(payload):
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(payload)) + payload


def cubin(code, tables_last=True):
    code_at, table_at = (64, 64 + len(code)) if tables_last else (64 + 128, 64)
    header = struct.pack(
        "<16sHHIQQQIHHHHHH",
        b"\x7fELF\2\1\1\x33\7",
        2,
        190,
        1,
        0,
        0,
        table_at,
        80,
        64,
        56,
        0,
        64,
        2,
        0,
    )
    table = bytes(64) + struct.pack("<IIQQQQIIQQ", 0, 1, 6, 0, code_at, len(code), 0, 0, 4, 0)
    return header + (code + table if tables_last else table + code)
