"""Counting launches and copies. No call here reaches a GPU."""

import gzip
import json
import os
import random
import re
import shutil
import subprocess
from collections import Counter

import pytest

from tests.support import cli, nvidia
from tests.support.needs import program
from tests.support.programs import compiled

pytestmark = pytest.mark.kernel
MIB = 1 << 20
ALLOCATE, FREE = f"cuMemAlloc_v2 0 {64 * MIB}", "cuMemFree_v2"
READ, WRITE = f"cuMemcpyDtoHAsync_v2 0 0 {64 * MIB}", f"cuMemcpyHtoDAsync_v2 0 0 {64 * MIB}"
REQUEST = [ALLOCATE, WRITE, "module infer", READ, FREE]


def server(threads=3, requests=1000):
    """Each thread serves whole requests, and the scheduler interleaves their calls."""
    choose = random.Random(1).choice
    left = dict(enumerate(REQUEST * requests for _ in range(threads)))
    while busy := [thread for thread, calls in left.items() if calls]:
        thread = choose(busy)
        yield f"thread {thread} {left[thread].pop(0)}"


SCANNERS = {
    "bulk": ("bulk_read", "medium", [ALLOCATE] * 8 + [READ] * 8),
    "token-write": ("bulk_read", "medium", [ALLOCATE] * 8 + ["cuMemsetD8Async 0 0 8"] + [READ] * 8),
    "sweeps": ("sweeps", "high", [ALLOCATE, READ, FREE] * 8),
    "after-work": ("sweeps", "medium", ["module warm_up"] + [ALLOCATE, READ, FREE] * 9),
    "two-threads": (
        "sweeps",
        "high",
        [f"thread {thread} {call}" for call in (ALLOCATE, READ, FREE) for thread in (0, 1)] * 4,
    ),
}
BENIGN = {
    "bandwidth": [ALLOCATE, WRITE, READ, FREE] * 20,
    "inference": [ALLOCATE, "module infer", READ, FREE] * 20,
    "pipeline": ["module infer", ALLOCATE, READ, FREE] * 20,
    "frees-its-input": ["module infer", FREE, ALLOCATE, READ, FREE] * 20,
    "server": list(server()),
    "checkpoint": [ALLOCATE] * 20 + ["module train"] + [READ, FREE] * 20,
    "managed": ["cuMemAllocManaged"] + [ALLOCATE] * 8 + [READ] * 8,
    "other-memory": [READ] * 20,
    "reserves": [ALLOCATE, FREE] * 20,
}
COUNTED = [
    *(["module first"] * 5 + ["library second"] * 7 + ["library first", "cuGraphLaunch"] * 2),
    *("cuLaunchKernel_ptsz 12345", "cuMemsetD32_v2 0 0 10", "cuMemcpyAsync 0 0 9", WRITE, WRITE),
]
MANY = [f"module kernel_{number}" for number in range(5000)]
TRACES = ("alexnet-a100", "training-a100", "training-v100", "triton-a100")


def run_scripts(folder, library, scripts):
    # A copy, so that the probes touch no process of anyone else.
    library = shutil.copy(library, folder / "libcuda.so.1")
    for name, lines in scripts.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
    workload = [*cli.AS_NOBODY, compiled("caller"), library, *(folder / name for name in scripts)]
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder)}
    return cli.run(workload, "--launches", "--record", folder / "capture", env=environment)


def of(lines, comm):
    return [line for line in lines if line["process"]["comm"] == comm]


def launches(report, comm):
    counts = Counter()
    for event in of(report.events("gpu.kernel_launch"), comm):
        counts["graph" if event["graph"] else event["kernel"]] += event["count"]
    return counts


def copies(report, comm):
    sums = Counter()
    for event in of(report.events("gpu.memory_copy"), comm):
        sums[event["direction"]] += event["bytes"]
    return sums


@pytest.fixture(scope="module")
def report(folder):
    scripts = {name: lines for name, (_, _, lines) in SCANNERS.items()}
    scripts |= BENIGN | {"counted": COUNTED, "many": MANY}
    return run_scripts(folder, compiled("libcuda.so.counting"), scripts)


