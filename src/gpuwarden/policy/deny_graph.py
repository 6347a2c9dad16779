"""Builds a decision graph from its end to its start, and keeps count of its longest walk."""

from collections.abc import Callable
from typing import NamedTuple

from gpuwarden.model.decisions import Answer, Ask, AskContainer, Conclude, Graph, Node, Question
from gpuwarden.model.identity import Container


class UndecidableError(Exception):
    """Its text completes "the kernel cannot ..."."""


class Exits(NamedTuple):
    """Where a walk goes on after a condition."""

    yes: int
    no: int
    negated: bool = False  # the rule matches where the condition fails

    @property
    def flipped(self) -> "Exits":
        return Exits(self.no, self.yes, not self.negated)

    @property
    def towards_match(self) -> int:
        return self.no if self.negated else self.yes

    @property
    def away_from_match(self) -> int:
        return self.yes if self.negated else self.no

    def of(self, holds: bool) -> int:
        return self.yes if holds else self.no


class GraphBuilder:
    def __init__(self) -> None:
        self.graph = Graph()
        self.steps = [0]  # from each node to a verdict, at most

    def add(self, node: Node, steps: int) -> int:
        self.graph.nodes.append(node)
        self.steps.append(steps)
        return len(self.steps) - 1

    def conclude(self, rule: str) -> int:
        return self.add(Conclude(rule), 0)

    def ask(self, question: Question, edges: dict[Answer, int], otherwise: int) -> int:
        """A question whose answer changes nothing is left out."""
        edges = {answer: node for answer, node in edges.items() if node != otherwise}
        if not edges:
            return otherwise
        return self.add(Ask(question, edges, otherwise), self.after(otherwise, *edges.values()))

    def ask_container(self, selects: Callable[[Container | None], bool], exits: Exits) -> int:
        return self.add(AskContainer(selects, exits.yes, exits.no), self.after(exits.yes, exits.no))

    def after(self, *nodes: int) -> int:
        return 1 + max(self.steps[node] for node in nodes)
