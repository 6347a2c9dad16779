"""The options that several commands take."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gpuwarden.model.findings import Severity
from gpuwarden.session.analysis import Format, Options, ReportFormat
from gpuwarden.session.settings import LARGEST_NUMBER, Field, build, fields_of

Command = Callable[..., None]


def _option(field: Field) -> Any:
    setting = field.setting
    is_switch = field.type is bool
    names = [f"{field.flag}/--no-{field.flag[2:]}" if is_switch else field.flag]
    is_shown = field.default and not is_switch
    return Option(
        *names,
        *filter(None, [setting.short]),
        metavar=setting.metavar,
        help=setting.help
        + (" May be repeated." if field.is_list else "")
        + (f" The default is {field.default}." if is_shown else ""),
        show_default=False,
        case_sensitive=not issubclass(field.value_type, Enum),
        min=setting.minimum if field.value_type is int else None,
        max=LARGEST_NUMBER if field.value_type is int else None,
        # Typer's own check of a path would put a usage screen ahead of the one-sentence error.
        readable=False,
    )


def _with_flags(command: Command, fields: list[Field], replaced: list[str]) -> inspect.Signature:
    """The command's signature, with a flag for each field. None stands for a flag not given."""
    own = inspect.signature(command).parameters.values()
    flags = [
        inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[field.type | None, _option(field)],
        )
        for field in fields
    ]
    return inspect.Signature([*(kept for kept in own if kept.name not in replaced), *flags])


def with_flags(*groups: Any, only: Collection[str] | None = None) -> Callable[[Command], Command]:
    """Adds the groups' flags to a command, whose parameter `flags` gets those that were given."""
    fields = [field for field in fields_of(*groups) if only is None or field.name in only]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            flags = {field.name: arguments.pop(field.name) for field in fields}
            command(flags={k: v for k, v in flags.items() if v not in (None, [])}, **arguments)

        return _signed(wrapper, _with_flags(command, fields, ["flags"]))

    return decorate


def with_settings(command: Command) -> Command:
    """Turns each parameter whose type is a dataclass of settings into flags."""
    groups = {
        name: parameter.annotation
        for name, parameter in inspect.signature(command).parameters.items()
        if dataclasses.is_dataclass(parameter.annotation)
    }

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        flags = {field.name: arguments.pop(field.name) for field in fields_of(*groups.values())}
        given = {name: value for name, value in flags.items() if value is not None}
        command(**{name: build(group, given) for name, group in groups.items()}, **arguments)

    return _signed(wrapper, _with_flags(command, list(fields_of(*groups.values())), list(groups)))


def _signed(wrapper: Any, signature: inspect.Signature) -> Command:
    wrapper.__signature__ = signature
    wrapper.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    command: Command = wrapper
    return command


_SHARED = {field.name: _option(field) for field in fields_of(Options)}

FormatOption = Annotated[Format, Option("--format", help="Text for people, or JSON lines.")]
ReportFormatOption = Annotated[ReportFormat, _SHARED["format"]]
OutputOption = Annotated[Path | None, _SHARED["output"]]
RulesOption = Annotated[list[Path] | None, _SHARED["rules"]]
DriverVersionOption = Annotated[str | None, _SHARED["driver_version"]]
FailOnOption = Annotated[Severity | None, _SHARED["fail_on"]]
ConfigOption = Annotated[
    Path | None,
    Option(
        "--config",
        "-c",
        metavar="FILE",
        envvar="GPUWARDEN_CONFIG",
        readable=False,
        help="The daemon's TOML file.",
    ),
]
