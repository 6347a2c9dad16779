"""Ioctls on /dev/full, a stand-in that refuses them all. The guests have one that answers."""

import os
import platform
import shutil
import stat
import struct
import subprocess
import sys
from types import SimpleNamespace

import pytest

from gpuwarden.model.records import DriverOpen, Ioctl
from gpuwarden.sources.detect import open_records
from tests.support import cli, ioctls
from tests.support.containers import bundle, inside, one_after_another, own_cgroup
from tests.support.programs import compiled

pytestmark = pytest.mark.kernel
SPELLINGS = ["plain", "xfer", "upper-bits", "dup", "thread"]
SPELLINGS += ["32-bit"] if platform.machine() == "x86_64" else []
WRONG_MAGIC, RENAMED, OTHER_DEVICE = 100, 101, 102
OTHER, KEY = 0xC1D00002, b"not a real key!!"


@pytest.fixture(scope="module")
def seen(folder):
    sender = compiled("sender")
    os.mknod(folder / "harmless-name", stat.S_IFCHR | 0o600, os.stat("/dev/full").st_rdev)
    os.mknod(folder / "nvidiactl", stat.S_IFCHR | 0o600, os.stat("/dev/zero").st_rdev)
    calls = [
        *ioctls.alloc(ioctls.CLIENT, ioctls.DEVICE, 0x80, (3).to_bytes(56, "little")),
        *ioctls.free(ioctls.DEVICE),
        *ioctls.set_compute_mode(),
        *ioctls.control(ioctls.DEVICE, 0, how="bad-pointer"),
        *ioctls.call(0xC018462A, bytes(24)),
        *ioctls.debugger_write(WRONG_MAGIC, request=0x0020002A),
    ]
    for offset, how in enumerate(SPELLINGS):
        calls += ioctls.debugger_write(offset, how=how)
    tenant = bundle(folder, "tenant", ["/sender", "/dev/full", *ioctls.set_compute_mode()])
    tenant.add(sender, "/sender")
    tenant.add_hook("prestart", sender, "/dev/full", *ioctls.set_compute_mode())
    workload = one_after_another(
        [sender, "/dev/full", *calls],
        [sender, folder / "harmless-name", *ioctls.debugger_write(RENAMED)],
        [sender, folder / "nvidiactl", *ioctls.debugger_write(OTHER_DEVICE)],
        tenant.command(),
    )
    report = cli.run(workload, *cli.STAND_IN)
    return SimpleNamespace(report=report, calls=report.events("driver.ioctl"), tenant=tenant)


def test_alloc_is_decoded_by_the_size_of_its_class(seen):
    call = seen.calls[0]
    assert (call["name"], call["class"]) == ("NV_ESC_RM_ALLOC", "NV01_DEVICE_0")
    assert (call["params"]["hObjectNew"], call["params"]["paramsSize"]) == (ioctls.DEVICE, 0)
    assert (call["params"]["block"]["deviceId"], call["payload"]) == (3, "whole")
    assert call["process"]["exe"] == str(compiled("sender").resolve())


def test_a_refused_call_has_an_error_and_no_status(seen):
    call = seen.calls[1]
    assert (call["name"], call["params"]["hObjectOld"]) == ("NV_ESC_RM_FREE", ioctls.DEVICE)
    assert (call["status"], call["error"], call["outcome"]) == (None, "ENOTTY", "failed")


def test_bad_payloads_are_reported_as_such(seen):
    assert [call["payload"] for call in seen.calls[3:5]] == ["unreadable", "unknown_layout"]
    assert "payload of 1 ioctl could not be read" in seen.report.notes


def test_a_debugger_write_is_found_in_every_spelling_and_only_on_the_drivers_device(seen):
    found = [f for f in seen.report.findings if f["rule"] == "debugger-writes-gpu-memory"]
    calls = seen.report.events("driver.ioctl")
    writes = [call for call in calls if call["control"] == found[0]["evidence"][0]["control"]]
    offsets = [call["params"]["block"]["offset"] for call in writes if call["payload"] == "whole"]
    assert offsets == [WRONG_MAGIC, *range(len(SPELLINGS)), RENAMED]
    assert sum(finding["count"] for finding in found) == len(offsets)


def test_an_admin_control_is_a_finding_only_from_a_containers_workload(seen):
    sent = [call for call in seen.calls if call["control_id"] == ioctls.SET_COMPUTE_MODE]
    assert [call["process"]["role"] for call in sent] == ["host", "hook", "workload"]
    (finding,) = (f for f in seen.report.findings if f["rule"] == "admin-control-from-container")
    assert (finding["container"]["id"], finding["process"]["exe"]) == (seen.tenant.id, "/sender")


