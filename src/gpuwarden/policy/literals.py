"""Looks for many pieces of text in one pass, to rule out globs without trying each."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import groupby

PIECE_LIMIT = 48
# From the first bracket to the last is more than any one set, which errs on the safe side.
_WILDCARD = re.compile(r"\[.*\]|[*?]", re.DOTALL)


def telling_pieces(globs: Iterable[str]) -> list[str]:
    """For each glob, a piece that all its matches contain, and that few of the others share."""
    pieces = [set(filter(None, _WILDCARD.split(glob))) for glob in globs]
    uses = Counter(piece for own in pieces for piece in own)
    return [max(own, key=lambda piece: len(piece) / uses[piece], default="") for own in pieces]


def may_contain_any(pieces: Iterable[str]) -> Callable[[object], bool]:
    search = re.compile(_trie(sorted({piece[-PIECE_LIMIT:] for piece in pieces}))).search
    return lambda value: isinstance(value, str) and search(value) is not None


def _trie(pieces: list[str]) -> str:
    if not pieces[0]:
        return ""
    branches = [
        re.escape(first) + _trie([piece[1:] for piece in group])
        for first, group in groupby(pieces, key=lambda piece: piece[0])
    ]
    return f"(?:{'|'.join(branches)})" if branches[1:] else branches[0]
