"""Parses TOML, and finds the line of each key, which the standard parser forgets."""

import re
import tomllib
from collections.abc import Iterator
from typing import Any

from gpuwarden.model.errors import UserError
from gpuwarden.policy.document import DEPTH_LIMIT, Node

Keys = tuple[str | int, ...]  # a number is a place in an array of tables

# Strings and comments are taken whole, since a bracket or a line break in them means nothing.
_TOKEN = re.compile(
    r'"""(?:[^\\]|\\.)*?(?:"{3,5}|\\?\Z)'
    r"|'''.*?(?:'{3,5}|\Z)"
    r'|"(?:[^"\\\n]|\\[^\n])*+"?'
    r"|'[^'\n]*+'?|#[^\n]*+|[][{}.,=\n]",
    re.DOTALL,
)
_POSITION = re.compile(r" \(at (?:line ([0-9]+), column [0-9]+|end of document)\)$")


def parse_toml(text: str, name: str) -> Node:
    statements = list(_statements(text, name))
    try:
        root = tomllib.loads(text)
    except ValueError as error:
        position = _POSITION.search(str(error))
        # Whatever is still open at the end began in the last statement.
        line = position[1] if position and position[1] else statements[-1][0]
        problem = _POSITION.sub("", str(error))
        problem = problem[:1].lower() + problem[1:]
        raise UserError(f"{name}:{line}: this is not valid TOML ({problem}).") from error
    lines: dict[Keys, int] = {}
    table: Keys = ()
    latest: dict[Keys, int] = {}  # of each array of tables
    for number, statement in statements:
        if not statement.lstrip().startswith("["):
            for keys in _keys(tomllib.loads(statement), table):
                lines.setdefault(keys, number)
            continue
        *_, header = _keys(tomllib.loads(statement), ())
        table = ()
        for depth, key in enumerate(header, 1):
            table = (*table, key)
            lines.setdefault(table, number)
            if depth == len(header) and statement.lstrip().startswith("[["):
                latest[table] = latest.get(table, -1) + 1
            if table in latest:
                table = (*table, latest[table])
                lines.setdefault(table, number)

    def convert(value: Any, keys: Keys) -> Node:
        if isinstance(value, dict):
            value = {key: convert(child, (*keys, key)) for key, child in value.items()}
        elif isinstance(value, list):
            value = [
                convert(child, (*keys, index) if keys in latest else keys)
                for index, child in enumerate(value)
            ]
        elif not isinstance(value, str | int):
            value = str(value)
        return Node(value, f"{name}:{lines.get(keys, 1)}")

    return convert(root, ())


def _statements(text: str, name: str) -> Iterator[tuple[int, str]]:
    """Also bounds nesting, by brackets or by dotted keys, before the parser can be slowed by it."""
    first = line = 1
    start = 0
    levels = [0]  # the dots of the current key, for each open bracket
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token in ("[", "{"):
            levels.append(0)
        elif token in ("]", "}") and len(levels) > 1:
            levels.pop()
        elif token == ".":
            levels[-1] += 1
        elif token in (",", "\n"):
            levels[-1] = 0
        if len(levels) + sum(levels) > DEPTH_LIMIT:
            raise UserError(f"{name}:{line}: this is nested more than {DEPTH_LIMIT} levels deep.")
        line += token.count("\n")
        if token == "\n" and len(levels) == 1:
            if statement := text[start : match.end()].strip():
                yield first, statement
            first, start = line, match.end()
    if text[start:].strip():
        yield first, text[start:]


def _keys(table: dict[str, Any], prefix: Keys) -> Iterator[Keys]:
    for key, value in table.items():
        yield (*prefix, key)
        if isinstance(value, dict):
            yield from _keys(value, (*prefix, key))
