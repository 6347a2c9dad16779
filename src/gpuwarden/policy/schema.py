"""The fields that a rule may name, derived from the event classes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter
from typing import Any

from msgspec import inspect

from gpuwarden.model.events import EVENT_TYPES, Event
from gpuwarden.policy.document import suggestion

Getter = Callable[[Event], Any]
ValueType = type | None

# A rule's numbers are whole, also where it compares them with a fraction.
_SCALARS = {
    inspect.StrType: str,
    inspect.IntType: int,
    inspect.FloatType: int,
    inspect.BoolType: bool,
}


@dataclass(frozen=True)
class Field:
    attributes: tuple[str, ...]
    type: ValueType  # of the value or, in a list, of its items; None if any
    choices: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()  # the way on into a mapping, such as `params`
    entry_type: ValueType = None  # of that mapping's values
    listed: bool = False  # it is a list, or lies in one

    @property
    def is_scalar(self) -> bool:
        return self.type in (str, int, bool) and not self.listed

    def getter(self) -> Getter:
        attributes, keys = self.attributes, self.keys
        if len(attributes) == 1 and not keys:
            return attrgetter(*attributes)
        if keys or self.listed:
            return lambda event: _descend(event, attributes, keys)

        def get(event: Event) -> Any:
            value: Any = event
            for attribute in attributes:
                value = getattr(value, attribute)
                if value is None:
                    return None
            return value

        return get


class UnknownFieldError(LookupError):
    pass


def resolve(name: str, kinds: Sequence[str], keywords: Sequence[str] = ()) -> Field:
    """The field must exist in every kind, so that no rule is silently blind to one of them."""
    first, *others = fields = [_resolve_in(name, kind, keywords) for kind in kinds]
    if not others:
        return first
    closed = all(field.choices for field in fields)
    choices = dict.fromkeys(choice for field in fields for choice in field.choices if closed)
    return replace(first, choices=tuple(choices))


@cache
def fields_of(kind: str) -> dict[str, Field]:
    return {"kind": Field(("kind",), str, tuple(EVENT_TYPES))} | dict(
        _walk(type_of(kind), (), (), False)
    )


def type_of(kind: str) -> inspect.Type:
    return _type_infos()[kind]


@cache
def _type_infos() -> dict[str, inspect.Type]:
    # In one call, so that the structs which events share are inspected once.
    return dict(zip(EVENT_TYPES, inspect.multi_type_info(EVENT_TYPES.values()), strict=True))


def _descend(value: Any, attributes: tuple[str, ...], keys: tuple[str, ...]) -> Any:
    """A list on the way gives the list of what its items hold."""
    for depth, attribute in enumerate(attributes):
        if type(value) is list:
            return _gathered(value, attributes[depth:], keys)
        value = getattr(value, attribute)
        if value is None:
            return None
    for depth, key in enumerate(keys):
        if type(value) is not dict:
            return _gathered(value, (), keys[depth:]) if type(value) is list else None
        value = value.get(key)
    return value


def _gathered(items: list[Any], attributes: tuple[str, ...], keys: tuple[str, ...]) -> Any:
    found: list[Any] = []
    for item in items:
        value = _descend(item, attributes, keys)
        if value is not None:
            found += value if type(value) is list else [value]
    return found or None


def _resolve_in(name: str, kind: str, keywords: Sequence[str]) -> Field:
    fields = fields_of(kind)
    if name in fields:
        return fields[name]
    head, *keys = name.split(".")
    if head in fields and fields[head].type is dict and all(keys):
        return replace(fields[head], type=fields[head].entry_type, keys=tuple(keys))
    hint = suggestion(name, [*fields, *keywords])
    raise UnknownFieldError(f"{kind} events have no field '{name}'{hint}")


def _walk(
    info: inspect.Type, names: tuple[str, ...], attributes: tuple[str, ...], listed: bool
) -> Iterator[tuple[str, Field]]:
    name = ".".join(names)
    if isinstance(info, inspect.UnionType):
        info = next(part for part in info.types if not isinstance(part, inspect.NoneType))
    if isinstance(info, inspect.ListType):
        info, listed = info.item_type, True
    if isinstance(info, inspect.StructType):
        if names:
            yield name, Field(attributes, object, listed=listed)
        for field in info.fields:
            path = (*attributes, field.name)
            yield from _walk(field.type, (*names, field.encode_name), path, listed)
    elif isinstance(info, inspect.LiteralType):
        yield name, Field(attributes, str, tuple(map(str, info.values)), listed=listed)
    elif isinstance(info, inspect.DictType):
        entry_type = _SCALARS.get(type(info.value_type))
        yield name, Field(attributes, dict, entry_type=entry_type, listed=listed)
    elif type(info) in _SCALARS:
        yield name, Field(attributes, _SCALARS[type(info)], listed=listed)
