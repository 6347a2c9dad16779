"""The fields that a rule may name, derived from the event classes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from msgspec import inspect

from gpuwarden.model.events import EVENT_TYPES, Event
from gpuwarden.policy.document import suggestion

Getter = Callable[[Event], Any]
ValueType = type | None

_SCALARS = {inspect.StrType: str, inspect.IntType: int, inspect.BoolType: bool}


@dataclass(frozen=True)
class Field:
    attributes: tuple[str, ...]
    type: ValueType  # of the value or, in a list, of its items; None if any
    choices: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()  # the way on into a mapping, such as `params`
    entry_type: ValueType = None  # of that mapping's values

    def getter(self) -> Getter:
        attributes, keys = self.attributes, self.keys

        def get(event: Event) -> Any:
            value: Any = event
            for attribute in attributes:
                value = getattr(value, attribute)
                if value is None:
                    return None
            for key in keys:
                value = value.get(key) if isinstance(value, dict) else None
            return value

        return get


class UnknownFieldError(LookupError):
    pass


def resolve(name: str, kinds: list[str]) -> Field:
    """The field must exist in every kind, so that no rule is silently blind to one of them."""
    return [_resolve_in(name, kind) for kind in kinds][0]  # noqa: RUF015


@cache
def fields_of(kind: str) -> dict[str, Field]:
    return {"kind": Field(("kind",), str, tuple(EVENT_TYPES))} | dict(
        _walk(inspect.type_info(EVENT_TYPES[kind]), (), ())
    )


def _resolve_in(name: str, kind: str) -> Field:
    fields = fields_of(kind)
    if name in fields:
        return fields[name]
    head, *keys = name.split(".")
    if head in fields and fields[head].type is dict and all(keys):
        return replace(fields[head], type=fields[head].entry_type, keys=tuple(keys))
    raise UnknownFieldError(f"{kind} events have no field '{name}'{suggestion(name, fields)}")


def _walk(
    info: inspect.Type, names: tuple[str, ...], attributes: tuple[str, ...]
) -> Iterator[tuple[str, Field]]:
    name = ".".join(names)
    if isinstance(info, inspect.UnionType):
        info = next(part for part in info.types if not isinstance(part, inspect.NoneType))
    if isinstance(info, inspect.ListType):
        info = info.item_type
    if isinstance(info, inspect.StructType):
        if names:
            yield name, Field(attributes, object)
        for field in info.fields:
            yield from _walk(field.type, (*names, field.encode_name), (*attributes, field.name))
    elif isinstance(info, inspect.LiteralType):
        yield name, Field(attributes, str, tuple(map(str, info.values)))
    elif isinstance(info, inspect.DictType):
        yield name, Field(attributes, dict, entry_type=_SCALARS.get(type(info.value_type)))
    elif type(info) in _SCALARS:
        yield name, Field(attributes, _SCALARS[type(info)])
