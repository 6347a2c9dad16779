"""The settings of `watch`: a flag outranks a variable, which outranks the config file."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, get_args

import msgspec

from gpuwarden.audit.syntax.reader import read_file
from gpuwarden.destinations import DestinationSettings
from gpuwarden.model.errors import UserError
from gpuwarden.policy.document import Node, suggestion
from gpuwarden.session.analysis import Options
from gpuwarden.session.live import SensorOptions
from gpuwarden.session.settings import (
    LARGEST_NUMBER,
    VARIABLE_PREFIX,
    Field,
    Setting,
    build,
    fields_of,
)

FORMAT_VERSION = 1
SWITCH_WORDS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
DESTINATION_TYPES = {kind.__struct_config__.tag: kind for kind in get_args(DestinationSettings)}
SECRET_KEYS = ("token", "password")
_COMPLAINT = re.compile(r"(.*?)(?: - at `\$(.*)`)?", re.DOTALL)
_UNKNOWN_KEY = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)


@dataclass(frozen=True)
class WatchOptions:
    """The settings of `watch` alone."""

    cgroup: Annotated[Path | None, Setting("Watch only this cgroup v2 subtree.", "PATH")] = None
    node: Annotated[str | None, Setting("Call the node this, not by its hostname.", "NAME")] = None
    store: Annotated[Path | None, Setting("Keep findings in this SQLite file.", "FILE")] = None
    store_days: Annotated[int, Setting("Remove stored findings after this long.", "N")] = 30
    store_megabytes: Annotated[int, Setting("The most that the store may hold.", "N")] = 256
    capture_dir: Annotated[Path | None, Setting("Keep a rolling capture here.", "FOLDER")] = None
    capture_megabytes: Annotated[int, Setting("The most that it may hold.", "N")] = 256
    listen: Annotated[
        str | None,
        Setting("Serve metrics and health. A port alone is on loopback.", "[ADDRESS:]PORT"),
    ] = None
    pin: Annotated[bool, Setting("Go on enforcing after gpuwarden ends, until 'unpin'.")] = False


GROUPS = (WatchOptions, Options, SensorOptions)
FIELDS = {field.name: field for field in fields_of(*GROUPS)}


@dataclass(frozen=True)
class Config:
    path: Path | None
    watching: WatchOptions
    options: Options
    sensing: SensorOptions
    destinations: list[DestinationSettings]
    disabled: frozenset[str]  # the names of the other destinations
    keys: frozenset[str]  # those that the file sets

    @property
    def is_daemon(self) -> bool:
        own = self.watching
        return any((self.path, own.store, own.capture_dir, own.listen))

    def values(self) -> dict[str, Any]:
        return vars(self.watching) | vars(self.options) | vars(self.sensing)


def load(path: Path | None, flags: Mapping[str, Any], environment: Mapping[str, str]) -> Config:
    values: dict[str, Any] = {}
    destinations: list[DestinationSettings] = []
    disabled: frozenset[str] = frozenset()
    entries = _entries(path) if path else {}
    for name, node in entries.items():
        if path and name in FIELDS:
            values[name] = _from_file(FIELDS[name], node, path.absolute().parent)
    if listed := entries.get("destinations"):
        destinations, disabled = _destinations(listed)
    for field in FIELDS.values():
        if text := environment.get(field.variable, "").strip():
            values[field.name] = _from_variable(field, text)
    values |= flags
    if listed and destinations and not values.get("store"):
        raise listed.error("destinations need a 'store', in which findings wait for them.")
    watching, options, sensing = (build(group, values) for group in GROUPS)
    return Config(path, watching, options, sensing, destinations, disabled, frozenset(entries))


def require_whole(before: Config, after: Config) -> None:
    """A file that is empty or half written is valid TOML, so omitting a thing never removes it."""
    doubt = f"{after.path} may be cut short, since it no longer has"
    named = {settings.name for settings in after.destinations} | after.disabled
    for settings in before.destinations:
        if settings.name not in named:
            raise UserError(
                f"{doubt} the destination '{settings.name}'. To stop that one, give it "
                "enabled = false, or restart."
            )
    for name, field in FIELDS.items():
        if field.setting.reloads and name in before.keys - after.keys and before.values()[name]:
            raise UserError(f"{doubt} '{name}'. To have none, write {name} = [], or restart.")


def misspelt_variables(environment: Mapping[str, str]) -> Iterator[str]:
    """Only warnings: Kubernetes sets variables that start with the name of each Service."""
    known = [name.upper() for name in (*FIELDS, "config", "debug")]
    for variable in sorted(environment):
        name = variable.removeprefix(VARIABLE_PREFIX)
        if name != variable and name not in known:
            for close in difflib.get_close_matches(name.upper(), known, n=1, cutoff=0.8):
                yield f"{variable} is ignored; did you mean {VARIABLE_PREFIX}{close}?"


def _entries(path: Path) -> dict[str, Node]:
    parsed = read_file(os.fspath(path), allow_pipe=False)
    if not parsed.is_toml:
        raise UserError(f'{path} is not TOML, whose lines are like: store = "findings.db".')
    root = parsed.documents[0]
    # First, since a later format may have other keys.
    version = root.mapping("the config").get("version")
    if version and version.number("'version'", 1, LARGEST_NUMBER) != FORMAT_VERSION:
        raise version.error(f"this release reads only configs of version {FORMAT_VERSION}.")
    return root.mapping("the config", [*FIELDS, "destinations", "version"])


def _from_file(field: Field, node: Node, folder: Path) -> Any:
    values = [_value(field, item) for item in (node.items() if field.is_list else [node])]
    # A cgroup's path is not that of a file.
    if field.value_type is Path and field.name != "cgroup":
        values = [v if str(v) in field.setting.words else folder / v for v in values]
    return values if field.is_list else values[0]


def _from_variable(field: Field, text: str) -> Any:
    def typed(word: str) -> Node:
        value: str | int = word
        if field.value_type is bool:
            value = SWITCH_WORDS.get(word.lower(), word)
        elif field.value_type is int and re.fullmatch(r"[0-9]{1,18}", word):
            value = int(word)
        return Node(value, field.variable)

    if field.is_list:
        return [_value(field, typed(word)) for word in text.split(",") if word.strip()]
    return _value(field, typed(text))


def _value(field: Field, node: Node) -> Any:
    kind, what = field.value_type, f"'{field.name}'"
    if kind is bool:
        return node.flag(what)
    if kind is int:
        return node.number(what, field.setting.minimum, LARGEST_NUMBER)
    if issubclass(kind, Enum):
        return kind(node.choice(what, [member.value for member in kind]))
    if field.name == "listen" and type(node.value) is int:
        return str(node.value)
    if "\0" in (text := node.text(what)):
        raise node.error(f"{what} must not hold a NUL character.")
    return kind(text)


def _destinations(listed: Node) -> tuple[list[DestinationSettings], frozenset[str]]:
    """Those that are enabled, and the names of the others."""
    if not isinstance(listed.value, list):
        raise listed.error("each destination starts with [[destinations]], in double brackets.")
    found: dict[str, DestinationSettings] = {}
    disabled = set()
    for node in listed.value:
        settings = _destination(node)
        if settings.name in found:
            raise node.error(f"two destinations are called '{settings.name}'; give each a 'name'.")
        found[settings.name] = settings
        switch = node.mapping("a destination").get("enabled")
        if switch and not switch.flag("'enabled'"):
            disabled.add(settings.name)
    return [found[name] for name in found if name not in disabled], frozenset(disabled)


def _destination(node: Node) -> DestinationSettings:
    entries = node.mapping("a destination")
    if "type" not in entries:
        raise node.error(f"a destination needs a 'type': {', '.join(DESTINATION_TYPES)}.")
    name = entries["type"].choice("type of destination", DESTINATION_TYPES)
    kind = DESTINATION_TYPES[name]
    keys = ["type", "enabled", *kind.__struct_fields__]
    for key, child in entries.items():
        if key not in keys:
            is_stray = key in FIELDS
            end = "; move it above the first table." if is_stray else suggestion(key, keys)
            raise child.error(f"a destination of type {name} has no key '{key}'{end}")
        if key in SECRET_KEYS and not isinstance(child.value, dict):
            raise child.error(
                f"""'{key}' is a secret, so write {{ file = "PATH" }} or {{ env = "NAME" }}."""
            )
    values = {key: value for key, value in node.plain().items() if key != "enabled"}
    try:
        # Not strict, since the reader hands fractions over as text.
        settings: DestinationSettings = msgspec.convert(values | {"type": name}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise _placed(str(error), node) from error
    return settings


def _placed(complaint: str, node: Node) -> UserError:
    """Words msgspec's complaint, at the line that it is about."""
    match = _COMPLAINT.fullmatch(complaint)
    assert match
    problem, keys = match[1], re.findall(r"\.(\w+)", match[2] or "")
    unknown = _UNKNOWN_KEY.fullmatch(problem)
    for key in (*keys, *(unknown.groups() if unknown else ())):
        node = node.value.get(key, node) if isinstance(node.value, dict) else node
    what = f"'{'.'.join(keys)}'" if keys else "this destination"
    if unknown:
        return node.error(f"{what} has no key '{unknown[1]}'.")
    problem = problem.replace("Object missing required field", "It lacks").replace("`", "'")
    return node.error(f"{what} is wrong: {problem[:1].lower()}{problem[1:]}.")
