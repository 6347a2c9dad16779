"""Two monitors, one at each attach depth, watch the stand-in driver be loaded and replaced."""

import contextlib
import platform
import signal
import struct
import subprocess
from types import SimpleNamespace

import pytest

from tests.support import cli, ioctls, nvidia, puppets
from tests.support.programs import compiled
from tests.support.puppets import Client

pytestmark = [pytest.mark.kernel, pytest.mark.whole_node]
DEPTHS = ("deepest", "tracepoints")
# Their entry points differ, and so do the layouts of UVM's commands.
LOADS = {
    "590.48.01": SimpleNamespace(entry="nvidia_unlocked_ioctl", map_size=9264),
    "535.183.01": SimpleNamespace(entry="nvidia_frontend_unlocked_ioctl", map_size=1200),
    "595.45.04": SimpleNamespace(entry="nvidia_unlocked_ioctl", map_size=9264),
}
# The deep monitor is stopped from before this is unloaded until after the next is loaded.
UNLOADED_UNSEEN = "535.183.01"
SPELLINGS = ["plain", "xfer", "upper-bits", "dup", "thread"]
SPELLINGS += ["32-bit"] if platform.machine() == "x86_64" else []
GET_ID_INFO, GPU_ID, STALE_BOARD = 0x205, 0x2100, 0xABCD
UVM_FREE, UVM_ENABLE_COUNTERS = 34, 60
EACH_LOAD = pytest.mark.parametrize("version", LOADS)
EACH_DEPTH = pytest.mark.parametrize("depth", DEPTHS)


@contextlib.contextmanager
def kernels_list_of_probes(mount_point):
    mount_point.mkdir()
    subprocess.run(["mount", "-t", "debugfs", "debug", mount_point], check=True)

    def probed(with_stale=False):
        """As "k function" or, at its return, "r function"."""
        lines = map(str.split, (mount_point / "kprobes/list").read_text().splitlines())
        return {
            f"{w[1]} {w[2].partition('+')[0]}" for w in lines if with_stale or "[GONE]" not in w[-1]
        }

    try:
        yield probed
    finally:
        subprocess.run(["umount", mount_point], check=True)


def wait_until_decoded(reports, device, call, is_right):
    """Repeats a call until each monitor has shown that it knows the driver now loaded."""
    senders = set()

    def is_decoded():
        with subprocess.Popen([compiled("sender"), device, *call]) as sender:
            senders.add(sender.pid)
        return all(
            any(
                e["process"]["pid"] in senders and is_right(e)
                for e in r.so_far().events("driver.i")
            )
            for r in reports.values()
        )

    cli.wait_until(is_decoded)


def before_uvm(puppet):
    Client(puppet, with_uvm=False).make_memory()


def ordinary_work(puppet, load):
    client = Client(puppet)
    client.make_context()
    assert client.map_external(client.handle, client.memory, load.map_size) == 0
    assert client.duplicate(client.handle, client.memory) == 0
    assert client.import_from(client.export(client.memory)) == 0
    assert client.control(0xBAD, ioctls.GET_NAME_STRING, bytes(68)) == 0x33
    with pytest.raises(OSError, match="Invalid argument"):
        puppet.call(puppet.open("nvidia-uvm-tools"), UVM_ENABLE_COUNTERS, bytes(16))
    puppet.call(client.fd, ioctls.FREE, ioctls.free_argument(client.device, client.handle))


def hidden_inputs(puppet):
    """A probe cannot read these from the caller until the driver has overwritten them."""
    client = Client(puppet)
    block = struct.pack("<I16xI8x", GPU_ID, STALE_BOARD)
    assert client.control(client.handle, GET_ID_INFO, block, resident=False) == 0
    assert client.read_managed_memory(resident=False) == 0


def stale_status(puppet):
    retry = struct.pack("<QQQ8xI4x", 0, 64, 1 << 32, 0x51)
    assert Client(puppet).call_uvm(puppets.UVM_READ_MEMORY, retry, status_at=32) == 0


def perform(work, *arguments):
    """Returns the driver's answers to one process."""
    first = len(nvidia.journal())
    if callable(work):
        with puppets.started([compiled("puppet")]) as puppet:
            work(puppet, *arguments)
    else:
        subprocess.run(work, check=True)
    return nvidia.journal()[first:]