def test_launches_are_counted_by_name_through_either_look_up(report):
    assert launches(report, "counted") == {"first": 7, "second": 7, "graph": 2, None: 1}


def test_copies_are_summed_by_direction(report):
    assert copies(report, "counted") == {"fill": 40, "unknown": 9, "to_device": 128 * MIB}


def test_kernels_beyond_the_limit_are_counted_without_a_name(report):
    counts = launches(report, "many")
    assert (counts.total(), counts[None]) == (5000, 5000 - 4096)


@pytest.mark.parametrize("name", SCANNERS)
def test_a_scanner_is_found(report, name):
    (finding,) = of(report.findings, name)
    assert finding["rule"] == "gpu-memory-scanned"
    assert (finding["evidence"][0]["pattern"], finding["severity"]) == SCANNERS[name][:2]


@pytest.mark.parametrize("name", BENIGN)
def test_ordinary_work_is_silent(report, name):
    assert of(report.findings, name) == []


@pytest.mark.host_only
def test_a_replay_gives_the_same(report, folder):
    assert cli.replay(folder / "capture").lines == report.lines


def read_trace(path):
    return list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines()))


def calls_of(trace):
    """The calls to libcuda that lie behind a profiler's trace, in their order."""
    by_call = {
        event["args"]["correlation"]: event
        for event in trace
        if event["cat"] in ("kernel", "gpu_memcpy", "gpu_memset")
    }
    for call in (event for event in trace if event["cat"].startswith("cuda_")):
        work = by_call.get(call["args"].get("correlation"))
        if call["name"] == "cudaMalloc":  # the trace has no size, so assume a large one
            yield f"cuMemAlloc_v2 0 {1024 * MIB}"
        elif call["name"] == "cudaFree":
            yield FREE
        elif work and work["cat"] == "kernel":
            yield f"library {work['name']}"
        elif work and work["cat"] == "gpu_memset":
            yield f"cuMemsetD8Async 0 0 {work['args']['bytes']}"
        elif work:
            yield f"cuMemcpy{work['name'].split()[1]}Async_v2 0 0 {work['args']['bytes']}"


@pytest.mark.host_only
def test_real_training_is_counted_exactly_and_raises_nothing(tmp_path, data):
    traces = {name: read_trace(data / f"recordings/cupti/{name}.jsonl.gz") for name in TRACES}
    scripts = {name: list(calls_of(trace)) for name, trace in traces.items()}
    report = run_scripts(tmp_path, compiled("libcuda.so.counting"), scripts)
    assert (report.findings, report.summary["dropped"]) == ([], 0)
    for name, trace in traces.items():
        kernels = Counter(event["name"][:1000] for event in trace if event["cat"] == "kernel")
        seen = Counter()
        for kernel, count in launches(report, name).items():
            seen[kernel[:1000]] += count
        assert seen == kernels
        read = sum(event["args"]["bytes"] for event in trace if "DtoH" in event["name"])
        assert copies(report, name)["to_host"] == read


@pytest.mark.host_only
@pytest.mark.parametrize("branch", nvidia.BRANCHES)
def test_every_variant_in_the_real_libcuda_is_counted_once(tmp_path, branch):
    library = nvidia.libcuda(branch)
    symbols = subprocess.check_output([program("nm"), "-D", "--defined-only", library], text=True)
    launching = re.findall(r" (cu(?:Graph)?Launch(?!Host)\w*)", symbols)
    copying = re.findall(r" (cuMem(?:cpy|set)\w*)", symbols)
    # libcuda 595 crashes after a hundred failed calls in one process, with or without probes.
    scripts = {"launching": launching, "some": copying[:60], "others": copying[60:]}
    report = run_scripts(tmp_path, library, scripts)
    assert launches(report, "launching").total() == len(launching) > 10
    assert report.summary["events"]["gpu.memory_copy"] == len(copying) > 90
