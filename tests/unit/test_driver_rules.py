"""The built-in driver rules, from records of calls to findings."""

import re

import pytest

from gpuwarden.driver.abi import known_versions
from tests.support import ioctls
from tests.support.analysis import BUILT_IN_RULES
from tests.support.needs import ROOT
from tests.unit import calls
from tests.unit.calls import (
    CHANNEL,
    COMPUTE,
    DEVICE,
    INVALID_CLIENT,
    MEMORY,
    NEW,
    REFUSED,
    SUBDEVICE,
    Node,
    client_of,
    filled,
    policy,
    words,
)

INSPECTION, CROSSING = "gpu-inspection-of-another-process", "gpu-memory-crosses-tenants"
BORROWED, CHANNELS = "driver-client-used-by-another-tenant", "gpu-channels-of-another-tenant"
EXPORT_FILE, UVM_FILE, SECOND = 1, 2, 10**9


def debugger(own, other, **more):
    return calls.alloc(own, DEVICE, NEW, 0x83DE, words(0, other, COMPUTE), **more)


def profiler(own, other):
    return calls.alloc(own, SUBDEVICE, NEW, 0xB2CC, words(other, CHANNEL))


def register_operations(own, other):
    return calls.control(own, SUBDEVICE, 0x20800122, filled(48, {0: other, 4: CHANNEL}))


def disable_channels(own, other):
    return calls.control(own, SUBDEVICE, 0x2080110B, filled(536, {4: 2, 24: own, 28: other}))


def share_address_space(own, other):
    return calls.alloc(own, own, NEW, 0x80, filled(56, {4: other}))


def register_file(own, other):
    return calls.record(0xC00446C9, words(3), device="nvidia0", named_file=other - 0xC1D00000)


CROSSINGS = {
    "debugger": (INSPECTION, debugger),
    "profiler": (INSPECTION, profiler),
    "registers": (INSPECTION, register_operations),
    "channels": (CHANNELS, disable_channels),
    "duplicate": (CROSSING, calls.duplicate),
    "import": (CROSSING, lambda own, other: calls.import_(own, EXPORT_FILE)),
    "import-many": (CROSSING, lambda own, other: calls.import_(own, EXPORT_FILE, many=True)),
    "uvm-map": (CROSSING, lambda own, other: calls.uvm_map(other, MEMORY)),
    "uvm-peer-map": (CROSSING, lambda own, other: calls.uvm(78, filled(56, {44: other}))),
    "uvm-channel": (CHANNELS, lambda own, other: calls.uvm(27, filled(56, {20: other}))),
    "address-space": (CROSSING, share_address_space),
    "client": (BORROWED, lambda own, other: calls.map_memory(other, MEMORY)),
    "control-file": (BORROWED, register_file),
    "uvm-file": (BORROWED, lambda own, other: calls.uvm(73, bytes(24), file=UVM_FILE)),
}


def meet(make, owner_pod, caller_pod, caller="intruder", version="580.126.20", **identity):
    node = Node(version)
    owner = node.start(node.process("victim", owner_pod, pod="same-label"))
    node.send(owner, calls.export(client_of(owner), EXPORT_FILE))
    node.send(owner, calls.uvm(0x30000001, bytes(16), file=UVM_FILE))
    other = node.start(node.process(caller, caller_pod, pod="same-label", **identity))
    node.send(other, make(client_of(other), client_of(owner)))
    return node


def alone(make, container="tenant", **identity):
    node = Node()
    actor = node.start(node.process(container, **identity))
    node.send(actor, *make(client_of(actor)))
    return node.verdicts()


@pytest.mark.parametrize("pods", [("a", "b"), (None, None)], ids=["two-pods", "labels-only"])
@pytest.mark.parametrize("name", CROSSINGS)
def test_a_crossing_names_both_parties(name, pods):
    rule, make = CROSSINGS[name]
    node = meet(make, *pods)
    assert node.verdicts() == [(rule, "high")]
    assert "intruder-job (pid 101) in intruder" in node.findings[0].message
    assert "victim-job (pid 100) in victim" in node.findings[0].message


@pytest.mark.parametrize("version", [*known_versions()[1:], "610.1"])  # 525 allocates differently
def test_crossings_are_found_on_every_driver(version):
    for name, (rule, make) in CROSSINGS.items():
        if name not in ("uvm-map", "uvm-peer-map"):  # their layouts here are those of 580 alone
            assert meet(make, "a", "b", version=version).verdicts() == [(rule, "high")], name