def use_driver(version, reports, probed):
    load, answers = LOADS[version], {}
    spelt = [word for how in SPELLINGS for word in ioctls.debugger_write(how=how)]
    deep = reports["deepest"].process
    with nvidia.stand_in_rm(version):
        deep.send_signal(signal.SIGCONT)
        cli.wait_until(lambda: {f"k {load.entry}", "r os_memcpy_from_user"} <= probed())
        # 535 lacks this field, so it shows that the table has changed.
        wait_until_decoded(
            reports,
            "/dev/nvidiactl",
            ioctls.alloc(ioctls.CLIENT, 1, 0x40, bytes(128)),
            lambda e: (
                e["payload"] == "whole"
                and ("numaNode" in e["params"]["block"]) == (not version.startswith("535."))
            ),
        )
        answers["before_uvm"] = perform(before_uvm)
        with nvidia.stand_in_uvm():
            cli.wait_until(lambda: "k uvm_api_tools_write_process_memory" in probed())
            free = ioctls.call(UVM_FREE, bytes(24))
            wait_until_decoded(reports, "/dev/nvidia-uvm", free, lambda e: e["status"])
            answers["ordinary"] = perform(ordinary_work, load)
            answers["spellings"] = perform([compiled("sender"), "/dev/nvidiactl", *spelt])
            answers["hidden"] = perform(hidden_inputs)
            answers["retry"] = perform(stale_status)
            probes = probed()
            if version == UNLOADED_UNSEEN:
                deep.send_signal(signal.SIGSTOP)
    if version != UNLOADED_UNSEEN:
        cli.wait_until(lambda: not probed(with_stale=True))
    return SimpleNamespace(answers=answers, probes=probes)


@pytest.fixture(scope="module")
def run(folder):
    with contextlib.ExitStack() as stack:
        probed = stack.enter_context(kernels_list_of_probes(folder / "debug"))
        reports = {d: stack.enter_context(cli.watching("--attach", d)) for d in DEPTHS}
        loads = {version: use_driver(version, reports, probed) for version in LOADS}
    return SimpleNamespace(reports=reports, loads=loads)


def events_of(run, depth, version, work, kind=""):
    pid = run.loads[version].answers[work][0].pid
    return [e for e in run.reports[depth].events(kind) if e["process"]["pid"] == pid]


def test_each_monitor_attached_as_it_was_told(run):
    summaries = [run.reports[depth].summary for depth in DEPTHS]
    assert [s["coverage"]["attach"]["driver"] for s in summaries] == ["kprobes", "tracepoints"]
    assert [s["dropped"] for s in summaries] == [0, 0]


def test_an_unload_that_went_unseen_is_admitted(run):
    assert "unloaded and loaded again" in run.reports["deepest"].notes
    assert "unloaded and loaded again" not in run.reports["tracepoints"].notes


@EACH_LOAD
def test_the_probes_follow_the_driver_through_its_unloading(run, version):
    functions = (LOADS[version].entry, "nvidia_close", "uvm_unlocked_ioctl_entry")
    assert {f"k {function}" for function in functions} <= run.loads[version].probes


@EACH_LOAD
@EACH_DEPTH
@pytest.mark.parametrize("work", ["before_uvm", "ordinary", "spellings", "hidden"])
def test_every_call_is_seen_once_with_the_drivers_own_verdict(run, depth, version, work):
    calls = events_of(run, depth, version, work, "driver.ioctl")
    assert nvidia.as_answers(calls) == run.loads[version].answers[work]


@EACH_LOAD
@pytest.mark.parametrize("work", ["before_uvm", "ordinary", "spellings"])
def test_both_depths_give_the_same_events(run, version, work):
    deep, shallow = (
        [event | {"time": None} for event in events_of(run, depth, version, work)]
        for depth in DEPTHS
    )
    assert len(deep) > len(run.loads[version].answers[work])
    assert deep == shallow


@EACH_LOAD
@EACH_DEPTH
def test_a_late_uvm_is_decoded_with_the_layouts_of_its_version(run, depth, version):
    calls = events_of(run, depth, version, "ordinary", "driver.ioctl")
    (mapping,) = (call for call in calls if call["name"] == "UVM_MAP_EXTERNAL_ALLOCATION")
    (memory,) = events_of(run, depth, version, "ordinary", "gpu.memory_alloc")
    assert (mapping["params"]["length"], mapping["status"]) == (puppets.MEMORY_SIZE, "NV_OK")
    assert mapping["params"]["hMemory"] == memory["handle"]
    (tracking,) = (call for call in calls if call["device"] == "nvidia-uvm-tools")
    assert (tracking["name"], tracking["error"]) == ("UVM_TOOLS_ENABLE_COUNTERS", "EINVAL")


@EACH_LOAD
def test_a_status_left_from_an_earlier_call_is_no_changed_input(run, version):
    assert events_of(run, "deepest", version, "retry", "driver.ioctl")[-1]["anomalies"] == []


@EACH_LOAD
def test_the_drivers_own_copy_shows_inputs_that_tracepoints_cannot(run, version):
    control, read = events_of(run, "deepest", version, "hidden", "driver.ioctl")[-2:]
    assert (control["payload"], control["params"]["block"]["boardId"]) == ("whole", STALE_BOARD)
    assert control["results"]["block"]["boardId"] == GPU_ID
    assert (read["payload"], read["params"]["bytesRead"]) == ("whole", 0)
    assert read["results"] == {"bytesRead": 64}

    control, read = events_of(run, "tracepoints", version, "hidden", "driver.ioctl")[-2:]
    assert (control["payload"], control["params"]["block"]["boardId"]) == ("partial", GPU_ID)
    assert (read["payload"], read["params"]["bytesRead"]) == ("exit_only", 64)
