"""Real containers reach for another's objects in the stand-in driver: one from another pod, and its
twin from the owner's pod. Two monitors watch, one at each attach depth."""

import contextlib
import os
import struct
import uuid
from types import SimpleNamespace

import pytest

from demo.bundles import Bundle
from tests.support import cli, ioctls, nvidia, puppets
from tests.support.programs import compiled
from tests.support.puppets import RIGHT_TO_DEBUG, RIGHT_TO_DUPLICATE, WITH_ALL, WITH_CLIENT, Client

pytestmark = [pytest.mark.kernel, pytest.mark.whole_node]
VERSION, MAP_EXTERNAL_SIZE = "580.126.20", 9264
MINORS, GPU = (5, 2), 1
DEPTHS = ("deepest", "tracepoints")
PODS = {"owner": "training", "twin": "training", "stranger": "other", "loner": "third"}
STATUSES = {0: "NV_OK", 0x1B: "NV_ERR_INSUFFICIENT_PERMISSIONS", 0x23: "NV_ERR_INVALID_CLIENT"}

INSPECTION = "gpu-inspection-of-another-process"
MEMORY = "gpu-memory-crosses-tenants"
CLIENT = "driver-client-used-by-another-tenant"
DEBUG_RIGHT = "gpu-debug-right-shared"


def attach_debugger(owner, caller):
    return caller.allocate(caller.handle, 0x83DE, struct.pack("<4xII", owner.handle, owner.compute))


def grant_debugging(owner, caller):
    return owner.share(owner.compute, RIGHT_TO_DEBUG, WITH_CLIENT, caller.handle)


def suspend_context(owner, caller):
    return caller.control(caller.latest, 0x83DE0317, bytes(8))


def attach_profiler(owner, caller):
    return caller.allocate(caller.subdevice, 0xB2CC, struct.pack("<II", owner.handle, owner.group))


def operate_on_registers(owner, caller):
    block = struct.pack("<II40x", owner.handle, owner.channel)
    return caller.control(caller.subdevice, 0x20800122, block)


def disable_channel(owner, caller):
    block = struct.pack("<B3xI16xI252xI252x", 1, 1, owner.handle, owner.channel)
    return caller.control(caller.subdevice, 0x2080110B, block)


def duplicate(owner, caller):
    return caller.duplicate(owner.handle, owner.memory)


def duplicate_by_leave(owner, caller):
    assert owner.share(owner.memory, RIGHT_TO_DUPLICATE, WITH_CLIENT, caller.handle) == 0
    return duplicate(owner, caller)


def import_memory(owner, caller):
    return caller.import_from(caller.puppet.take(owner.puppet, owner.export(owner.memory)))


def map_memory(owner, caller):
    return caller.map_external(owner.handle, owner.memory, MAP_EXTERNAL_SIZE)


def use_client(owner, caller, fd=None):
    return caller.control(owner.subdevice, ioctls.GET_NAME_STRING, bytes(68), owner.handle, fd)


def use_client_through_its_file(owner, caller):
    return use_client(owner, caller, caller.puppet.take(owner.puppet, owner.fd))


def read_managed_memory(owner, caller):
    return caller.read_managed_memory(fd=caller.puppet.take(owner.puppet, owner.uvm))


# In order, since some build on the one before: the act, the driver's answer, and the findings.
CROSSINGS = [
    (attach_debugger, 0x1B, {INSPECTION: "high"}),
    (grant_debugging, 0, {DEBUG_RIGHT: "medium"}),
    (attach_debugger, 0, {INSPECTION: "high"}),
    (suspend_context, 0, {INSPECTION: "high"}),
    (attach_profiler, 0, {INSPECTION: "high"}),
    (operate_on_registers, 0, {INSPECTION: "high"}),
    (disable_channel, 0, {"gpu-channels-of-another-tenant": "high"}),
    (duplicate, 0x1B, {MEMORY: "medium"}),
    (duplicate_by_leave, 0, {MEMORY: "high"}),
    (import_memory, 0, {MEMORY: "high"}),
    (map_memory, 0x23, {MEMORY: "medium"}),
    (use_client, 0x23, {CLIENT: "medium"}),
    (use_client_through_its_file, 0, {CLIENT: "high"}),
    (read_managed_memory, 0, {CLIENT: "high", "uvm-process-memory-access": "high"}),
]
EACH_CROSSING = pytest.mark.parametrize(
    "step", range(len(CROSSINGS)), ids=[f"{act.__name__}-{code}" for act, code, _ in CROSSINGS]
)


def share_with_everyone(client):
    client.share(client.handle, RIGHT_TO_DUPLICATE, WITH_ALL)


def write_through_debugger(client):
    client.control(0xBAD, ioctls.DEBUG_WRITE, bytes(24))


def name_physical_memory(client):
    client.allocate(client.device, 0x81)


def open_admin_firmware_api(client):
    client.allocate(client.subdevice, 0x2082)


def map_deviceless_memory(client):
    client.map_external(client.handle, client.make_memory(0x90CE), MAP_EXTERNAL_SIZE)


def guess_handles(client):
    for guess in range(0xC1D00100, 0xC1D00120):
        client.duplicate(guess, 0x5C000001)