@pytest.mark.parametrize("name", CROSSINGS)
def test_a_crossing_that_is_repeated_is_one_finding(name):
    rule, make = CROSSINGS[name]
    node = meet(make, "a", "b")
    caller = calls.Actor(node.findings[0].process, node.findings[0].container)
    node.send(caller, *[make(client_of(caller), client_of(caller) - 1)] * 3)
    assert node.verdicts() == [(rule, "high")]


@pytest.mark.parametrize("name", CROSSINGS)
def test_its_twin_within_a_pod_is_silent(name):
    assert meet(CROSSINGS[name][1], "a", "a").verdicts() == []


@pytest.mark.parametrize("name", CROSSINGS)
def test_within_a_container_only_inspection_is_reported(name):
    rule, make = CROSSINGS[name]
    expected = [(rule, "medium")] if rule == INSPECTION else []
    assert meet(make, None, None, caller="victim").verdicts() == expected


def test_a_refused_crossing_is_reported_too():
    node = meet(lambda own, other: calls.duplicate(own, other, status=REFUSED), "a", "b")
    assert (node.verdicts(), node.of("gpu.memory_share")[1:]) == ([(CROSSING, "medium")], [])


def test_a_debuggers_controls_keep_its_target_and_each_is_reported_once():
    node = meet(debugger, "a", "b")
    caller = node.events[-1].process, node.events[-1].container
    read = calls.control(0xC1D00000 + 101, NEW, 0x83DE0315, bytes(24))
    event = node.send(calls.Actor(*caller), read, read, read)
    assert (event.target.container.id, node.verdicts()) == ("victim", [(INSPECTION, "high")] * 2)


def test_register_operations_through_a_debugger():
    def operate(client):
        return calls.control(client, NEW, 0x83DE031D, bytes(3208))

    own = alone(lambda c: [debugger(c, c), operate(c)])
    assert own == [("debugger-operates-gpu-registers", "medium")]
    for pod, expected in (("a", []), ("b", [(INSPECTION, "high")] * 2)):
        node = meet(debugger, "a", pod)
        caller = calls.Actor(node.events[-1].process, node.events[-1].container)
        node.send(caller, operate(client_of(caller)))
        assert node.verdicts() == expected


@pytest.mark.parametrize(("size", "flags"), [(12, 0), (12, 0x4)], ids=["unreadable", "serialised"])
@pytest.mark.parametrize(("status", "fires"), [(0, True), (0x1E, False)])
def test_a_share_policy_that_cannot_be_examined(size, flags, status, fires):
    def hidden(client):
        argument = ioctls.control_argument(client, 0xD04, size, client, pointer=8, flags=flags)
        return [calls.escape(0x2A, argument, 28, status)]

    assert alone(hidden) == [("driver-parameters-hidden", "low")] * fires


def test_what_every_cuda_program_does_is_silent():
    def start_up(client):
        yield calls.control(client, client, 0xD04, policy(4, 1, action=4))
        yield calls.control(client, client, 0xD04, policy(4, 4, action=4))
        yield debugger(client, client)
        yield calls.control(client, NEW, 0x83DE0309, words(0x3A))
        yield calls.uvm_map(client, MEMORY)
        yield calls.share(client, policy(1, 1))  # cuIpcGetMemHandle

    assert alone(start_up) == []


@pytest.mark.parametrize(
    ("share_policy", "expected"),
    [
        (policy(1, 1), [("gpu-shared-with-everyone", "medium")]),
        (policy(1, 5, action=4), [("gpu-shared-with-everyone", "high")]),
        (policy(6, 4), [("gpu-debug-right-shared", "medium")]),
        (policy(1, 1, action=1), []),
        (policy(1, 0), []),
        (policy(2, 1), []),
    ],
)
def test_share_policies_in_each_of_their_three_forms(share_policy, expected):
    assert alone(lambda c: [calls.share(c, share_policy, handle=c)]) == expected
    assert alone(lambda c: [calls.control(c, c, 0xD04, share_policy)]) == expected
    assert alone(lambda c: [calls.control(c, c, 0xD06, words(MEMORY) + share_policy)]) == expected


@pytest.mark.parametrize(("pod", "expected"), [("a", []), ("b", ["gpu-debug-right-shared"])])
def test_the_debug_right_given_to_one_client(pod, expected):
    node = meet(lambda own, other: calls.share(own, policy(3, 4, other)), "a", pod)
    assert [finding.rule for finding in node.findings] == expected


PRIVILEGED = {
    "admin-control-from-container": lambda c: [calls.control(c, SUBDEVICE, 0x20800130, bytes(8))],
    "privileged-call-from-container": lambda c: [calls.alloc(c, SUBDEVICE, NEW, 0x2082)],
    "gpu-registers-mapped": lambda c: [
        calls.alloc_memory(c, DEVICE, NEW, 0x3F),
        calls.map_memory(c, NEW),
    ],
}


