"""Compiles a condition on driver calls by trying it on every call that can be told apart."""

import itertools
from collections.abc import Callable, Collection, Iterable
from typing import Protocol

from gpuwarden.model.decisions import Answer, Question, Unreadable
from gpuwarden.model.events.driver import DriverIoctl
from gpuwarden.policy.deny_graph import Exits, GraphBuilder

# Of a control that the table lacks, only these bits and interfaces tell the privilege.
ROUTE_BITS = 0xC000
ROUTES = (0x0000, 0x4000, 0x8000, 0xC000)
FIRMWARE_INTERFACES = (0x2081, 0x2082)
OTHER_INTERFACE = 0xFFFF
FIRST_SPARE = 0x3F00


class Calls(Protocol):
    """The numbers of one driver version."""

    escapes: Collection[int]
    uvm: Collection[int]
    classes: Collection[int]
    controls: Collection[int]
    allocations: Collection[int]  # the escapes that name a class
    control_escape: int
    names: Collection[str]

    def describe(self, is_uvm: bool, number: int, target: int) -> DriverIoctl:
        """The event of such a call. `target` is its class or control, if it has one."""


class CallTable:
    def __init__(
        self,
        builder: GraphBuilder,
        calls: Calls,
        holds: Callable[[DriverIoctl], bool],
        numbers: Iterable[int],
        exits: Exits,
    ) -> None:
        """`numbers` are those that the condition singles out, and the driver's table may lack."""
        self._builder = builder
        self._calls = calls
        self._holds = holds
        self._numbers = {number for number in numbers if 0 <= number < 1 << 32}
        self._exits = exits

    def build(self) -> int:
        ask, calls = self._builder.ask, self._calls
        uvm = ask(Question.NUMBER, *self._each(calls.uvm, lambda n: self._try(True, n)))
        edges, otherwise = self._each(calls.escapes, lambda n: self._try(False, n))
        reachable = {otherwise}
        for number in (*calls.allocations, calls.control_escape):
            is_control = number == calls.control_escape
            readable, outcomes = self._controls() if is_control else self._classes(number)
            edges[number] = self._unless_unreadable(Unreadable.ARGUMENT, readable, outcomes)
            reachable |= outcomes
        reachable |= set(edges.values())
        escapes = ask(Question.NUMBER, edges, otherwise)
        escapes = self._unless_unreadable(Unreadable.WRAPPER, escapes, reachable)
        return ask(Question.UVM, {True: uvm}, escapes)

    def _try(self, is_uvm: bool, number: int, target: int = 0) -> int:
        return self._exits.of(self._holds(self._calls.describe(is_uvm, number, target)))

    def _each(
        self, known: Collection[int], outcome: Callable[[int], int]
    ) -> tuple[dict[Answer, int], int]:
        listed = {*known, *self._numbers}
        return {number: outcome(number) for number in listed}, outcome(_spare(listed, 0))

    def _classes(self, escape: int) -> tuple[int, set[int]]:
        edges, otherwise = self._each(self._calls.classes, lambda n: self._try(False, escape, n))
        return self._builder.ask(Question.CLASS, edges, otherwise), {otherwise, *edges.values()}

    def _controls(self) -> tuple[int, set[int]]:
        ask, escape = self._builder.ask, self._calls.control_escape
        listed = {*self._calls.controls, *self._numbers}
        unlisted: dict[int, dict[Answer, int]] = {
            interface: {
                route: self._try(False, escape, _spare(listed, interface << 16 | route))
                for route in ROUTES
            }
            for interface in (*FIRMWARE_INTERFACES, OTHER_INTERFACE)
        }
        by_route: dict[Answer, int] = {
            interface: ask(Question.ROUTE, routes, routes[0])
            for interface, routes in unlisted.items()
        }
        outcomes = {outcome for routes in unlisted.values() for outcome in routes.values()}
        edges: dict[Answer, int] = {}
        for control in listed:
            outcome = self._try(False, escape, control)
            outcomes.add(outcome)
            routes = unlisted.get(control >> 16, unlisted[OTHER_INTERFACE])
            if outcome != routes[control & ROUTE_BITS]:
                edges[control] = outcome
        otherwise = ask(Question.INTERFACE, by_route, by_route[OTHER_INTERFACE])
        return ask(Question.CONTROL, edges, otherwise), outcomes

    def _unless_unreadable(self, part: Unreadable, readable: int, outcomes: set[int]) -> int:
        """What cannot be read is taken for the worst that it could be."""
        worst = self._exits.towards_match
        if worst not in outcomes:
            return readable
        return self._builder.ask(Question.UNREADABLE, {part: worst}, readable)


def _spare(taken: Collection[int], base: int) -> int:
    candidates = itertools.chain(range(FIRST_SPARE, 0x4000), range(FIRST_SPARE))
    return next(base | low for low in candidates if base | low not in taken)
