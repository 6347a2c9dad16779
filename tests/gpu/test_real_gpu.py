"""Real work on a real GPU, under the sensor. `scripts/test-gpu` runs these."""

import hashlib
import statistics
import subprocess

import pytest

from demo.bundles import find_program
from tests.gpu import cuda_work
from tests.support import cli
from tests.support.containers import bundle

pytestmark = pytest.mark.gpu
JOBS = ("launches", "managed", "ipc", "out_of_bounds", "torch")
ROUNDS = 3


def result_of(report):
    return int(report.process.stdout.split()[0])


def above_low(report):
    return [each for each in report.findings if each["severity"] not in ("info", "low")]


def test_which_attach_points_this_kernel_gives(watched, figures):
    coverage = figures["coverage"] = watched("launches").summary["coverage"]
    figures["doctor"] = cli.gpuwarden("doctor").stdout.splitlines()
    assert {"hooks", "driver"} <= coverage["attach"].keys()
    assert coverage["driver_version"]


@pytest.mark.parametrize("job", JOBS)
def test_healthy_work_is_quiet_whole_and_replays(watched, results, figures, job):
    report = watched(job)
    figures[f"{job}: events"] = report.summary["events"]
    figures[f"{job}: findings"] = sorted({each["rule"] for each in report.findings})
    assert (above_low(report) if job == "out_of_bounds" else report.findings) == []
    assert report.summary["losses"] == {}
    assert cli.replay(results / f"{job}.capture").findings == report.findings


def test_the_driver_layer_sees_a_context_and_its_memory(watched):
    report = watched("launches")
    (context,) = report.events("gpu.context_create")
    assert context["libcuda"]
    assert context["gpu"]["uuid"].startswith("GPU-")
    assert cuda_work.BYTES in [each["size"] for each in report.events("gpu.memory_alloc")]
    assert all(call["name"] and not call["anomalies"] for call in report.events("driver.ioctl"))


def test_the_device_layer_sees_the_code_and_each_launch(watched):
    report = watched("launches")
    assert result_of(report) == cuda_work.LAUNCHES
    loads = {load["sha256"]: load for load in report.events("gpu.module_load")}
    load = loads[hashlib.sha256(cuda_work.PTX).hexdigest()]
    assert (load["kernels"], load["provenance"]) == (["add_one"], "anonymous")
    assert sum(each["count"] for each in report.events("gpu.kernel_launch")) == cuda_work.LAUNCHES


def test_managed_memory_faults_and_migrates(watched):
    report = watched("managed")
    assert result_of(report) == 1
    sums = [each for each in report.events("gpu.uvm") if each["report"] == "activity"]
    assert all(sum(each[kind] for each in sums) for kind in ("cpu_faults", "gpu_faults"))
    assert sum(each["bytes_to_gpu"] for each in sums) >= cuda_work.MANAGED_BYTES // 2


def test_ipc_is_seen_as_sharing_between_two_processes(watched):
    report = watched("ipc")
    assert result_of(report) == 1
    peers = [share["peer"] for share in report.events("gpu.memory_share") if share["peer"]]
    assert any(peer["relation"] != "same_process" for peer in peers)


def test_an_out_of_bounds_kernel_gives_an_xid_of_its_process(watched, figures):
    report = watched("out_of_bounds")
    assert result_of(report) == cuda_work.ILLEGAL_ADDRESS
    figures["fatal UVM faults"] = sum(
        e["report"] == "fatal_fault" for e in report.events("gpu.uvm")
    )
    if report.summary["coverage"]["attach"].get("xids", "none") == "none":
        pytest.skip(f"no source of Xids here: {report.notes}")
    (context,) = report.events("gpu.context_create")
    own = [e for e in report.events("gpu.xid") if e["process"]["pid"] == context["process"]["pid"]]
    assert {event["xid"] for event in own} & {13, 31, 43}


def test_pytorch_loads_from_its_libraries_and_launches_by_name(watched, figures):
    report = watched("torch")
    assert result_of(report) == 1
    loads, launches = report.events("gpu.module_load"), report.events("gpu.kernel_launch")
    figures["torch: loads not parsed"] = sum(load["kernels"] is None for load in loads)
    figures["torch: launches with no name"] = sum(e["count"] for e in launches if not e["kernel"])
    assert any("libtorch_cuda" in (load["source"] or "") and load["kernels"] for load in loads)
    assert any(launch["kernel"] for launch in launches) or "no kernel names" in report.notes
    assert report.events("gpu.code_unseen") == []


def test_the_hook_layer_sees_nvidias_own_hooks(tmp_path, results):
    if not find_program("nvidia-container-runtime"):
        pytest.skip("needs the NVIDIA Container Toolkit")
    tenant = bundle(tmp_path, "gpu")
    tenant.set_environment(NVIDIA_VISIBLE_DEVICES="all", NVIDIA_DRIVER_CAPABILITIES="compute")
    start = tenant.command(runtime="nvidia-container-runtime")
    report = cli.run(start, "--record", results / "hooks.capture")
    assert "nvidia" in {hook["hook"]["vendor"] for hook in report.events("hook.start", tenant.id)}
    assert above_low(report) == []


@pytest.mark.parametrize(
    ("job", "flag"), [("launches", "--launches"), ("managed", "--uvm"), ("torch", "--launches")]
)
def test_the_overhead_is_measured_and_changes_no_result(command_of, figures, job, flag):
    """The times are reported, and not judged."""
    prefixes = {"unwatched": [], "watched": [*cli.GPUWARDEN, "run", "--"]}
    prefixes[flag] = [*cli.GPUWARDEN, "run", flag, "--"]
    answers, seconds = set(), {name: [] for name in prefixes}
    for name, prefix in [*prefixes.items()] * ROUNDS:
        command = [*prefix, *command_of(job)]
        answer, took = subprocess.run(command, capture_output=True, check=True).stdout.split()
        answers.add(answer)
        seconds[name].append(float(took))
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    figures[f"{job}: time against unwatched"] = {
        name: round(median / medians["unwatched"], 3) for name, median in medians.items()
    }
    assert len(answers) == 1
