"""Compiled GPU code through NVIDIA's real libcuda, in real containers that bring their own copy.

There is no GPU, so the calls fail, but they are made.
"""

import hashlib
import os
import struct
from types import SimpleNamespace

import pytest

from tests.support import cli, gpu_code, nvidia
from tests.support.containers import bundle, one_after_another
from tests.support.gpu_images import PTX, fatbin
from tests.support.programs import compiled

pytestmark = [pytest.mark.kernel, pytest.mark.host_only]
BURST = 2500  # as in loader.c
SAMPLE = gpu_code.sample("zstd")
LAST_PROBED = "cuDevicePrimaryCtxReset_v2"
# One literal, and a match whose length grows by 255 with each byte: 510 MiB.
LZ4_BOMB = b"\x1f\0\1\0" + b"\xff" * (2 << 20) + b"\0\x50" + bytes(5)
REFUSED = {
    "bomb": fatbin(gpu_code.entry(LZ4_BOMB, "cubin", "lz4", 4096)),
    "claims-too-much": fatbin(gpu_code.entry(b"1234", "cubin", "zstd", 1 << 40)),
    "cut-inside": fatbin(SAMPLE[16:2000]),
}
UNREADABLE = {"cut-off": SAMPLE[:4096], "oversized": SAMPLE[:8] + struct.pack("<Q", 1 << 40)}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def container(folder, name, library, files, *steps):
    command = ["/loader", "/opt/libcuda.so.1", "wait-for-probe", LAST_PROBED, *steps]
    made = bundle(folder, name, command)
    made.add(compiled("loader"), "/loader")
    made.add(library, "/opt/libcuda.so.1")
    for file, contents in files.items():
        (made.rootfs / file).write_bytes(contents)
    made.config["mounts"] += [
        {"destination": path, "source": path, "options": ["rbind", "ro"]}
        for path in ("/lib", "/lib64", "/usr/lib")
        if os.path.exists(path)
    ]
    return made


@pytest.fixture(scope="module")
def seen(folder):
    files = {"sample": SAMPLE, "jit": gpu_code.ptx(name="made_just_now")}
    steps = ("mapped", "/sample", "cuLibraryLoadData", "/jit", "cuCtxDestroy_v2", "/jit")
    tenants = {
        branch: container(folder, f"cuda-{branch}", nvidia.libcuda(branch), files, *steps)
        for branch in nvidia.BRANCHES
    }
    library, files = nvidia.libcuda(535), REFUSED | UNREADABLE | {"good": PTX}
    steps = [word for name in files for word in ("mapped", f"/{name}")]
    tenants["hostile"] = container(folder, "hostile", library, files, *steps)
    files = {"numbered": PTX + b"//"}
    tenants["burst"] = container(folder, "burst", library, files, "burst", "/numbered")
    workload = one_after_another(*(tenant.command() for tenant in tenants.values()))
    report = cli.run(workload, "--record", folder / "capture")
    loads = {name: report.events("gpu.module_load", made.id) for name, made in tenants.items()}
    return SimpleNamespace(report=report, loads=loads, tenants=tenants, folder=folder)


@pytest.mark.parametrize("branch", nvidia.BRANCHES)
def test_a_load_has_its_hash_kernels_targets_and_file(seen, branch):
    load, _ = seen.loads[branch]
    functions, targets = gpu_code.listed_by_cuobjdump("zstd")
    assert (load["sha256"], load["library"]) == (sha256(SAMPLE), "/opt/libcuda.so.1")
    assert set(load["kernels"]) == functions
    assert {name.rstrip("f") for name in load["targets"]} == {name.rstrip("f") for name in targets}
    assert (load["provenance"], load["source"]) == ("file", "/sample")


@pytest.mark.parametrize("branch", nvidia.BRANCHES)
def test_code_in_the_heap_is_anonymous(seen, branch):
    _, load = seen.loads[branch]
    assert (load["provenance"], load["source"]) == ("anonymous", None)
    assert (load["kernels"], load["targets"]) == (["made_just_now"], ["sm_80"])


@pytest.mark.parametrize("branch", nvidia.BRANCHES)
def test_a_call_about_a_context_is_reported(seen, branch):
    (call,) = seen.report.events("gpu.libcuda_context", seen.tenants[branch].id)
    assert (call["function"], call["operation"]) == ("cuCtxDestroy_v2", "destroy")


def test_static_signals_alert_and_no_more(seen):
    findings = seen.report.findings_in(seen.tenants[535].id)
    assert {(each["rule"], each["severity"], each["would"]) for each in findings} == {
        ("gpu-code-like-mining", "medium", None),
        ("gpu-code-reads-unwritten-memory", "low", None),
    }
    suspects = {(each["kernel"], each["signal"]) for each in findings[0]["evidence"][0]["suspects"]}
    assert {("sha256_rounds", "hash-rounds"), ("forgets_local", "unwritten-local-read")} <= suspects


def test_bad_images_are_refused_and_the_next_is_read(seen):
    loads = {load["source"].lstrip("/"): load for load in seen.loads["hostile"]}
    for name, image in REFUSED.items():
        assert (loads[name]["sha256"], loads[name]["kernels"]) == (sha256(image), None)
        assert loads[name]["parse_error"]
    for name in UNREADABLE:
        assert loads[name]["sha256"] is None
        assert loads[name]["reason"]
    assert loads["good"]["kernels"] == ["noop"]


def test_a_burst_is_reported_whole_and_in_order(seen):
    expected = [sha256(PTX + b"//%d" % number) for number in range(BURST)]
    assert [load["sha256"] for load in seen.loads["burst"]] == expected
    assert all(load["kernels"] == ["noop"] for load in seen.loads["burst"])
    assert seen.report.findings_in(seen.tenants["burst"].id) == []
    gone = [load for load in seen.loads["hostile"] if "had gone" in (load["reason"] or "")]
    assert seen.report.summary["dropped"] == len(gone)


def test_a_replay_needs_no_image(seen):
    assert cli.replay(seen.folder / "capture").lines == seen.report.lines