@pytest.mark.parametrize("rule", PRIVILEGED)
@pytest.mark.parametrize(
    ("identity", "fires"),
    [
        ({"admin": True, "namespace": "gpu-operator"}, False),
        ({"container": None}, False),
        ({"admin": True, "namespace": "research"}, True),
        ({"namespace": "gpu-operator", "image": "nvcr.io/nvidia/cloud-native/dcgm"}, True),
        ({"admin": None, "namespace": "gpu-operator"}, True),
    ],
)
def test_the_operator_is_excused_only_by_privilege_and_namespace_together(rule, identity, fires):
    assert [name for name, _ in alone(PRIVILEGED[rule], **identity)] == [rule] * fires


def test_the_operator_may_profile_tenants_but_not_debug_them():
    agent = {"admin": True, "namespace": "gpu-operator"}
    assert meet(profiler, "a", "b", **agent).verdicts() == []
    assert meet(debugger, "a", "b", **agent).verdicts() == [(INSPECTION, "high")]


@pytest.mark.parametrize(
    "make",
    [
        lambda c: [calls.control(c, SUBDEVICE, 0x2080012C, status=REFUSED)],  # kernel only
        lambda c: [calls.record(0xC00446D8, words(1), device="nvidia0", result=-13)],
    ],
)
def test_other_privileged_calls(make):
    assert alone(make) == [("privileged-call-from-container", "medium")]


@pytest.mark.parametrize("way", [calls.alloc, calls.alloc_object, calls.alloc_memory])
@pytest.mark.parametrize(("status", "severity"), [(REFUSED, "high"), (0, "critical")])
def test_physical_memory_by_each_way_to_allocate(way, status, severity):
    verdicts = alone(lambda c: [way(c, DEVICE, NEW, 0xC2, status=status)])
    assert verdicts == [("physical-memory-from-container", severity)]


def test_a_physical_descriptor_but_not_ordinary_pinning():
    assert alone(lambda c: [calls.heap(c, DEVICE, 27, {40: NEW, 80: 0})]) == []
    assert alone(lambda c: [calls.heap(c, DEVICE, 27, {40: NEW, 80: 3})]) == [
        ("physical-memory-from-container", "critical")
    ]


def test_registers_that_are_not_mapped_are_no_finding():
    def refused(c):
        return [calls.alloc_memory(c, DEVICE, NEW, 0x3F), calls.map_memory(c, NEW, status=REFUSED)]

    assert alone(refused) == []


def test_uvm_process_memory():
    rule = "uvm-process-memory-access"
    assert alone(lambda c: [calls.uvm(62, bytes(40))]) == [(rule, "medium")]
    assert alone(lambda c: [calls.uvm(63, bytes(40))]) == [(rule, "high")]

    def read(own, other):
        return calls.uvm(62, bytes(40), file=UVM_FILE)

    across = meet(read, "a", "b")
    assert across.verdicts() == [(BORROWED, "high"), (rule, "high")]
    assert all("victim" in f.message and "intruder" in f.message for f in across.findings)
    assert meet(read, "a", "a").verdicts() == []


@pytest.mark.parametrize(
    "copy",
    [
        lambda c: [calls.duplicate(c, c, 9)],
        lambda c: [calls.export(c, 5, handle=9), calls.import_(c, 5)],
        lambda c: [calls.export(c, 5, many=True, handle=9), calls.import_(c, 5, many=True)],
    ],
)
def test_deviceless_memory_is_known_under_another_handle(copy):
    verdicts = alone(lambda c: [calls.memory(c, 9, 4096, 0x90CE), *copy(c), calls.uvm_map(c, NEW)])
    assert verdicts == [("deviceless-memory-mapped", "high")]


def test_deviceless_memory_that_kills_its_caller():
    def crash(c):
        return [calls.memory(c, NEW, 4096, 0x90CE), calls.uvm_map(c, NEW, result=None)]

    assert alone(crash) == [
        ("deviceless-memory-mapped", "critical"),
        ("driver-call-never-returned", "medium"),
    ]


def test_a_rewritten_input():
    def raced(c):
        return [calls.alloc(c, DEVICE, NEW, 0x83DE, words(0, c, 1), answer=words(0, 7, 1))]

    assert alone(raced) == [("driver-input-changed", "medium")]


