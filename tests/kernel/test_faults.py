"""Xids and UVM events of the stand-in driver, from its kernel log and tracepoint to the report."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuwarden.host.xid_lines import XidLines
from gpuwarden.model.records import ProcessInfo, Xid
from gpuwarden.sensor.faults import FaultOptions, Faults
from gpuwarden.sensor.layouts import Scope
from gpuwarden.sensor.xid_log import SyslogCall
from gpuwarden.sources.detect import open_records
from tests.support import cli, nvidia, puppets
from tests.support.analysis import Analysed
from tests.support.containers import inside, own_cgroup
from tests.support.nvidia import report_xid, uvm_count
from tests.support.programs import compiled
from tests.support.puppets import FATAL_FAULT, GPU_FAULT, Client

pytestmark = [pytest.mark.kernel, pytest.mark.whole_node]
VERSION = "580.126.20"
EARLY, LATE = "ea" * 32, "1a" * 32
UUID = f"GPU-{nvidia.gpu_uuid()}"
TRACING = Path("/sys/kernel/tracing")
WARP = "Graphics SM Warp Exception on (GPC 0, TPC 1, SM 0): Out Of Range Address"


def mmu_fault(address):
    return (
        "channel 0x00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS GPCCLIENT_T1_0 faulted @ "
        f"0x{address >> 32:x}_{address & 0xFFFFFFFF:08x}. Fault is of type FAULT_PDE "
        "ACCESS_TYPE_VIRT_READ"
    )


def puppet_in(cgroup, container):
    return puppets.started(inside(cgroup / f"docker-{container}.scope", [compiled("puppet")]))


def forge_xid():
    Path("/dev/kmsg").write_text("<4>NVRM: Xid (PCI:0000:01:00): 48, from user space\n")


@pytest.fixture(scope="module")
def node(folder):
    """One watch of the node. Its containers are cgroups that are named as Docker names them."""
    if not os.path.ismount(TRACING):
        subprocess.run(["mount", "-t", "tracefs", "tracefs", TRACING], check=True)
    (TRACING / "instances/gpuwarden-1").mkdir()  # as a killed monitor leaves it
    capture = folder / "capture"
    with own_cgroup() as cgroup, contextlib.ExitStack() as loaded:
        loaded.enter_context(nvidia.stand_in(VERSION))
        early = loaded.enter_context(puppet_in(cgroup, EARLY))
        early_client = Client(early)
        report_xid(62, "from before the watch")
        with cli.watching("--uvm", "--record", capture) as report:

            def wait_for(xid):
                cli.wait_until(lambda: xid in [e["xid"] for e in report.so_far().events("gpu.xid")])

            with puppet_in(cgroup, LATE) as late:
                client = Client(late)
                cli.wait_until(lambda: uvm_count("listening") == 2)
                client.emit(GPU_FAULT, 5000)
                client.emit(FATAL_FAULT, 500)
                for _ in range(2):
                    report_xid(13, WARP)
                report_xid(43, "channel 0x00000008", late.pid, "x\npid=1, name=y")
            report_xid(45, "channel 0x00000009", late.pid, "puppet")

            for page in range(20):
                report_xid(31, mmu_fault(0x7F0000000000 + (page << 21)), early.pid, "puppet")
            forge_xid()
            Path("/sys/module/nvidia/parameters/log_xids").write_text("0")
            report_xid(79, "GPU has fallen off the bus.")
            wait_for(79)
            early_client.emit(GPU_FAULT, 7)
            loaded.close()  # the process exits, and both modules unload

            with nvidia.stand_in(VERSION, log_xids=False):

                def is_tracing_again():
                    switches = TRACING.glob("instances/*/events/nvidia/enable")
                    with contextlib.suppress(OSError):
                        return any(switch.read_text() == "1\n" for switch in switches)

                cli.wait_until(is_tracing_again)
                report_xid(119, "Timeout after 6s of waiting for RPC response from GPU0 GSP!")
                wait_for(119)
    return SimpleNamespace(report=report, capture=capture, late=late.pid)


def test_each_xid_is_reported_once_from_its_fullest_source(node):
    events = node.report.events("gpu.xid")
    logged = [(xid, "kernel_log") for xid in (13, 13, 43, 45, *[31] * 20)]
    traced = [(79, "tracepoint"), (119, "tracepoint")]
    assert [(event["xid"], event["source"]) for event in events] == logged + traced
    assert {event["gpu"]["uuid"] for event in events} == {UUID}
    assert node.report.summary["coverage"]["attach"]["xids"] == "kernel_log+tracepoint"
    assert node.report.summary["dropped"] == 0


def test_xids_are_tied_to_containers_even_after_the_exit(node):
    late = node.report.events("gpu.xid", LATE)
    assert [(event["xid"], event["process"]["pid"]) for event in late] == [
        (43, node.late),
        (45, node.late),
    ]
    assert (late[0]["text"], late[0]["caused_by"]) == ("channel 0x00000008", 13)
    assert len(node.report.events("gpu.xid", EARLY)) == 20


def test_uvm_is_followed_in_old_and_new_processes(node):
    for container, faults, fatal in ((EARLY, 7, 0), (LATE, 5000, 500)):
        events = node.report.events("gpu.uvm", container)
        assert sum(event["gpu_faults"] or 0 for event in events) == faults
        assert sum(event["count"] for event in events if event["report"] == "fatal_fault") == fatal
        assert {event["gpu"]["uuid"] for event in events} == {UUID}


def test_one_bug_is_low_and_a_search_is_not(node):
    def severities(container):
        findings = node.report.findings_in(container)
        return {f["rule"]: f["severity"] for f in findings if "fault" in f["rule"]}

    assert severities(LATE) == {"gpu-application-fault": "low", "uvm-fatal-fault": "low"}
    assert severities(EARLY) == {"gpu-application-fault": "low", "gpu-fault-burst": "medium"}


def test_the_monitor_does_not_see_itself_and_leaves_nothing(node):
    assert node.report.process.pid not in {e["process"]["pid"] for e in node.report.events()}
    assert list(TRACING.glob("instances/*")) == []


def test_a_capture_gives_the_same_findings(node):
    replayed = Analysed(open_records(node.capture)).findings
    assert [finding.id for finding in replayed] == [f["id"] for f in node.report.findings]


def test_run_reports_only_its_own_xids_and_opens_no_log_without_a_driver(tmp_path):
    """The command loads the driver, and faults at once."""
    script = f"""
