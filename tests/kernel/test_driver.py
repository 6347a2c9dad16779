"""Ioctls on /dev/full, a stand-in that refuses them all. The guests have one that answers."""

import os
import platform
import stat
from types import SimpleNamespace

import pytest

from tests.support import cli, ioctls
from tests.support.containers import bundle, one_after_another
from tests.support.programs import compiled

pytestmark = pytest.mark.kernel
SPELLINGS = ["plain", "xfer", "upper-bits", "dup", "thread"]
SPELLINGS += ["32-bit"] if platform.machine() == "x86_64" else []
WRONG_MAGIC, RENAMED, OTHER_DEVICE = 100, 101, 102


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
    assert call["process"]["exe"] == str(compiled("sender"))


def test_a_refused_call_has_an_error_and_no_status(seen):
    call = seen.calls[1]
    assert (call["name"], call["params"]["hObjectOld"]) == ("NV_ESC_RM_FREE", ioctls.DEVICE)
    assert (call["status"], call["error"], call["outcome"]) == (None, "ENOTTY", "failed")


def test_bad_payloads_are_reported_as_such(seen):
    assert [call["payload"] for call in seen.calls[3:5]] == ["unreadable", "unknown_layout"]
    assert "payload of 1 ioctl could not be read" in seen.report.notes


def test_a_debugger_write_is_found_in_every_spelling_and_only_on_the_drivers_device(seen):
    found = [f for f in seen.report.findings if f["rule"] == "debugger-writes-gpu-memory"]
    offsets = [finding["evidence"][0]["params"]["block"]["offset"] for finding in found]
    assert offsets == [WRONG_MAGIC, *range(len(SPELLINGS)), RENAMED]


def test_an_admin_control_is_a_finding_only_from_a_containers_workload(seen):
    sent = [call for call in seen.calls if call["control_id"] == ioctls.SET_COMPUTE_MODE]
    assert [call["process"]["role"] for call in sent] == ["host", "hook", "workload"]
    (finding,) = (f for f in seen.report.findings if f["rule"] == "admin-control-from-container")
    assert (finding["container"]["id"], finding["process"]["exe"]) == (seen.tenant.id, "/sender")


def test_coverage_names_the_stand_in(seen):
    assert seen.report.summary["coverage"]["stand_ins"] == {"nvidiactl": "/dev/full"}
