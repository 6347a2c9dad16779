"""Ownership, memory and GPUs, through reuse, exits, losses and floods."""

import pytest

from gpuwarden.driver import graph
from gpuwarden.driver.quotas import FairCache
from gpuwarden.model.identity import Actor, Gpu, Process
from gpuwarden.model.records import DriverOpen, Flood
from gpuwarden.outputs.describe import describe_event
from tests.unit import calls
from tests.unit.calls import DEVICE, MEMORY, MIB, NEW, SUBDEVICE, Node, client_of, filled, words

UUID = "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"
BORROWED = [("driver-client-used-by-another-tenant", "high")]


@pytest.fixture
def node():
    return Node()


@pytest.fixture
def first(node):
    return node.start(node.process("first"))


@pytest.fixture
def second(node, first):
    return node.start(node.process("second"))


def use(owner, **more):
    return calls.map_memory(client_of(owner), MEMORY, **more)


def test_an_owner_from_before_the_watch_stays_unknown(node, second):
    early = node.process("early")
    node.send(early, use(early))
    assert node.send(second, use(early)).owner.relation == "unknown"
    duplicate = calls.duplicate(client_of(second), client_of(early))
    assert node.send(second, duplicate).target.relation == "unknown"
    assert node.send(second, calls.import_(client_of(second), 9)).target.relation == "unknown"
    assert node.verdicts() == []
    assert "4 ioctls reached objects whose creation was not seen" in node.layer.notes()[0]


def test_a_process_whose_description_was_lost_is_not_taken_for_the_host(node, first):
    assert node.send(Actor(Process(9), None), use(first)).owner.relation == "unknown"
    assert node.send(node.process(), use(first)).owner.relation == "foreign"


def test_a_reused_client_handle_has_its_new_owner_and_none_of_the_old_objects(node, first, second):
    node.send(second, calls.new_client(client_of(first)))
    event = node.send(second, use(first))
    assert (event.owner, event.object_class, node.verdicts()) == (None, None, [])
    assert node.of("gpu.context_destroy")[0].container.id == "first"


def test_a_borrowed_client_is_reported_once_per_process(node, first, second):
    node.send(second, use(first), use(first))
    assert node.verdicts() == BORROWED


def test_a_client_outlives_its_creator_while_its_file_is_open(node, first, second):
    node.exit(first)
    assert node.send(second, use(first, status=0x23)).owner.relation == "unknown"
    assert node.send(second, use(first, file=first.process.pid)).owner.container.id == "first"
    assert node.verdicts() == BORROWED


@pytest.mark.parametrize("proof", ["closed", "reopened", "other-file"])
def test_but_not_beyond_that(node, first, second, proof):
    file = first.process.pid
    node.exit(first)
    if proof == "closed":
        node.close(first, file)
    elif proof == "reopened":
        node.layer.opened(DriverOpen(0, 1, "nvidiactl", file), second)
    event = node.send(second, use(first, file=file + (proof == "other-file")))
    assert (event.owner.relation, node.verdicts()) == ("unknown", [])


def test_after_a_loss_an_owner_is_in_doubt_until_it_is_seen_again(node, first, second):
    duplicate = calls.duplicate(client_of(second), client_of(first))
    node.layer.records_lost("ring_full")
    node.send(second, duplicate, duplicate)
    node.send(first, use(first))
    node.send(second, duplicate)
    assert node.verdicts() == [
        ("driver-owner-in-doubt", "medium"),
        ("gpu-memory-crosses-tenants", "high"),
    ]
    assert "first-job in first" in node.findings[0].message


def test_a_loss_casts_no_doubt_on_what_a_file_proves(node, first, second):
    node.send(first, calls.export(client_of(first), 9))
    node.layer.records_lost("ring_full")
    node.send(second, calls.import_(client_of(second), 9), use(first, file=first.process.pid))
    assert node.verdicts() == [("gpu-memory-crosses-tenants", "high"), *BORROWED]


def test_a_loss_in_the_hook_layer_casts_no_doubt(node, first, second):
    node.layer.records_lost("unresolved")
    event = node.send(second, calls.duplicate(client_of(second), client_of(first)))
    assert event.target.relation == "foreign"


def test_a_flood_casts_doubt_only_on_the_flooders_clients(node, first, second):
    node.layer.flooded(Flood(0, second.process.pid), second)
    node.layer.records_lost("over_budget", "driver")
    node.layer.records_lost("any other", "device")
    given = node.send(first, calls.duplicate(client_of(first), client_of(second)))
    taken = node.send(second, calls.duplicate(client_of(second), client_of(first)))
    assert (taken.target.relation, given.target.relation) == ("foreign", "foreign_before_loss")


