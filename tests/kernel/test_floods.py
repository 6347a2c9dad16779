"""No container can cost another its records. /dev/full stands in for the driver."""

import signal
import struct
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from bench.harness import DEBUG_WRITE, calling
from bench.soak import deep_copy_of_caller
from tests.support import cli, ioctls, nvidia
from tests.support.containers import bundle, inside, one_after_another, own_cgroup
from tests.support.programs import compiled

pytestmark = pytest.mark.kernel
FLOODER, NEIGHBOUR = "f1" * 32, "ae" * 32
LARGEST_BLOCK = 512
FLOOD, DANGEROUS_FLOOD, BURST, FORKS = 45_000, 2000, 3000, 20
SAME, CYCLE = 1, 2  # clients
NOT_RESIDENT = ioctls.call(ioctls.FREE, ioctls.free_argument(1), how="not-resident")


def counts(calls, key):
    totals = Counter()
    for call in calls:
        totals[key(call)] += call["count"]
    return totals


@pytest.fixture(scope="module")
def folded(folder):
    workload = one_after_another(
        calling("same", 20_000, 0, SAME), calling("cycle", 20_000, 16, CYCLE)
    )
    report = cli.run(workload, *cli.STAND_IN, "--record", folder / "folded.capture")
    return SimpleNamespace(report=report, capture=folder / "folded.capture")


@pytest.mark.host_only
def test_repeats_are_folded_and_each_calls_count_is_exact(folded):
    calls = folded.report.events("driver.ioctl")
    seen = counts(calls, lambda call: (call["params"]["hClient"], call["params"]["hObject"]))
    assert seen == {(SAME, 1): 20_000} | {(CYCLE, n): 2000 for n in range(1, 11)}
    assert max(call["count"] for call in calls) > 1
    assert folded.report.summary["events"]["driver.ioctl"] == 40_000
    assert (folded.report.summary["dropped"], folded.report.findings) == (0, [])


@pytest.mark.host_only
def test_folded_calls_replay_alike(folded):
    assert cli.replay(folded.capture).lines == folded.report.lines


@pytest.mark.host_only
def test_the_repeats_of_a_thread_that_went_quiet_are_reported_while_it_lives():
    script = (
        "import ctypes, os; device, send = os.open('/dev/full', 0), ctypes.CDLL(None).ioctl\n"
        f"for _ in range(20000): send(device, {ioctls.FREE}, bytes(16))\n"
        "input()"
    )

    def reported():
        return sum(call["count"] for call in report.so_far().events("driver.ioctl"))

    with own_cgroup() as cgroup, cli.watching("--cgroup", cgroup, *cli.STAND_IN) as report:
        command = inside(cgroup, [sys.executable, "-c", script])
        with subprocess.Popen(command, stdin=subprocess.PIPE) as poller:
            cli.wait_until(lambda: reported() == 20_000)
            poller.communicate(b"\n")
    assert report.summary["events"]["driver.ioctl"] == 20_000


@pytest.mark.whole_node
def test_with_a_driver_that_answers_folding_loses_no_poll_and_no_allocation():
    """A very slow guest may never get busy enough to fold."""
    polls, lives, memory = 2500, 5, 0x5C000009
    client = ioctls.alloc(0, ioctls.CLIENT, 0x41)
    device = ioctls.alloc(ioctls.CLIENT, ioctls.DEVICE, 0x80, bytes(56))
    subdevice = ioctls.alloc(ioctls.DEVICE, ioctls.SUBDEVICE, 0x2080, bytes(4))
    poll = ioctls.control(ioctls.SUBDEVICE, ioctls.GET_NAME_STRING, bytes(68), how=str(polls))
    allocation = ioctls.alloc(ioctls.DEVICE, memory, 0x40, struct.pack("<64xQ56x", 1 << 21))
    life = [*allocation, *ioctls.free(memory)]
    calls = [*client, *device, *subdevice, *poll, *life * lives, *poll]
    with nvidia.stand_in("595.45.04"):
        report = cli.run([compiled("sender"), "/dev/nvidiactl", *calls])
    polled = [call for call in report.events("driver.ioctl") if call["control_id"]]
    assert counts(polled, lambda call: (call["status"], call["object_class"])) == {
        ("NV_OK", "NV20_SUBDEVICE_0"): 2 * polls
    }
    assert [event["reserved"] for event in report.events("gpu.memory_alloc")] == [1 << 21] * lives
    assert (report.summary["dropped"], report.findings) == (0, [])