def test_coverage_names_the_stand_in(seen):
    assert seen.report.summary["coverage"]["stand_ins"] == {"nvidiactl": "/dev/full"}


def test_an_odd_spelling_is_noted(seen):
    assert seen.calls[4]["anomalies"] == ["wrong_size"]
    assert seen.calls[5]["anomalies"] == ["odd_magic", "odd_direction"]
    assert [call["wrapped"] for call in seen.calls[6:8]] == [False, True]


@pytest.fixture(scope="module")
def recorded(folder):
    """/dev/zero stands in for UVM, and refuses every call too."""
    sender, capture = compiled("sender"), folder / "capture"
    sent_through = 3  # the sender's first descriptor
    escapes = [
        *ioctls.alloc(ioctls.DEVICE, ioctls.DEBUGGER, 0x83DE, struct.pack("<3I", 0, OTHER, 5)),
        *ioctls.control(ioctls.SUBDEVICE, 0x2080110B, struct.pack("<4xI16xI508x", 1, OTHER)),
        *ioctls.control(ioctls.CLIENT, 0xD04, struct.pack("<IIHBx", 0, 1, 1, 0)),
        *ioctls.control(ioctls.CLIENT, 0x3D05, struct.pack("<16xI4x", sent_through)),
        *ioctls.control(ioctls.CLIENT, 0x3D06, struct.pack("<I16x", sent_through)),
        *ioctls.call(0xC00446C9, struct.pack("<I", sent_through)),
        *ioctls.control(ioctls.CLIENT, 0x3D06, struct.pack("<I16x", 0)),
        *ioctls.control(ioctls.DEVICE, 0xC56F010B, KEY * 9),
    ]
    # The layout of 535: its 1,200 bytes end in the handles and the status.
    mapping = ioctls.call(33, struct.pack("<Q1180xII4x", 0x7000, OTHER, 6))
    workload = one_after_another([sender, "/dev/full", *escapes], [sender, "/dev/zero", *mapping])
    devices = ["--device=nvidiactl=/dev/full", "--device=nvidia-uvm=/dev/zero"]
    report = cli.run(workload, *devices, "--driver-version=535.183.01", "--record", capture)
    return SimpleNamespace(report=report, calls=report.events("driver.ioctl"), capture=capture)


def test_a_client_named_in_a_block_or_at_the_end_of_an_argument_is_found(recorded):
    targets = [call["target"] for call in (*recorded.calls[:2], recorded.calls[-1])]
    assert [(t["access"], t["client"], t["handle"], t["relation"]) for t in targets] == [
        ("debug", OTHER, 5, "unknown"),
        ("channels", OTHER, None, "unknown"),
        ("map", OTHER, 6, "unknown"),
    ]
    assert [finding["rule"] for finding in recorded.report.findings] == ["gpu-shared-with-everyone"]


def test_a_descriptor_in_a_payload_is_resolved_to_its_file(recorded):
    stream = list(open_records(recorded.capture))
    control_file, uvm_file = (r.file for r in stream if isinstance(r, DriverOpen))
    calls = [record for record in stream if isinstance(record, Ioctl)]
    assert [call.file for call in calls] == [control_file] * 8 + [uvm_file]
    assert [call.named_file for call in calls[3:7]] == [control_file] * 3 + [None]
    assert control_file != uvm_file


def test_a_channels_keys_are_not_recorded(recorded):
    assert recorded.calls[7]["control"] == "NVC56F_CTRL_CMD_GET_KMB"
    blocks = [r.block_before for r in open_records(recorded.capture) if isinstance(r, Ioctl)]
    assert not any(KEY in block for block in blocks)


def test_a_replay_gives_the_same_events_and_findings(recorded):
    assert cli.replay(recorded.capture).lines == recorded.report.lines


@pytest.mark.host_only
def test_the_hosts_libcuda_counts_though_it_was_mapped_before_the_watch(tmp_path, monkeypatch):
    """Otherwise every job that was running would seem to compute without it."""
    library = shutil.copy(compiled("libcuda.so.1"), tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    job = (
        f"import ctypes, os; ctypes.CDLL({library!r}); print(flush=True); input();"
        "device = os.open('/dev/full', os.O_RDWR);"
        f"ctypes.CDLL(None).ioctl(device, {ioctls.FREE}, bytes(16))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        own_cgroup() as cgroup,
        subprocess.Popen(inside(cgroup, [sys.executable, "-c", job]), **pipes) as early,
    ):
        early.stdout.readline()
        with cli.watching("--cgroup", cgroup, *cli.STAND_IN, "--record", tmp_path / "capture"):
            early.communicate(b"\n")
    assert [r.libcuda for r in open_records(tmp_path / "capture") if isinstance(r, Ioctl)] == [True]