@pytest.mark.parametrize("is_new", [False, True])
def test_a_floods_doubt_lasts_until_the_next_notice_could_come(node, first, second, is_new):
    """The kernel gives one a second, so the flooder's free of this client goes unseen."""
    node.close(first, 7)
    node.layer.flooded(Flood(0, first.process.pid), first)
    node.send(first, calls.new_client(client_of(first), file=8) if is_new else use(first))
    node.send(second, calls.new_client(client_of(first), file=second.process.pid))
    assert (node.send(second, use(first)).owner, node.verdicts()) == (None, [])


def test_a_forged_answer_does_not_take_over_anothers_client(node, first, second):
    node.close(first, 7)  # so closes are seen
    node.send(second, calls.new_client(client_of(first), file=second.process.pid))
    assert node.verdicts() == [("driver-answer-forged", "high")]
    assert "first-job (pid 100) in first" in node.findings[0].message
    assert (node.send(first, use(first)).owner, node.of("gpu.context_destroy")) == (None, [])
    event = node.send(second, calls.duplicate(client_of(second), client_of(first)))
    assert event.target.relation == "foreign"


@pytest.mark.parametrize("end", ["close", "free", "exit", "loss"])
def test_an_honest_reuse_is_no_forgery(node, first, second, end):
    node.close(first, 7)
    {
        "close": lambda: node.close(first, first.process.pid),
        "free": lambda: node.send(first, calls.free(client_of(first), client_of(first))),
        "exit": lambda: node.exit(first),
        "loss": lambda: node.layer.records_lost("ring_full"),
    }[end]()
    node.send(second, calls.new_client(client_of(first), file=second.process.pid))
    assert (node.send(second, use(first)).owner, node.verdicts()) == (None, [])


def test_a_handle_that_was_reused_during_a_loss_accuses_nobody(node, first, second):
    node.layer.records_lost("ring_full")
    assert node.send(second, use(first, file=999)).owner.relation == "unknown"
    assert node.verdicts() == []


def test_an_export_outlives_its_process_but_not_its_file(node, first, second):
    node.send(first, calls.export(client_of(first), 9))
    node.exit(first)
    node.send(second, calls.import_(client_of(second), 9))
    shared = node.events[-1]
    assert (shared.operation, shared.via, shared.size) == ("import", "fd", 2 * MIB)
    assert (shared.class_, shared.peer.container.id) == ("NV01_MEMORY_LOCAL_USER", "first")
    node.close(second, 9)
    assert node.send(second, calls.import_(client_of(second), 9)).target.relation == "unknown"


def test_adding_to_anothers_export_does_not_hide_its_source(node, first, second):
    node.send(first, calls.export(client_of(first), 9, many=True))
    node.send(second, calls.export(client_of(second), 9, many=True))
    event = node.send(second, calls.import_(client_of(second), 9, many=True))
    assert event.target.container.id == "first"


def test_initialising_anothers_uvm_file_again_does_not_take_it_over(node, first, second):
    initialise = calls.uvm(0x30000001, bytes(16), file=9)
    node.send(first, initialise)
    node.send(second, initialise)
    assert node.send(first, calls.uvm(73, bytes(24), file=9)).owner is None
    assert [finding.container.id for finding in node.findings] == ["second"]


def test_exports_that_leave_the_driver(node, first):
    client = client_of(first)
    node.send(first, calls.escape(0xD9, filled(2608, {4: client, 36: MEMORY}), 2600))
    node.send(first, calls.alloc(client, client, NEW, 0xE0))
    shares = [(e.operation, e.via, e.handle, e.size) for e in node.of("gpu.memory_share")]
    assert shares == [("export", "dma_buf", MEMORY, 2 * MIB), ("export", "fabric", NEW, None)]


