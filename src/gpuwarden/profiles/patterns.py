"""Sets of names, in which * stands for any text."""

import re
from collections.abc import Iterable
from functools import lru_cache

_TOKEN = re.compile(r"\[\*\]|\[\[\]|\*|\[|[^*\[]+")
_ESCAPES = {"[*]": "*", "[[]": "["}


def literal(name: str) -> str:
    """A workload chooses its names, and must not teach a profile a wildcard."""
    return re.sub(r"\*|\[(?=[*\[]\])", r"[\g<0>]", name)


class Patterns:
    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self.patterns = frozenset(patterns)
        split = [_pieces(pattern) for pattern in self.patterns]
        self._exact = {pieces[0] for pieces in split if len(pieces) == 1}
        self._wild = [pieces for pieces in split if len(pieces) > 1]

    def __contains__(self, name: str) -> bool:
        return name in self._exact or any(_fits(name, pieces) for pieces in self._wild)

    def shortest(self) -> list[str]:
        """Sorted, and without the patterns that a wider one covers."""
        return sorted(
            pattern
            for pattern in self.patterns
            for own in [_pieces(pattern)]
            if not any(wide != own and _fits("\0".join(own), wide) for wide in self._wild)
        )

    def __or__(self, other: "Patterns") -> "Patterns":
        return Patterns(self.patterns | other.patterns)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Patterns) and self.patterns == other.patterns

    def __hash__(self) -> int:
        return hash(self.patterns)

    def __repr__(self) -> str:
        return f"Patterns({sorted(self.patterns)})"


def matches(name: str, pattern: str) -> bool:
    pieces = _pieces(pattern)
    return name == pieces[0] if len(pieces) == 1 else _fits(name, pieces)


def specificity(pattern: str) -> tuple[bool, int]:
    pieces = _pieces(pattern)
    return len(pieces) == 1, sum(map(len, pieces))


@lru_cache(maxsize=4096)
def _pieces(pattern: str) -> tuple[str, ...]:
    pieces = [""]
    for token in _TOKEN.findall(pattern):
        if token != "*":
            pieces[-1] += _ESCAPES.get(token, token)
        elif pieces[-1] or len(pieces) == 1:
            pieces.append("")
    return tuple(pieces)


def _fits(name: str, pieces: tuple[str, ...]) -> bool:
    """Never backtracks, so a name cannot make it slow."""
    start, end = len(pieces[0]), len(name) - len(pieces[-1])
    if start > end or not name.startswith(pieces[0]) or not name.endswith(pieces[-1]):
        return False
    for piece in pieces[1:-1]:
        start = name.find(piece, start, end)
        if start < 0:
            return False
        start += len(piece)
    return True
