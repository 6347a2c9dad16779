"""Compiles comparisons of a text into an automaton, which the kernel follows byte by byte."""

import os
import re
from collections.abc import Iterable, Iterator
from enum import Enum
from fnmatch import fnmatchcase
from typing import TypeAlias

from gpuwarden.host.procfs import Mount
from gpuwarden.model.decisions import TEXT_LIMIT, Answer, Ask, Question
from gpuwarden.policy.deny_graph import Exits, GraphBuilder, UndecidableError
from gpuwarden.policy.tree import Compare

STATE_LIMIT = 4096
SLASH = ord("/")
END = 0
_UNNAMED_BYTE = -1
_GLOB_PART = re.compile(r"\[!?+\]?+[^\]]*\]|.", re.DOTALL)


class Run(Enum):
    ANYTHING = "any bytes"
    NAME = "any bytes but a slash"


Pattern: TypeAlias = tuple[frozenset[int] | Run, ...]
_State: TypeAlias = frozenset[tuple[int, int]]  # a pattern's index, and how much of it has matched


def literal(text: str) -> Pattern:
    return tuple(frozenset({byte}) for byte in text.encode(errors="surrogatepass"))


def patterns_of(leaf: Compare) -> list[Pattern]:
    if leaf.operator == "glob":
        return [tuple(_glob(str(value))) for value in leaf.values]
    before = (Run.ANYTHING,) if leaf.operator in ("suffix", "contains") else ()
    after = (Run.ANYTHING,) if leaf.operator in ("prefix", "contains") else ()
    return [(*before, *literal(str(value)), *after) for value in leaf.values]


def with_tails(patterns: list[Pattern]) -> list[Pattern]:
    """For a path within its filesystem, which lacks the place where that is mounted."""
    slash = frozenset({SLASH})
    tails = [
        pattern[at:]
        for pattern in patterns
        for at, part in enumerate(pattern)
        if part == slash and any(rest not in (slash, *Run) for rest in pattern[at:])
    ]
    return [*patterns, *tails]


def within_filesystems(
    patterns: list[Pattern], mounts: Iterable[Mount]
) -> dict[int, list[Pattern]]:
    """By device: what patterns that begin at the host's root say of each filesystem they reach."""
    anchored = [pattern for pattern in patterns if pattern and not isinstance(pattern[0], Run)]
    found: dict[int, list[Pattern]] = {}
    for mount in mounts if anchored else ():
        if mount.point == mount.root:
            continue
        state = _closed(anchored, ((index, 0) for index in range(len(anchored))))
        for byte in os.fsencode(mount.point.rstrip("/")):
            state = _advanced(anchored, state, byte)
        inside = literal(mount.root.rstrip("/") + "/")
        reached = [(*inside, *anchored[n][at:]) for n, at in _advanced(anchored, state, SLASH)]
        if any(at == len(anchored[index]) for index, at in state):
            reached.append(literal(mount.root))
        if reached:
            found.setdefault(mount.device, []).extend(reached)
    return found


def ask_text(
    builder: GraphBuilder, question: Question, patterns: list[Pattern], exits: Exits
) -> int:
    steps = TEXT_LIMIT + builder.after(exits.yes, exits.no)
    nodes: dict[_State, int] = {}
    waiting: list[_State] = []

    def node_of(state: _State) -> int:
        if not state:
            return exits.no
        if any(patterns[index][at:] == (Run.ANYTHING,) for index, at in state):
            return exits.yes
        if state not in nodes:
            if len(nodes) >= STATE_LIMIT:
                raise UndecidableError("match so many patterns at once")
            nodes[state] = builder.add(Ask(Question.BYTE, {}, exits.no), steps)
            waiting.append(state)
        return nodes[state]

    first = node_of(_closed(patterns, ((index, 0) for index in range(len(patterns)))))
    while waiting:
        state = waiting.pop()
        otherwise = node_of(_advanced(patterns, state, _UNNAMED_BYTE))
        edges: dict[Answer, int] = {
            byte: node_of(_advanced(patterns, state, byte)) for byte in _named(patterns, state)
        }
        edges[END] = exits.of(any(at == len(patterns[index]) for index, at in state))
        differing = {byte: node for byte, node in edges.items() if node != otherwise}
        builder.graph.nodes[nodes[state]] = Ask(Question.BYTE, differing, otherwise)
    return builder.ask(question, {True: first}, exits.no)


def _glob(glob: str) -> Iterator[frozenset[int] | Run]:
    for part in _GLOB_PART.findall(glob):
        is_set = len(part) > 1
        if part == "*":
            yield Run.ANYTHING
        elif part == "?" or part.startswith("[!") or (is_set and not part.isascii()):
            raise UndecidableError(f"match '{part}' in a glob, since it sees bytes and no letters")
        elif is_set:
            yield frozenset(byte for byte in range(1, 128) if fnmatchcase(chr(byte), part))
        else:
            yield from literal(part)


def _closed(patterns: list[Pattern], places: Iterable[tuple[int, int]]) -> _State:
    """A run may be empty."""
    state = set()
    for index, at in places:
        state.add((index, at))
        while at < len(patterns[index]) and isinstance(patterns[index][at], Run):
            at += 1
            state.add((index, at))
    return frozenset(state)


def _named(patterns: list[Pattern], state: _State) -> set[int]:
    parts = (part for index, at in state for part in patterns[index][at : at + 1])
    return {SLASH}.union(*(part for part in parts if not isinstance(part, Run)))


def _advanced(patterns: list[Pattern], state: _State, byte: int) -> _State:
    places = []
    for index, at in state:
        for part in patterns[index][at : at + 1]:
            if not isinstance(part, Run):
                places += [(index, at + 1)] if byte in part else []
            elif part is Run.ANYTHING or byte != SLASH:
                places.append((index, at))
    return _closed(patterns, places)
