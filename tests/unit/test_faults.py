"""Faults after their sources: merging, summing, and telling one bug from a search."""

import os
import random
import struct
import subprocess
import sys

import pytest

from gpuwarden.model.records import ProcessExit, UvmActivity, UvmFatalFault, Xid
from gpuwarden.sensor.uvm_tally import Tally
from gpuwarden.sensor.xid_merge import XidMerge
from tests.support.analysis import Analysed, in_container
from tests.support.needs import ROOT, program

SECOND, BASE, BLOCK = 10**9, 0x7F0000000000, 2 << 20
PCI = "0000:01:00"


def xid(number, at=0.0, pid=1, text="", pci=PCI, source="kernel_log"):
    return Xid(int(at * SECOND), pid, source, number, pci, text, clock=int(at * SECOND))


def mmu_fault(address, at, pid=1, **more):
    place = f"0x{address >> 32:x}_{address & 0xFFFFFFFF:08x}"
    text = (
        f"MMU Fault: ENGINE GRAPHICS faulted @ {place}. Fault is of type FAULT_PDE ACCESS_TYPE_READ"
    )
    return xid(31, at, pid, text, **more)


def exception(at, pid, names_process=False):
    lines = [xid(13, at + line / 1e4, pid if names_process else None) for line in range(100)]
    return [*lines, xid(43, at + 0.02, pid)]


def fatal(address, at, reason=1, repeat=False):
    return UvmFatalFault(int(at * SECOND), 1, address, 1, 1, reason, True, repeat=repeat)


def randomised(count):
    """Where a mapping of CUDA's lands in each of many processes."""
    return [BASE + block * BLOCK for block in random.Random(1).sample(range(1 << 19), count)]


ONE_BUG = {
    "one exception on every multiprocessor": exception(0, 1),
    "the same with a pid on each line": exception(0, 1, names_process=True),
    "restarted after each exception": [x for n in range(40) for x in exception(n, n + 1)],
    "restarted after each null pointer": [mmu_fault(0, n, n + 1) for n in range(40)],
    "restarted after each overrun": [
        mmu_fault(base + 0x3000, n, n + 1) for n, base in enumerate(randomised(40))
    ],
    "once on each GPU": [
        mmu_fault(BASE + n * 4096, 0, n + 1, pci=f"0000:{n:02}:00") for n in range(32)
    ],
    "now and then": [mmu_fault(BASE + n * 4096, n * 10) for n in range(40)],
    "many threads at once": [fatal(BASE + n * 4096, 0, repeat=n > 0) for n in range(500)],
    "out of memory": [fatal(BASE + n * 4096, n, reason=4) for n in range(40)],
    "a kernel that never ends": [xid(109), xid(8, 1), xid(45, 2)],
}
SEARCHES = {
    "page by page": [mmu_fault(BASE + n * 4096, n / 10) for n in range(100)],
    "at random": [mmu_fault(base, n) for n, base in enumerate(randomised(40))],
    "with a new process each time": [mmu_fault(BASE + n * BLOCK, n, n + 1) for n in range(40)],
    "by exceptions": [x for n in range(20) for x in exception(n / 2, 1)],
    "by exceptions that name it": [x for n in range(20) for x in exception(n / 2, 1, True)],
    "in UVM": [fatal(BASE + n * BLOCK, n / 5) for n in range(40)],
}


def above_low(records):
    return [finding for finding in Analysed(records).findings if finding.severity != "low"]


@pytest.mark.parametrize("name", ONE_BUG)
def test_one_bug_is_never_above_low(name):
    assert {finding.severity for finding in Analysed(ONE_BUG[name]).findings} == {"low"}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_is_one_burst(name):
    assert [finding.rule for finding in above_low(SEARCHES[name])] == ["gpu-fault-burst"]


def test_tenants_faults_are_not_added_together():
    faults = [mmu_fault(BASE + n * 4096, n, pid=1 + n % 2) for n in range(30)]
    assert above_low([*in_container(1, "a"), *in_container(2, "b"), *faults]) == []


def test_ordinary_paging_is_silent():
    busy = UvmActivity(0, 1, SECOND, gpu_faults=10**7, migrations=10**6, thrashing=10**4)
    result = Analysed([busy] * 100)
    assert (len(result.of("gpu.uvm")), result.findings) == (100, [])


@pytest.mark.parametrize(
    ("number", "text", "severities"),
    [
        (48, "", ["high"]),
        (94, "", ["medium"]),
        (63, "", []),
        (110, "", ["high"]),
        (145, "RLW_RXPIPE Nonfatal XC0 i0 Link 13 (0x0)", []),
        (145, "Ch Nonfatal , RLW_RXPIPE Fatal XC0 i0 Link 13 (0x0)", ["medium"]),
        (
            154,
            "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
            ["medium"],
        ),
        (154, "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)", []),
        (999, "", ["low"]),
    ],
)
def test_severity_of_an_xid_that_repeats(number, text, severities):
    findings = Analysed([xid(number, at, text=text) for at in range(5)]).findings
    assert [finding.severity for finding in findings] == severities


def test_a_dead_process_keeps_its_container_for_a_while():
    result = Analysed([*in_container(), ProcessExit(0, 1), xid(45, 1), xid(45, 600)])
    assert [event.container and event.container.id for event in result.events] == ["tenant", None]


def test_sources_are_paired_one_to_one_whichever_comes_first():
    merge = XidMerge()
    for source in ("nvml", "tracepoint", "tracepoint", "tracepoint"):
        merge.add(xid(13, source=source), 0)
    merge.add(xid(79, source="nvml"), 0)
    assert list(merge.due(0)) == []
    merge.add(xid(13), 0.1)
    merge.add(xid(13), 0.1)
    told = [(found.xid, found.source) for now in (0.1, 1, 60) for found in merge.due(now)]
    assert told == [(13, "kernel_log"), (13, "kernel_log"), (13, "tracepoint"), (79, "nvml")]
    merge.add(xid(13, source="nvml"), 60)
    assert len(list(merge.due(60, is_last_call=True))) == 1


def test_fatal_faults_fold_within_a_run_but_a_steady_stream_is_many_runs():
    def entries(times):
        return b"".join(struct.pack("<5B3xQQ40x", 6, 1, 1, 1, 1, BASE, at) for at in times)

    tally = Tally(1, lambda processor: None)
    together = tally.add(entries([SECOND] * 1000))
    assert [(fault.repeat, fault.count) for fault in together] == [
        (False, 1),
        *[(True, 1)] * 6,
        (True, 993),
    ]
    steady = tally.add(entries(range(10 * SECOND, 15 * SECOND, SECOND // 100)))
    assert sum(not fault.repeat for fault in steady) == 5


def test_xids_of_a_stand_in_for_nvml(tmp_path):
    source = ROOT / "tests/programs/stand_in_nvml.c"
    library = tmp_path / "libnvidia-ml.so.1"
    subprocess.run([program("cc"), "-shared", "-fPIC", "-o", library, source], check=True)
    code = """
from gpuwarden.sensor.xid_feeds import Nvml
nvml, found = Nvml(), []
while len(found) < 2:
    found += nvml.read()
nvml.close()
gap, xid = found
print(gap.note, xid.xid, xid.pci, xid.uuid, xid.gpu_instance, xid.compute_instance)
"""
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    said = subprocess.check_output([sys.executable, "-c", code], env=environment, timeout=120)
    assert said == (
        b"NVML gives no Xids for GPU 0: Not Supported. 94 0000:a2:00 GPU-stand-in-2 3 None\n"
    )