@pytest.fixture(scope="module")
def flooded(folder):
    """The monitor is stopped throughout, so the rings alone must hold what matters."""
    started = bundle(folder, "started")
    started.add_hook("prestart", "/bin/true")
    deep = deep_copy_of_caller(folder)
    with own_cgroup() as cgroup, cli.watching("--cgroup", cgroup, *cli.STAND_IN) as report:
        flooder, neighbour = (cgroup / f"docker-{name}.scope" for name in (FLOODER, NEIGHBOUR))
        report.process.send_signal(signal.SIGSTOP)
        for where, command in (
            (flooder, calling("distinct", FLOOD, LARGEST_BLOCK)),
            (
                flooder,
                calling("distinct", DANGEROUS_FLOOD, LARGEST_BLOCK, 1, ioctls.SET_COMPUTE_MODE),
            ),
            (flooder, calling("same", 1, 24, 1, DEBUG_WRITE)),
            (flooder, [compiled("sender"), "/dev/full", *NOT_RESIDENT]),
            (neighbour, calling("distinct", BURST, LARGEST_BLOCK, 1)),
            (cgroup / "engine", started.command()),
            (neighbour, [*deep, "/dev/full", "forks", FORKS, 0, 2]),
        ):
            subprocess.run(inside(where, command), check=True, stdout=subprocess.DEVNULL)
    return SimpleNamespace(report=report, started=started)


@pytest.mark.host_only
def test_a_flood_costs_a_neighbour_nothing(flooded):
    calls = flooded.report.events("driver.ioctl", NEIGHBOUR)
    burst = [call["params"]["hObject"] for call in calls if call["params"]["hClient"] == 1]
    assert burst == list(range(1, BURST + 1))


@pytest.mark.host_only
def test_a_flood_costs_no_hook_event_and_both_rings_keep_one_order(flooded):
    events = flooded.report.events()
    (hook,) = (n for n, event in enumerate(events) if event["kind"] == "hook.start")
    assert events[hook]["container"]["id"] == flooded.started.id
    before, after = (
        [e for e in part if e["kind"] == "driver.ioctl" and e["container"]["id"] == NEIGHBOUR]
        for part in (events[:hook], events[hook:])
    )
    assert (len(before), len(after)) == (BURST, FORKS)


@pytest.mark.host_only
def test_a_flood_of_any_call_does_not_hide_the_flooders_dangerous_one(flooded):
    found = {finding["rule"] for finding in flooded.report.findings_in(FLOODER)}
    assert {"admin-control-from-container", "debugger-writes-gpu-memory"} <= found


@pytest.mark.host_only
def test_a_flood_does_not_hide_a_call_that_cannot_be_read(flooded):
    """Nothing says that it is routine. Its process is new, too, and must be announced for it."""
    calls = flooded.report.events("driver.ioctl", FLOODER)
    assert [c["process"]["comm"] for c in calls if c["payload"] == "unreadable"] == ["sender"]


@pytest.mark.host_only
def test_calls_over_budget_are_counted_and_the_flood_is_one_finding(flooded):
    report, sent = flooded.report, FLOOD + DANGEROUS_FLOOD + 2 + BURST + FORKS
    assert report.summary["events"]["driver.ioctl"] == sent
    assert list(report.summary["losses"]) == ["over_budget"]
    assert report.summary["dropped"] >= sent - len(report.events("driver.ioctl")) > 0
    about_sensor = [f for f in report.findings if f["rule"].startswith("sensor-")]
    assert [(f["rule"], (f["container"] or {}).get("id")) for f in about_sensor] == [
        ("sensor-flooded", FLOODER),
        ("sensor-lost-records", None),
    ]


@pytest.mark.host_only
def test_a_reused_pid_and_a_long_path_are_pinned_on_the_right_process(flooded):
    calls = flooded.report.events("driver.ioctl", NEIGHBOUR)[BURST:]
    assert [call["process"]["comm"] for call in calls] == [str(n + 1) for n in range(FORKS)]
    assert len({call["process"]["pid"] for call in calls}) < FORKS
    assert {len(call["process"]["exe"]) for call in calls} == {4095}