@pytest.mark.parametrize(
    ("libcuda", "first_class", "fires"),
    [(False, 0xC8B5, True), (False, 0xCB97, False), (True, 0xC8B5, False), (None, 0xC8B5, False)],
)
def test_compute_without_libcuda(libcuda, first_class, fires):
    def context(c):
        yield calls.alloc(c, DEVICE, 1, 0xC86F)
        yield calls.alloc(c, 1, 2, first_class)
        yield calls.alloc(c, 1, 3, 0xCBC0, libcuda=libcuda)

    assert alone(context) == [("compute-without-libcuda", "low")] * fires


def guesses(count, start=0, step=0):
    return [
        calls.control(n + 1, n + 1, 0x101, status=INVALID_CLIENT, time=start + n * step)
        for n in range(count)
    ]


@pytest.mark.parametrize(
    ("stream", "bursts"),
    [
        (guesses(15), 0),
        (guesses(16), 1),
        (guesses(500, step=SECOND // 10), 1),
        (guesses(50) + guesses(50, start=11 * SECOND), 2),
        (guesses(100, step=SECOND), 0),
        (guesses(1) * 100, 0),
    ],
    ids=["few", "enough", "long", "twice", "slow", "same"],
)
def test_handle_guessing_is_reported_once_per_burst(stream, bursts):
    assert alone(lambda c: stream) == [("driver-handle-guessing", "medium")] * bursts


def test_guesses_add_up_within_a_container_but_not_across_them():
    for name, expected in ((lambda n: "one", 1), (lambda n: f"c{n}", 0)):
        node = Node()
        for index, guess in enumerate(guesses(20)):
            node.send(node.process(name(index)), guess)
        assert len(node.findings) == expected


def test_a_monitor_from_before_the_watch_is_not_guessing_its_own_handles():
    node = Node()
    monitor = node.process("monitor")
    client, handles = client_of(monitor), range(0x100, 0x120)
    node.send(monitor, *(calls.control(client, n, 0x20800110) for n in handles))
    node.send(monitor, *(calls.control(client, n, 0x2080852E, status=0x57) for n in handles))
    assert node.verdicts() == []
    node.send(monitor, *(calls.control(client, n << 8, 0x20800110, status=0x57) for n in handles))
    assert node.verdicts() == [("driver-handle-guessing", "medium")]


@pytest.mark.parametrize(
    ("container", "pod", "fires"), [("a", "p", False), ("b", "p", False), ("b", "q", True)]
)
def test_refused_duplicates_are_guesses_only_beyond_the_pod(container, pod, fires):
    node = Node()
    owner, caller = node.start(node.process("a", "p")), node.start(node.process(container, pod))
    for stale in range(1, 40):
        node.send(caller, calls.duplicate(client_of(caller), client_of(owner), stale, status=0x57))
    assert (("driver-handle-guessing", "medium") in node.verdicts()) == fires


def test_guessing_the_source_of_a_duplicate_but_not_untidy_frees():
    assert alone(lambda c: [calls.duplicate(c, n, status=0x57) for n in range(1, 40)]) == [
        ("driver-handle-guessing", "medium")
    ]
    assert alone(lambda c: [calls.free(c, n, status=0x57) for n in range(1, 40)]) == []


@pytest.mark.parametrize(
    "make",
    [
        lambda c, n: calls.record(0xC0104660 + n, bytes(16), result=-22),
        lambda c, n: calls.record(0xC040462A + (n << 16), bytes(64 + n), result=-22),
        lambda c, n: calls.alloc(c, DEVICE, NEW, 0x7700 + n, status=0x22),
        lambda c, n: calls.control(c, SUBDEVICE, 0x20807700 + n, status=0x56),
        lambda c, n: calls.control(c, SUBDEVICE, 0x20800110, bytes(200 + n), status=0x25),
        lambda c, n: calls.uvm(1000 + n, b"", result=-38),
    ],
    ids=["escapes", "sizes", "classes", "controls", "block-sizes", "uvm"],
)
def test_fuzzing(make):
    assert alone(lambda c: [make(c, n) for n in range(31)]) == []
    assert alone(lambda c: [make(c, n) for n in range(90)]) == [("driver-ioctl-fuzzing", "medium")]


def test_the_manual_lists_every_rule_with_its_severity():
    rows = re.findall(
        r"^\| `([a-z-]+)` \| (low|medium|high)\b", (ROOT / "docs/driver.md").read_text(), re.M
    )
    kinds = {"driver.ioctl", "driver.burst", "gpu.context_create"}
    assert dict(rows) == {
        r.id: str(r.severity) for r in BUILT_IN_RULES if kinds.issuperset(r.kinds)
    }
