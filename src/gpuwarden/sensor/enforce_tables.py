"""Keeps the decision graph, and the containers that it asks about, in the kernel's tables."""

import itertools
import stat
from collections.abc import Iterator

from gpuwarden.model import devices
from gpuwarden.model.decisions import (
    UNDESCRIBED,
    Answer,
    Ask,
    AskContainer,
    Conclude,
    Graph,
    Question,
)
from gpuwarden.model.identity import Container
from gpuwarden.sensor.driver_samples import NODE_NAMES
from gpuwarden.sensor.enforce_layouts import EDGE, GUARD_STATE, QUESTION_BITS, KnownContainer
from gpuwarden.sensor.layouts import U32, U64, Node, Operation, Origin, Role, Stage
from gpuwarden.sensor.objects import BpfObject
from gpuwarden.sensor.verdicts import leaf_for

SERIALS = 1 << 32 - QUESTION_BITS
NODE_BITS = 16

_NAMED_ROLES = {Role.NONE: "host", Role.HOOK: "hook", Role.WORKLOAD: "workload"}
_ORIGINS: dict[Answer, int] = {origin.name.lower(): origin for origin in Origin}
_FILE_TYPES: dict[Answer, int] = {
    None: 0,
    "file": stat.S_IFREG,
    "directory": stat.S_IFDIR,
    "link": stat.S_IFLNK,
    "char_device": stat.S_IFCHR,
    "block_device": stat.S_IFBLK,
    "fifo": stat.S_IFIFO,
    "socket": stat.S_IFSOCK,
}
_NUMBERS: dict[Question, dict[Answer, int]] = {
    Question.ORIGIN: _ORIGINS,
    Question.SOURCE_ORIGIN: _ORIGINS,
    Question.FILE_TYPE: _FILE_TYPES,
    Question.SOURCE_TYPE: _FILE_TYPES,
    Question.OPERATION: {operation.name.lower(): operation for operation in Operation},
    Question.VENDOR: {"other": 0, "nvidia": 1},
    Question.STAGE: {
        None: Stage.RUNTIME,
        "createContainer": Stage.CREATE_CONTAINER,
        "startContainer": Stage.START_CONTAINER,
    },
    Question.DEVICE: {
        **{name: node << NODE_BITS for node, name in NODE_NAMES.items()},
        **{f"nvidia{n}": Node.GPU << NODE_BITS | n for n in range(devices.LAST_GPU_MINOR + 1)},
    },
}

_Edge = tuple[int, bool, int]  # a node, whether this is its `otherwise`, and an answer


class DecisionTables:
    def __init__(self, sensor: BpfObject) -> None:
        self._edges = sensor.map("edges")
        self._containers = sensor.map("containers")
        self._state = sensor.map("guard_state")
        self._root = self._uvm_major = self._next_serial = 0
        self._installed: set[_Edge] = set()
        self._selections: dict[int, AskContainer] = {}  # with the kernel's numbers for its exits
        self._described: dict[int, tuple[int, Container]] = {}
        self._numbers = itertools.count(len(KnownContainer))

    def install(self, graph: Graph) -> None:
        """The new graph is built beside the old one, and takes over with a single store."""
        ids = self._ids_for(graph)
        edges: dict[_Edge, int] = {}
        selections = {}
        for node_id, node in zip(ids, graph.nodes, strict=True):
            if isinstance(node, Ask):
                edges[node_id, True, 0] = ids[node.otherwise]
                for answer, target in node.edges.items():
                    for number in _numbers_for(node.question, answer):
                        edges[node_id, False, number] = ids[target]
            elif isinstance(node, AskContainer):
                selections[node_id] = AskContainer(node.selects, ids[node.yes], ids[node.no])
                edges[node_id, True, 0] = ids[node.yes if node.selects(None) else node.no]
        for number, container in [
            (KnownContainer.UNDESCRIBED.value, UNDESCRIBED),
            *self._described.values(),
        ]:
            edges |= _container_edges(selections, number, container)

        replaced = set(self._installed)
        try:
            self._add(edges)
        except OSError:
            self._remove(self._installed - replaced)
            raise
        self._root, self._selections = ids[graph.root], selections
        self._store_state()
        self._remove(replaced)

    def describe(self, key: int, container: Container) -> None:
        """`key` is the id of a start or of a cgroup."""
        earlier, described = self._described.get(key, (None, None))
        if described == container:
            return
        number = next(self._numbers)
        try:
            self._add(dict(_container_edges(self._selections, number, container)))
            self._containers.update(U64.pack(key), U32.pack(number))
        except OSError:
            self._remove_answer(number)
            raise
        self._described[key] = (number, container)
        if earlier:
            self._remove_answer(earlier)

    def forget(self, key: int) -> None:
        if known := self._described.pop(key, None):
            self._containers.delete(U64.pack(key))
            self._remove_answer(known[0])

    def set_uvm_major(self, major: int) -> None:
        if major != self._uvm_major:
            self._uvm_major = major
            self._store_state()

    def _ids_for(self, graph: Graph) -> list[int]:
        first, self._next_serial = self._next_serial, self._next_serial + len(graph.nodes)
        return [
            leaf_for(node.rule)
            if isinstance(node, Conclude)
            else serial % SERIALS << QUESTION_BITS
            | (node.question if isinstance(node, Ask) else Question.CONTAINER)
            for serial, node in enumerate(graph.nodes, first)
        ]

    def _store_state(self) -> None:
        self._state.update(U32.pack(0), GUARD_STATE.pack(self._root, self._uvm_major))

    def _add(self, edges: dict[_Edge, int]) -> None:
        for edge, target in edges.items():
            self._edges.update(EDGE.pack(*edge), U32.pack(target))
            self._installed.add(edge)

    def _remove(self, edges: set[_Edge]) -> None:
        """`otherwise` goes first, so that a walk in progress never takes it for a missing edge."""
        for edge in sorted(edges, key=lambda edge: not edge[1]):
            self._edges.delete(EDGE.pack(*edge))
        self._installed -= edges

    def _remove_answer(self, number: int) -> None:
        self._remove({(node, False, number) for node in self._selections} & self._installed)


def _container_edges(
    selections: dict[int, AskContainer], number: int, container: Container
) -> Iterator[tuple[_Edge, int]]:
    for node_id, node in selections.items():
        if (is_selected := node.selects(container)) != node.selects(None):
            yield (node_id, False, number), node.yes if is_selected else node.no


def _numbers_for(question: Question, answer: Answer) -> list[int]:
    if question == Question.ROLE:
        return [role for role in Role if _NAMED_ROLES.get(role, "runtime") == answer]
    return [answer if isinstance(answer, int) else _NUMBERS[question][answer]]
