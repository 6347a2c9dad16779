"""Reads YAML into plain values that remember where they stood, for errors with a line."""

import codecs
import difflib
import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuwarden.model.errors import UserError, reason

SIZE_LIMIT = 1 << 20
DEPTH_LIMIT = 32
VALUE_LIMIT = 100_000  # after aliases are expanded
NUMBER_BITS_LIMIT = 512
_CONVERTED_TAGS = tuple(f"tag:yaml.org,2002:{name}" for name in ("int", "bool", "null"))
_TEXT_TAGS = tuple(f"tag:yaml.org,2002:{name}" for name in ("str", "float", "timestamp", "value"))
_BEYOND_UNICODE = re.compile(rb"\\U(?!000|0010)[0-9a-fA-F]{8}")
_MERGE_TAG = "tag:yaml.org,2002:merge"


@dataclass(frozen=True)
class Node:
    value: "dict[str, Node] | list[Node] | str | int | bool | None"
    place: str
    key_place: str | None = None

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.place}: {_clipped(problem)}")

    def key_error(self, problem: str) -> UserError:
        return UserError(f"{self.key_place or self.place}: {_clipped(problem)}")

    def mapping(self, what: str, allowed: Iterable[str] | None = None) -> "dict[str, Node]":
        if not isinstance(self.value, dict):
            raise self.error(f"{what} must be a mapping.")
        for key, child in self.value.items():
            if allowed is not None and key not in allowed:
                raise child.key_error(f"{what} has no key '{key}'{suggestion(key, allowed)}")
        return self.value

    def items(self) -> "list[Node]":
        """A lone value stands for a list of one."""
        return self.value if isinstance(self.value, list) else [self]

    def some_items(self) -> "list[Node]":
        if not self.items():
            raise self.error("this list must not be empty.")
        return self.items()

    def flag(self, what: str) -> bool:
        if not isinstance(self.value, bool):
            raise self.error(f"{what} takes true or false.")
        return self.value

    def number(self, what: str, lowest: int, highest: int) -> int:
        if type(self.value) is not int or not lowest <= self.value <= highest:
            raise self.error(f"{what} takes a whole number from {lowest:,} to {highest:,}.")
        return self.value

    def text(self, what: str) -> str:
        if not isinstance(self.value, str) or not self.value.strip():
            raise self.error(f"{what} must be text.")
        return self.value.strip()

    def choice(self, what: str, choices: Iterable[str]) -> str:
        text = self.text(what)
        if text.lower() not in choices:
            raise self.error(f"'{text}' is not a known {what}{suggestion(text, choices)}")
        return text.lower()

    def size(self) -> int:
        """How many values it holds, itself included."""
        if isinstance(self.value, dict):
            return 1 + sum(map(Node.size, self.value.values()))
        return 1 + sum(map(Node.size, self.value)) if isinstance(self.value, list) else 1

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain() for child in self.value]
        return self.value


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """The end of a sentence about a wrong name."""
    names = list(choices)
    close = difflib.get_close_matches(wrong, names, n=1)
    if close:
        return f"; did you mean '{close[0]}'?"
    return f"; use one of {', '.join(names)}." if len(names) <= 12 else "."


def read_documents(path: Path, what: str = "rule") -> list[Node]:
    try:
        with path.open("rb") as file:
            data = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise UserError(f"Cannot read the {what}s in {path}: {reason(error)}.") from error
    if len(data) > SIZE_LIMIT:
        raise UserError(f"{path} is larger than the 1 MiB that a {what} file may have.")
    return parse_documents(data, path)


