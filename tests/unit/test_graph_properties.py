"""Seeded property tests: any calls, with any bytes, in any order, against small limits."""

import gc
import random
from collections import Counter

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gpuwarden.driver import abi, attribution, bursts, files, gpus, graph
from gpuwarden.model.identity import Actor, Container, Process
from gpuwarden.model.records import DriverOpen
from gpuwarden.outputs.describe import describe_event
from tests.unit import calls
from tests.unit.calls import Node, filled, words

TABLE = abi.abi_for("580.126.20").table
LIMITS = {
    graph: {
        "OBJECTS_PER_TENANT": 6,
        "OBJECT_LIMIT": 12,
        "CLIENTS_PER_TENANT": 2,
        "CLIENT_LIMIT": 4,
    },
    files: {"FILES_PER_TENANT": 2, "FILE_LIMIT": 3},
    attribution: {"VISITS_PER_TENANT": 2, "VISIT_LIMIT": 4},
    gpus: {"TENANT_LIMIT": 2},
    bursts: {"WINDOW_LIMIT": 2},
}
CLASSES = [0x80, 0xA06C, 0xC56F, 0xC6C0, 0xC6C0, 0x40, 0x83DE, 0xC637, 0xE0, 0x41]
ACTORS = [
    Actor(Process(1, role="workload"), Container("a", pod_uid="p")),
    Actor(Process(2, role="workload"), Container("b", pod_uid="p")),
    Actor(Process(3, role="workload"), Container("c")),
    Actor(Process(1, role="host"), None),
    Actor(Process(4), None),
    Actor(Process(), None),
]


@pytest.fixture(scope="module", autouse=True)
def small_limits():
    with pytest.MonkeyPatch.context() as patch:
        for module, limits in LIMITS.items():
            for name, limit in limits.items():
                patch.setattr(module, name, limit)
        yield


def any_call(chance, handles):
    """A call that means something to the graph, with handles that often collide."""
    a, b, c, file = (chance.randrange(handles) for _ in range(4))
    many = chance.random() < 0.5
    makers = [
        lambda: calls.new_client(a),
        *[lambda: calls.alloc(a, b, c, chance.choice(CLASSES), filled(128, {4: file, 64: 9}))] * 6,
        lambda: calls.free(a, b),
        lambda: calls.free(a, b, status=0x23),
        lambda: calls.duplicate(a, b, c),
        lambda: calls.export(a, file, many, b),
        lambda: calls.import_(a, file, many),
        lambda: calls.share(a, calls.policy(b % 9, c % 16, file)),
        lambda: calls.heap(a, b, chance.choice([2, 3, 6, 14, 27]), {40: c, 44: c, 88: 9}),
        lambda: calls.control(a, b, 0x2080110B, filled(536, {4: c, 24: file})),
        lambda: calls.control(a, b, 0x2080014A, words(0, 0, 16) + chance.randbytes(256)),
        lambda: calls.control(a, b, 0x205, chance.randbytes(32)),
        lambda: calls.record(0xC04846C8, chance.randbytes(72)),
        lambda: calls.record(0xC00446C9, words(3), named_file=file),
        lambda: calls.uvm(0x30000001, bytes(16)),
        lambda: calls.uvm(25, chance.randbytes(20) + words(a, b, 0)),
        lambda: calls.uvm_map(a, b),
    ]
    is_raced = chance.random() < 0.02
    on_file = chance.choice([None, a, file])
    return replace(chance.choice(makers)(), file=on_file, copies_differ=is_raced)


def damaged(chance, record):
    name = chance.choice(["before", "after", "block_before", "block_after"])
    whole = getattr(record, name) or b""
    cut = whole[: chance.randrange(len(whole) + 1)]
    return replace(record, **{name: chance.choice([None, cut, chance.randbytes(len(whole))])})


def take_step(node, chance, actor, handles):
    dice, file = chance.random(), chance.randrange(handles)
    if dice < 0.02:
        node.exit(actor)
    elif dice < 0.04:
        node.close(actor, file)
    elif dice < 0.05:
        node.layer.opened(DriverOpen(0, actor.process.pid, "nvidiactl", file), actor)
    elif dice < 0.07:
        node.layer.records_lost("ring_full")
    else:
        record = any_call(chance, handles)
        node.send(actor, damaged(chance, record) if dice < 0.3 else record)


def reachable(root):
    """How many objects the layer keeps alive, whatever its structures are called."""
    seen, waiting = set(), [root]
    while waiting:
        entry = waiting.pop()
        if id(entry) not in seen and not isinstance(entry, type | abi.Abi | abi.Table):
            seen.add(id(entry))
            waiting += [] if callable(entry) else gc.get_referents(entry)
    return len(seen)


@settings(max_examples=200)
@given(st.integers(0, 2**32), st.integers(2, 8))
def test_in_any_order_every_context_ends_once_and_no_memory_stays_reserved(seed, handles):
    node, chance = Node(), random.Random(seed)
    for _ in range(250):
        take_step(node, chance, chance.choice(ACTORS), handles)
    for actor in ACTORS:
        node.exit(actor)
    created, ended = (
        Counter((event.client, event.handle) for event in node.of(f"gpu.context_{verb}"))
        for verb in ("create", "destroy")
    )
    assert created == ended
    assert all(describe_event(event) and msgspec.json.encode(event) for event in node.events)
    for actor in ACTORS:
        node.send(actor, calls.new_client(99), calls.memory(99, 1, 7))
        assert node.events[-1].reserved == 7
        node.exit(actor)


@settings(max_examples=6)
@given(st.integers(0, 2**32), st.sampled_from([8, 1 << 30]))
def test_endless_handles_processes_and_tenants_leave_the_layer_small(seed, handles):
    node, chance = Node(), random.Random(seed)
    for _ in range(6000):
        actor = chance.choice([*ACTORS, node.process(f"c{chance.random()}")])
        take_step(node, chance, actor, handles)
    assert node.layer.losses()["driver_objects_untracked"] > 0
    assert reachable(node.layer) < 800


@settings(max_examples=600)
@given(st.data())
def test_any_bytes_in_any_part_of_any_call(data):
    device = data.draw(st.sampled_from(["nvidiactl", "nvidia3", "nvidia-uvm"]))
    operations = TABLE.uvm if device == "nvidia-uvm" else TABLE.escapes
    number = data.draw(st.sampled_from(sorted(operations)))
    size = data.draw(st.sampled_from([*operations[number].layouts] * 3 + [0, 7, 2**32 - 1]))
    # Mostly small words, so that statuses are often 0 and handles often known.
    payload = st.none() | st.binary(max_size=300)
    payload |= st.lists(st.integers(0, 3), min_size=8, max_size=64).map(lambda v: words(*v))
    parts = [data.draw(payload) for _ in range(4)]
    result = data.draw(st.sampled_from([0, 0, 0, -22, None]))
    node = Node(data.draw(st.sampled_from(["580.126.20", None])))
    node.send(ACTORS[0], calls.new_client(1), calls.alloc(1, 1, 2, 0x80))
    event = node.send(ACTORS[2], calls.Ioctl(0, 3, device, 0, number, size, result, *parts))
    assert event.name == operations[number].name
    assert all(describe_event(event) and msgspec.json.encode(event) for event in node.events)