import os, time
from tests.support import nvidia
folder = f"/proc/{{os.getppid()}}/fd"
assert "/dev/kmsg" not in [os.path.realpath(f"{{folder}}/{{fd}}") for fd in os.listdir(folder)]
with nvidia.stand_in_rm({VERSION!r}):
    open("/dev/nvidiactl").close()
    for pid, text in (({os.getpid()}, "theirs"), (os.getpid(), "ours")):
        nvidia.report_xid(13, text)
        nvidia.report_xid(43, text, pid, "python")
    nvidia.report_xid(94, "nobody's")
    while "gpu-application-fault" not in open({str(tmp_path / "report")!r}).read():
        time.sleep(0.1)
"""
    options = ("--format", "jsonl", "--events", "--output", tmp_path / "report")
    process = cli.gpuwarden("run", *options, "--", sys.executable, "-c", script)
    assert process.returncode == 0, process.stderr
    events = cli.Report((tmp_path / "report").read_text()).events("gpu.xid")
    assert [(event["xid"], event["text"]) for event in events] == [(13, "ours"), (43, "ours")]


def test_a_cgroup_keeps_out_the_xids_and_address_spaces_of_others():
    with (
        nvidia.stand_in(VERSION),
        own_cgroup() as cgroup,
        puppet_in(cgroup, EARLY) as ours,
        puppets.started([compiled("puppet")]) as theirs,
    ):
        Client(ours), Client(theirs)
        faults = Faults(Scope.CGROUP, cgroup, FaultOptions(uvm=True), lambda process: ())
        with contextlib.closing(faults):
            records = list(faults.start())
            for puppet in (theirs, ours):
                report_xid(31, mmu_fault(0), puppet.pid, "puppet")
            cli.wait_until(lambda: uvm_count("listening"))
            assert uvm_count("listening") == 1
            records += faults.finish()
    assert [r.pid for r in records if isinstance(r, ProcessInfo | Xid)] == [ours.pid] * 2


def test_the_syslog_call_gives_each_of_the_kernels_xids_once():
    with nvidia.stand_in_rm(VERSION):
        log = SyslogCall(XidLines())
        list(log.read(is_urgent=True))
        for count in (1, 0, 300):  # the last is more than one read holds
            forge_xid()
            for _ in range(count):
                report_xid(31, mmu_fault(0), 7, "a")
            assert [(xid.xid, xid.pid) for xid in log.read(is_urgent=True)] == [(31, 7)] * count