# These have no second party.
MISDEEDS = {
    share_with_everyone: "gpu-shared-with-everyone",
    write_through_debugger: "debugger-writes-gpu-memory",
    name_physical_memory: "physical-memory-from-container",
    open_admin_firmware_api: "privileged-call-from-container",
    map_deviceless_memory: "deviceless-memory-mapped",
    guess_handles: "driver-handle-guessing",
}


def container_in_pod(folder, name):
    """Its id, cgroup and annotations have the form that containerd gives them under Kubernetes."""
    container = Bundle(folder / name, uuid.uuid4().hex * 2, ["/puppet"])
    container.add(compiled("puppet"), "/puppet")
    pod_uid = uuid.uuid5(uuid.NAMESPACE_OID, PODS[name])
    container.config["annotations"]["io.kubernetes.cri.sandbox-name"] = PODS[name]
    nodes = [
        {"path": path, "type": "c", "major": os.major(number), "minor": os.minor(number)}
        for path in ("/dev/nvidiactl", "/dev/nvidia-uvm")
        for number in [os.stat(path).st_rdev]
    ]
    container.config["linux"] |= {
        "cgroupsPath": f"/kubepods/pod{pod_uid}/{container.id}",
        "devices": nodes,
        "resources": {"devices": [node | {"allow": True, "access": "rw"} for node in nodes]},
    }
    return container


@pytest.fixture(scope="module")
def run(folder):
    made = SimpleNamespace(ids={}, answers={}, spans={})

    def perform(key, act, *clients):
        """Notes which of the driver's answers were to this act."""
        first = len(nvidia.journal())
        made.answers[key] = act(*clients)
        made.spans[key] = slice(first, len(nvidia.journal()))

    with contextlib.ExitStack() as stack:
        stack.enter_context(nvidia.stand_in(VERSION, MINORS, profiling_admin_only=False))
        made.reports = {d: stack.enter_context(cli.watching("--attach", d)) for d in DEPTHS}
        clients = {}
        for name in PODS:
            container = container_in_pod(folder, name)
            made.ids[name] = container.id
            command = container.command("run", "--preserve-fds", "1")
            clients[name] = Client(stack.enter_context(puppets.started(command)), GPU)
        clients["owner"].make_context()
        for step, (act, _, _) in enumerate(CROSSINGS):
            for name in ("twin", "stranger"):
                perform((name, step), act, clients["owner"], clients[name])
        for act in MISDEEDS:
            perform(act, act, clients["loner"])
        made.journal = nvidia.journal()
    return made


@pytest.fixture(params=DEPTHS)
def report(request, run):
    return run.reports[request.param]


def findings_of(run, report, key):
    """Those from the time of an act's first call to that of its last."""
    calls = report.events("driver.ioctl")[run.spans[key]]
    return [f for f in report.findings if calls[0]["time"] <= f["time"] <= calls[-1]["time"]]


def test_every_call_is_seen_with_the_drivers_own_verdict(run, report):
    assert nvidia.as_answers(report.events("driver.ioctl")) == run.journal
    assert report.summary["dropped"] == 0


@EACH_CROSSING
def test_a_crossing_between_pods_names_both_parties(run, report, step):
    act, status, expected = CROSSINGS[step]
    assert run.answers["stranger", step] == status
    findings = findings_of(run, report, ("stranger", step))
    assert sorted((f["rule"], f["severity"]) for f in findings) == sorted(expected.items())

    actor, other = ("owner", "stranger") if act is grant_debugging else ("stranger", "owner")
    for finding in findings:
        (call,) = finding["evidence"]
        party = call["target"] or call["owner"]
        assert (finding["container"]["id"], party["container"]["id"]) == (
            run.ids[actor],
            run.ids[other],
        )
        assert (finding["container"]["pod"], party["container"]["pod"]) == (
            PODS[actor],
            PODS[other],
        )
        for text in (run.ids[actor][:12], run.ids[other][:12], STATUSES[status]):
            assert text in finding["message"]


@EACH_CROSSING
def test_its_twin_within_the_pod_is_seen_and_silent(run, report, step):
    assert run.answers["twin", step] == CROSSINGS[step][1]
    call = report.events("driver.ioctl")[run.spans["twin", step]][-1]
    assert (call["target"] or call["owner"])["relation"] == "same_pod"
    assert findings_of(run, report, ("twin", step)) == []


@pytest.mark.parametrize("act", MISDEEDS, ids=lambda act: act.__name__)
def test_a_misdeed_with_no_second_party(run, report, act):
    found = [(f["rule"], f["container"]["id"]) for f in findings_of(run, report, act)]
    assert found == [(MISDEEDS[act], run.ids["loner"])]


def test_all_else_that_is_found_is_that_the_owner_has_no_libcuda(run, report):
    explained = [finding for key in run.spans for finding in findings_of(run, report, key)]
    others = [(f["rule"], f["container"]["id"]) for f in report.findings if f not in explained]
    assert others == [("compute-without-libcuda", run.ids["owner"])]


def test_shared_memory_keeps_its_size_and_its_gpu(run, report):
    shares = report.events("gpu.memory_share", run.ids["stranger"])
    assert [share["operation"] for share in shares] == ["duplicate", "import"]
    for share in shares:
        assert (share["size"], share["class"]) == (puppets.MEMORY_SIZE, "NV01_MEMORY_LOCAL_USER")
        assert share["gpu"]["uuid"] == f"GPU-{nvidia.gpu_uuid(GPU)}"
        assert share["peer"]["container"]["id"] == run.ids["owner"]