def parse_documents(data: bytes, path: Path) -> list[Node]:
    # Imported here, since a start with only the built-in rules needs none of it.
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    from gpuwarden.policy.bounded_yaml import bounded_yaml

    # The parser takes ten seconds to count that far.
    if data.count(b"\n") + data.count(b",") > VALUE_LIMIT:
        raise UserError(f"{path} has more than {VALUE_LIMIT:,} values, or lines and commas.")
    yaml = bounded_yaml(str(path), DEPTH_LIMIT, VALUE_LIMIT)
    data = data.replace(b"\n" + codecs.BOM_UTF8, b"\n")  # files joined with cat keep their marks
    try:
        with warnings.catch_warnings(action="ignore"):  # such as for an anchor that is used again
            roots = list(yaml.compose_all(data))
        converter = _Converter(path, yaml.constructor.construct_object)
        documents = [converter.convert(root, 0) for root in roots]
    except MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line}: this is not valid YAML ({error.problem}).") from error
    except (YAMLError, AssertionError) as error:  # ruamel asserts on an unknown %YAML version
        raise UserError(f"{path} is not YAML text in UTF-8 or UTF-16.") from error
    except (ValueError, OverflowError) as error:  # ruamel hands any \U escape to chr()
        escape = _BEYOND_UNICODE.search(data)
        number = data.count(b"\n", 0, escape.start() if escape else 0) + 1
        raise UserError(
            f"{path}:{number}: this is not valid YAML (a value is out of range)."
        ) from error
    except RecursionError as error:
        raise UserError(f"{path} is nested more than {DEPTH_LIMIT} levels deep.") from error
    return [document for document in documents if document.value is not None]


def _clipped(problem: str) -> str:
    """An error quotes the value, which may be as long as the file."""
    return problem if len(problem) <= 2000 else f"{problem[:300]}...{problem[-700:]}"


def read_own_documents(path: Path) -> list[Node]:
    """For the package's own files, with libyaml, which is twenty times as fast.

    Users' files never go this way: libyaml reads YAML 1.1, and recurses without a limit.
    """
    try:
        from yaml import CSafeLoader, compose_all
        from yaml.constructor import SafeConstructor
    except ImportError:  # PyYAML can be built without libyaml
        return read_documents(path)
    converter = _Converter(path, SafeConstructor().construct_object)
    return [converter.convert(root, 0) for root in compose_all(path.read_bytes(), CSafeLoader)]


class _Converter:
    """Takes the nodes of either YAML library."""

    def __init__(self, path: Path, construct: Callable[[Any], Any]) -> None:
        self._path = str(path)
        self._construct = construct
        self._values = 0

    def convert(self, node: Any, depth: int, key_place: str | None = None) -> Node:
        place = self._place(node)
        self._values += 1
        if depth > DEPTH_LIMIT:
            raise UserError(f"{place}: this is nested more than {DEPTH_LIMIT} levels deep.")
        if self._values > VALUE_LIMIT:
            raise UserError(f"{self._path} expands to more than {VALUE_LIMIT:,} values.")
        if node.id == "sequence":
            return Node([self.convert(item, depth + 1) for item in node.value], place, key_place)
        if node.id == "mapping":
            return Node(self._mapping(node, depth), place, key_place)
        return Node(self._scalar(node), place, key_place)

    def _mapping(self, node: Any, depth: int) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        entries: dict[str, Node] = {}
        for key, value in node.value:
            place = self._place(key)
            if key.id != "scalar":
                raise UserError(f"{place}: a key must be text; quote a value that starts with {{.")
            if key.value in entries:
                raise UserError(f"{place}: the key '{key.value}' is given twice.")
            child = self.convert(value, depth + 1, place)
            if key.tag == _MERGE_TAG:
                for source in child.items():
                    merged = source.mapping("what is merged") | merged
            else:
                entries[key.value] = child
        return merged | entries

    def _scalar(self, node: Any) -> str | int | bool | None:
        if node.tag in _TEXT_TAGS:
            # A YAML escape can name half a surrogate pair, which no output can carry.
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if node.tag not in _CONVERTED_TAGS:
            raise UserError(f"{self._place(node)}: the YAML tag {node.tag} is not supported.")
        try:
            value: int | bool | None = self._construct(node)
        except (ValueError, KeyError, IndexError) as error:
            raise UserError(f"{self._place(node)}: this value does not fit its type.") from error
        if value and value.bit_length() > NUMBER_BITS_LIMIT:
            raise UserError(f"{self._place(node)}: this number is too large; put text in quotes.")
        return value

    def _place(self, node: Any) -> str:
        return f"{self._path}:{node.start_mark.line + 1}"
