"""Parses JSON with comments, keeping each value's line. The standard parser does neither."""

import json
import re
from collections.abc import Iterator

from gpuwarden.model.errors import UserError
from gpuwarden.policy.document import DEPTH_LIMIT, VALUE_LIMIT, Node

FILLER = r"(?:\s++|(?://|\#)[^\n]*+|/\*(?s:.*?)\*/)*+"
_TOKEN = re.compile(FILLER + r'("(?:[^"\\\n]|\\.)*+"|[-+.\w]++|.|\Z)')
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_LITERALS = {"true": True, "false": False, "null": None}


def parse_json(text: str, name: str) -> Node:
    return _Parser(text.rstrip(), name).document()


class _Parser:
    def __init__(self, text: str, name: str) -> None:
        self._text = text
        self._name = name
        self._token = ""
        self._line = 1
        self._end = 0
        self._values = 0

    def document(self) -> Node:
        self._advance()
        root = self._value(0)
        if self._token:
            raise self._expected("the end of the file")
        return root

    @property
    def _place(self) -> str:
        return f"{self._name}:{self._line}"

    def _advance(self) -> None:
        match = _TOKEN.match(self._text, self._end)
        assert match, "the pattern takes any character, and the end"
        self._line += self._text.count("\n", self._end, match.end())
        self._token, self._end = match[1], match.end()

    def _value(self, depth: int, key_place: str | None = None) -> Node:
        place = self._place
        self._values += 1
        if depth > DEPTH_LIMIT:
            raise UserError(f"{place}: this is nested more than {DEPTH_LIMIT} levels deep.")
        if self._values > VALUE_LIMIT:
            raise UserError(f"{place}: the file has more than {VALUE_LIMIT:,} values.")
        if self._token == "{":
            return Node(self._object(depth), place, key_place)
        if self._token == "[":
            return Node([self._value(depth + 1) for _ in self._entries("]")], place, key_place)
        return Node(self._scalar(), place, key_place)

    def _object(self, depth: int) -> dict[str, Node]:
        members: dict[str, Node] = {}
        for _ in self._entries("}"):
            place, key = self._place, self._string("a key in double quotes")
            if key in members:
                raise UserError(f"{place}: the key '{key}' is given twice.")
            self._take(":", "':'")
            members[key] = self._value(depth + 1, place)
        return members

    def _entries(self, closer: str) -> Iterator[None]:
        """Pauses at each entry, which the caller then consumes."""
        self._advance()
        if self._token != closer:
            yield
            while self._token == ",":
                comma = self._place
                self._advance()
                if self._token == closer:
                    raise UserError(f"{comma}: this is not valid JSON (a comma before '{closer}').")
                yield
        self._take(closer, f"',' or '{closer}'")

    def _scalar(self) -> str | int | bool | None:
        token = self._token
        if token not in _LITERALS and not _NUMBER.fullmatch(token):
            return self._string("a value")
        self._advance()
        # No check reads a number's value, and converting a very long one is slow.
        return _LITERALS.get(token, 0)

    def _string(self, wanted: str) -> str:
        if not self._token.startswith('"'):
            raise self._expected(wanted)
        try:
            text: str = json.loads(self._token)
        except ValueError as error:
            problem = "a string is not closed, or has a bad escape or a tab"
            raise UserError(f"{self._place}: this is not valid JSON ({problem}).") from error
        self._advance()
        return text.encode(errors="replace").decode()  # an escape can name half a surrogate pair

    def _take(self, token: str, wanted: str) -> None:
        if self._token != token:
            raise self._expected(wanted)
        self._advance()

    def _expected(self, wanted: str) -> UserError:
        found = f"'{self._token[:40]}'" if self._token else "the end of the file"
        return UserError(f"{self._place}: this is not valid JSON (expected {wanted}, not {found}).")