@pytest.mark.parametrize("version", ["535.183.01", "580.126.20", "610.1"])
def test_reserved_memory_follows_every_way_to_allocate_and_free(version):
    node = Node(version)
    actor = node.start(node.process("tenant"))
    client = client_of(actor)
    node.send(
        actor,
        calls.heap(client, DEVICE, 2, {44: 1, 56: 1 << 25, 88: 4 * MIB}),
        calls.heap(client, DEVICE, 2, {44: 2, 52: 0x80000, 88: 64 * MIB}),  # addresses only
        calls.duplicate(client, client),
        calls.alloc_memory(client, DEVICE, 3, 0x71, 8 * MIB),
        calls.heap(client, DEVICE, 3, {44: 1}),
        calls.free(client, NEW),
        calls.heap(client, DEVICE, 27, {40: 4, 72: MIB - 1}),
        calls.free(client, DEVICE),
        calls.memory(client, 5, MIB),
    )
    assert [
        (e.location, e.size // MIB, e.reserved // MIB) for e in node.of("gpu.memory_alloc")
    ] == [
        ("video", 2, 2),
        ("system", 4, 6),
        ("pinned", 8, 14),
        ("pinned", 1, 11),
        ("video", 1, 1),
    ]


@pytest.mark.parametrize("uuid", [bytes(range(16)), UUID.encode() + b"\0"], ids=["binary", "text"])
def test_a_device_gets_its_minor_uuid_and_mig_instance(node, first, second, uuid):
    client = client_of(first)
    card = filled(72, {0: 1, 16: 0x4000, 56: 5})
    gid = words(0, 0, len(uuid)) + uuid.ljust(256, b"\0")
    node.send(
        first,
        calls.record(0xC04846C8, bytes(72), card),
        calls.control(
            client, client, 0x205, filled(32, {0: 0x4000}), answer=filled(32, {0: 0x4000, 8: 1})
        ),
        calls.alloc(client, client, DEVICE, 0x80, filled(56, {0: 1})),
        calls.alloc(client, DEVICE, SUBDEVICE, 0x2080),
        calls.control(client, SUBDEVICE, 0x2080014A, bytes(268), answer=gid),
        calls.alloc(client, SUBDEVICE, 1, 0xC637, filled(16, {8: 3})),
        calls.alloc(client, 1, 2, 0xC638, filled(16, {8: 0})),
        calls.memory(client, MEMORY, MIB),
    )
    assert node.events[-1].gpu == Gpu(5, UUID, 3, 0)
    assert f"on {UUID} (MIG 3/0), 1 MiB" in describe_event(node.events[-1])
    assert node.send(second, use(second)).gpu is None


def test_controls_on_a_binary_api_object_go_to_the_firmware(node, first):
    client = client_of(first)
    node.send(first, calls.alloc(client, SUBDEVICE, NEW, 0x2081))
    assert node.send(first, calls.control(client, NEW, 0x20807701)).route == "binary_api"


def test_a_crossing_reads_like_a_line_of_strace(node, first, second):
    event = node.send(second, calls.duplicate(client_of(second), client_of(first), status=0x1B))
    assert describe_event(event) == (
        "NV_ESC_RM_DUP_OBJECT(hClient=0xc1d00065, hParent=0x5c000001, hObject=0x5c000007, "
        "hClientSrc=0xc1d00064, hObjectSrc=0x5c000006) = NV_ERR_INSUFFICIENT_PERMISSIONS  "
        "[duplicate: first-job[100] of container first (foreign)]"
    )


def test_a_flood_is_bounded_and_counted_and_spares_others(node, first, second):
    client = client_of(second)
    chain = [calls.alloc_object(client, n, n + 1, 0x90F1) for n in range(graph.OBJECTS_PER_TENANT)]
    clients = [calls.new_client(n + 1) for n in range(graph.CLIENTS_PER_TENANT + 2)]
    node.send(second, *chain, *clients)
    assert node.layer.losses() == {"driver_objects_untracked": 6 + 3}  # it held six and one before
    node.send(second, use(first), calls.free(client, 1))
    node.start(node.process("third"))
    assert (node.verdicts(), len(node.of("gpu.context_create"))) == (BORROWED, 3)


def test_clients_whose_exit_was_lost_do_not_fill_the_node_for_ever(monkeypatch):
    monkeypatch.setattr(graph, "CLIENT_LIMIT", 4)
    node = Node()
    for name in "abcd":
        node.start(node.process(name))
    node.layer.records_lost("ring_full")
    node.start(node.process("new"))
    assert node.of("gpu.context_create")[-1].container.id == "new"
    ended = [(event.container.id, event.cause) for event in node.of("gpu.context_destroy")]
    assert (ended, node.layer.losses()) == ([("a", "forgotten")], {"driver_objects_untracked": 1})


def test_a_fair_cache_takes_room_from_the_greedy():
    cache = FairCache(per_tenant=8, in_all=10)
    for key in ("a1", "a2", "a3", "a4"):
        cache.put(("pod", "a"), key, key)
    for key in range(100):
        cache.put(("pod", "b"), key, key)
    assert (len(cache), cache.get("a1"), cache.get(99), cache.get(0)) == (10, "a1", 99, None)
