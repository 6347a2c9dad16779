"""Makes and changes records by their types, since random bytes seldom decode as one."""

import random
from functools import cache
from typing import get_args

import msgspec
from msgspec import inspect

from gpuwarden.model.records import End, Record

TYPES = [kind for kind in get_args(Record) if kind is not End]
NUMBERS = (0, 1, 1, 1, 2, 7, -1, -4095, 255, 2**31, 2**32 - 1, 2**63 - 1, -(2**63), 2**64 - 1)
TEXTS = (
    *("", "a", "/", "/etc/passwd", "nvidiactl", "nvidia0", "nvidia-uvm", "create", "node"),
    *("\0", "\x1b[2J\n", "{x}", "*", "\u202e\U0010ffff", "580.126.20", "_ZN1aE", "x" * 5000),
)


def record(rng: random.Random, kind=None):
    return _value(_info(kind or rng.choice(TYPES)), rng)


def changed(original, rng: random.Random):
    fields = _info(type(original)).fields
    if not fields:
        return original
    field = rng.choice(fields)
    old = getattr(original, field.name)
    if isinstance(old, bytes) and old and rng.random() < 0.8:
        at = rng.randrange(len(old))
        new = old[:at] + rng.choice((b"\0", b"\1", b"\xff" * 4, rng.randbytes(1))) + old[at + 1 :]
        new = new[: len(old)]
    else:
        new = _value(field.type, rng)
    return msgspec.structs.replace(original, **{field.name: new})


_info = cache(inspect.type_info)


def _value(info, rng):
    def several(item):
        return [_value(item, rng) for _ in range(rng.randrange(3))]

    match info:
        case inspect.StructType():
            return info.cls(**{field.name: _value(field.type, rng) for field in info.fields})
        case inspect.UnionType():
            return _value(rng.choice(info.types), rng)
        case inspect.LiteralType():
            return rng.choice(info.values)
        case inspect.IntType():
            low = -(2**63) if info.ge is None else info.ge
            return min(max(rng.choice(NUMBERS), low), 2**64 - 1 if info.le is None else info.le)
        case inspect.StrType():
            return rng.choice(TEXTS)[: info.max_length]
        case inspect.BytesType():
            return rng.randbytes(rng.choice((0, 1, 16, 32, 48, 256)))
        case inspect.BoolType():
            return rng.random() < 0.5
        case inspect.ListType():
            return several(info.item_type)
        case inspect.VarTupleType():
            return tuple(several(info.item_type))
        case inspect.TupleType():
            return tuple(_value(item, rng) for item in info.item_types)
        case inspect.FloatType():
            return rng.choice((0.0, 1.5, 1e300))
        case inspect.DictType():
            return {key: _value(info.value_type, rng) for key in several(info.key_type)}
        case inspect.NoneType():
            return None
    raise NotImplementedError(info)
