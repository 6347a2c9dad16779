"""`watch` on a whole guest, whose stand-in driver is loaded only after the watch has begun."""

import os
import shutil
import stat
import struct
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import cli, debian, ioctls
from tests.support.containers import bundle
from tests.support.ioctls import CLIENT, DEVICE, SUBDEVICE
from tests.support.programs import compiled

pytestmark = [pytest.mark.kernel, pytest.mark.whole_node]
GROUP, CHANNEL, COMPUTE = 0x5C000010, 0x5C000011, 0x5C000012
CONTEXT = [
    *ioctls.alloc(0, 0, 0),
    *ioctls.alloc(CLIENT, DEVICE, 0x80),
    *ioctls.alloc(DEVICE, SUBDEVICE, 0x2080),
    *ioctls.alloc(DEVICE, GROUP, 0xA06C),
    *ioctls.alloc(GROUP, CHANNEL, 0xC56F),
    *ioctls.alloc(CHANNEL, COMPUTE, 0xC6C0),
]


def load_driver():
    for module in ("nvidia-uvm.ko", "nvidia.ko"):
        subprocess.run(["insmod", Path(os.environ["GPUWARDEN_IN_GUEST"]) / module], check=True)
    listing = Path("/proc/devices").read_text().split()
    uvm_major = int(listing[listing.index("nvidia-uvm") - 1])
    for name, number in {
        "nvidiactl": (195, 255),
        "nvidia3": (195, 3),
        "nvidia-uvm": (uvm_major, 0),
    }.items():
        os.mknod(f"/dev/{name}", stat.S_IFCHR, os.makedev(*number))
        os.chmod(f"/dev/{name}", 0o666)


def gpu_container(folder, name, calls):
    container = bundle(folder, name, ["/sender", "/dev/nvidiactl", *calls])
    container.add(compiled("sender"), "/sender")
    node = {"type": "c", "major": 195, "minor": 255}
    container.config["linux"]["devices"] = [node | {"path": "/dev/nvidiactl"}]
    container.config["linux"]["resources"] = {"devices": [node | {"allow": True, "access": "rw"}]}
    return container


@pytest.fixture(scope="module")
def seen(folder):
    sender = compiled("sender")
    made = SimpleNamespace(
        tidy=gpu_container(folder, "tidy", [*CONTEXT, *ioctls.free(DEVICE)]),
        probing=gpu_container(folder, "probing", [*CONTEXT, *ioctls.set_compute_mode()]),
        hostile=bundle(folder, "hostile"),
    )
    made.hostile.add(compiled("libmarker.so"), "/libmarker.so")
    made.hostile.add_hook("createContainer", "/bin/true", env=["LD_PRELOAD=./libmarker.so"])
    initialize = ioctls.call(0x30000001, struct.pack("<QII", 0, 0xFFFF, 0))

    def uvm_is_seen():
        subprocess.run([sender, "/dev/nvidia-uvm", *initialize], check=True)
        return report.so_far().events("driver.ioctl")

    with cli.watching() as report:
        load_driver()
        cli.wait_until(uvm_is_seen)
        for container in vars(made).values():
            subprocess.run(container.command(), check=True)
        subprocess.run([sender, "/dev/nvidia3"], check=True)
        lazy = ioctls.control(0xBAD, ioctls.DEBUG_WRITE, how="not-resident")
        subprocess.run([sender, "/dev/nvidiactl", *lazy], check=True)
        libcuda = shutil.copy(debian.real_libcuda(), folder)
        environment = os.environ | {"CUDA_MPS_PIPE_DIRECTORY": str(folder)}
        cuda = [*cli.AS_NOBODY, compiled("loader"), libcuda, "cuInit", "-"]
        subprocess.run(cuda, check=True, env=environment)
        made.unloaded = subprocess.run(["rmmod", "nvidia_uvm", "nvidia"]).returncode
    made.report = report
    return made


def test_only_the_misbehaving_raise_findings(seen):
    found = [(f["rule"], f["container"] and f["container"]["id"]) for f in seen.report.findings]
    assert found == [
        ("compute-without-libcuda", seen.tidy.id),
        ("compute-without-libcuda", seen.probing.id),
        ("admin-control-from-container", seen.probing.id),
        ("hook-runs-container-content", seen.hostile.id),
        ("debugger-writes-gpu-memory", None),
    ]
    assert (seen.report.summary["dropped"], seen.report.summary["coverage"]["scope"]) == (0, "node")


def test_status_and_new_handles_are_read_at_exit(seen):
    root = seen.report.events("driver.ioctl", seen.tidy.id)[0]
    assert (root["class"], root["status"], root["params"]["hObjectNew"]) == (
        "NV01_ROOT",
        "NV_OK",
        0,
    )
    assert root["results"] == {"hObjectNew": CLIENT, "hClass": 0x41}
    assert "NV_ERR_INSUFFICIENT_PERMISSIONS" in seen.report.findings[2]["message"]


@pytest.mark.parametrize(("name", "cause"), [("tidy", "freed"), ("probing", "process_exit")])
def test_a_context_begins_and_ends(seen, name, cause):
    created, destroyed = seen.report.events("gpu.context", getattr(seen, name).id)
    assert (created["kind"], created["class"]) == ("gpu.context_create", "AMPERE_COMPUTE_A")
    assert (destroyed["handle"], destroyed["cause"]) == (GROUP, cause)


def test_a_late_driver_is_recognised(seen):
    first = seen.report.events("driver.ioctl")[0]
    assert (first["name"], first["status"]) == ("UVM_INITIALIZE", "NV_OK")
    assert seen.report.summary["coverage"]["driver_version"] == "535.261.03"
    assert 3 in [e["gpu"]["minor"] for e in seen.report.events("driver.open") if e["gpu"]]


def test_a_payload_that_was_not_resident_is_decoded_from_the_exit(seen):
    (evidence,) = seen.report.findings[4]["evidence"]
    assert (evidence["payload"], evidence["status"]) == (
        "exit_only",
        "NV_ERR_INVALID_OBJECT_HANDLE",
    )


def test_real_libcuda_talks_to_the_stand_in(seen):
    calls = [e for e in seen.report.events("driver.ioctl") if e["process"]["comm"] == "loader"]
    assert [call["number"] for call in calls[:4]] == [0xD6, 0xC8, 0x2B, 0x2A]
    assert calls[3]["status"] == "NV_OK"
    assert calls[3]["control"] == "NV0000_CTRL_CMD_SYSTEM_GET_BUILD_VERSION"
    assert calls[3]["params"]["block"]["sizeOfStrings"] > len("535.261.03")


def test_the_driver_can_be_unloaded_under_watch(seen):
    assert seen.unloaded == 0
