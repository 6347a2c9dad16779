"""One annotated dataclass field makes a flag, a GPUWARDEN_* variable and a key of the config."""

import dataclasses
import typing
from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Any, NamedTuple

VARIABLE_PREFIX = "GPUWARDEN_"
LARGEST_NUMBER = 500_000  # that many days ago is still a date


class Setting(NamedTuple):
    help: str
    metavar: str | None = None
    short: str | None = None
    minimum: int = 1  # of a number
    words: tuple[str, ...] = ()  # values of a path that name no file
    reloads: bool = False  # SIGHUP applies a change of it


class Field(NamedTuple):
    name: str
    type: Any
    default: Any
    setting: Setting

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return VARIABLE_PREFIX + self.name.upper()

    @property
    def is_list(self) -> bool:
        return typing.get_origin(self.type) is list

    @property
    def value_type(self) -> Any:
        """That of the value when it is given, or of each item of a list."""
        if self.is_list or typing.get_origin(self.type) in (UnionType, typing.Union):
            return next(part for part in typing.get_args(self.type) if part is not NoneType)
        return self.type


def fields_of(*groups: Any) -> Iterator[Field]:
    for group in groups:
        for field in dataclasses.fields(group):
            value_type, setting = typing.get_args(field.type)
            factory = field.default_factory
            default = field.default if factory is dataclasses.MISSING else factory()
            yield Field(field.name, value_type, default, setting)


def build(group: Any, values: dict[str, Any]) -> Any:
    return group(**{f.name: values[f.name] for f in fields_of(group) if f.name in values})
