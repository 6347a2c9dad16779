"""NVIDIA's real libcuda, with no GPU: its calls fail, but they are made."""

import hashlib
import os
import random
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import cli, debian, gpu_images
from tests.support.containers import inside, own_cgroup
from tests.support.programs import compiled

pytestmark = pytest.mark.kernel
filler = random.Random(1).randbytes
IMAGES = {
    "ptx": ("cuModuleLoadData", gpu_images.PTX, "ptx"),
    "long-ptx": ("cuModuleLoadDataEx", gpu_images.PTX + b"// comment\n" * 3000, "ptx"),
    "cubin": ("cuLibraryLoadData", gpu_images.cubin(filler(5000)), "cubin"),
    "tables-first": ("cuModuleLoadData", gpu_images.cubin(filler(999), False), "cubin"),
    "fatbin": ("cuModuleLoadFatBinary", gpu_images.fatbin(filler(20_000)), "fatbin"),
    "wrapped": ("wrapped", gpu_images.fatbin(filler(300)), "fatbin"),
    "not-resident": ("mapped", gpu_images.fatbin(filler(300_000)), "fatbin"),
    "larger-than-the-kernel-copies": ("mapped", gpu_images.fatbin(filler(5 << 20)), "fatbin"),
    "by-name": ("cuModuleLoad", gpu_images.cubin(filler(64)), "cubin"),
}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture(scope="module")
def seen(folder):
    # A copy, so that the probes touch no process of anyone else.
    libcuda = shutil.copy(debian.real_libcuda(), folder / "libcuda.so.1")
    steps = ["cuInit", "-", "bad-pointer", "cuModuleLoadData"]
    for name, (step, image, _) in IMAGES.items():
        (folder / name).write_bytes(image)
        steps += [step, folder / name]
    # The process must live until gpuwarden has read the images that the kernel does not copy.
    output, done = folder / "report", folder / "done"
    workload = [
        *cli.AS_NOBODY,  # as root, libcuda would create /dev/nvidiactl
        *("env", f"LD_PRELOAD={compiled('libanswer.so')}", f"CUDA_MPS_PIPE_DIRECTORY={folder}"),
        *(compiled("loader"), libcuda, *steps, "wait-for", done),
    ]
    options = ["--format=jsonl", "--events", f"--output={output}", f"--record={folder}/capture"]
    options += ["--device=nvidiactl=/dev/full", "--driver-version=535.261.03"]
    output.touch()
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder)}
    with subprocess.Popen(
        [*cli.GPUWARDEN, "run", *options, "--", *workload], env=environment
    ) as run:
        try:
            cli.wait_until(lambda: output.read_text().count('"gpu.module_load"') > len(IMAGES))
        finally:
            done.touch()
    assert run.returncode == 0
    report = cli.Report(output.read_text())
    unreadable, *loads = report.events("gpu.module_load")
    loads = dict(zip(IMAGES, loads, strict=True))
    return SimpleNamespace(report=report, unreadable=unreadable, loads=loads, folder=folder)


def test_the_first_ioctls_are_decoded(seen):
    calls = seen.report.events("driver.ioctl")[:4]
    assert [(call["number"], call["name"]) for call in calls] == [
        (0xD6, "NV_ESC_SYS_PARAMS"),
        (0xC8, "NV_ESC_CARD_INFO"),
        (0x2B, "NV_ESC_RM_ALLOC"),
        (0x2A, "NV_ESC_RM_CONTROL"),
    ]
    assert calls[2]["class"] == "NV01_ROOT"
    assert calls[3]["control"] == "NV0000_CTRL_CMD_SYSTEM_GET_BUILD_VERSION"
    block = calls[3]["params"]["block"]
    buffers = sorted(block[f"p{name}Buffer"] for name in ("DriverVersion", "Version", "Title"))
    assert 0 < block["sizeOfStrings"] <= min(buffers[1] - buffers[0], buffers[2] - buffers[1])
    assert not any(call["anomalies"] for call in seen.report.events("driver.ioctl"))
    assert seen.report.findings == []


@pytest.mark.parametrize("name", IMAGES)
def test_a_load_has_the_hash_of_its_file(seen, name):
    _, image, image_format = IMAGES[name]
    load = seen.loads[name]
    assert (load["sha256"], load["size"], load["format"]) == (
        sha256(image),
        len(image),
        image_format,
    )
    assert load["library"] == f"{seen.folder}/libcuda.so.1"


def test_a_hash_made_after_the_call_says_so(seen):
    late = [name for name, load in seen.loads.items() if load["read_after_call"]]
    assert late == ["tables-first", "larger-than-the-kernel-copies", "by-name"]


@pytest.mark.host_only
def test_a_command_that_is_over_before_its_library_is_probed(tmp_path):
    library = shutil.copy(compiled("libcuda.so.1"), tmp_path)
    for pause in ("0", "0.02", "0.2"):
        workload = ["env", f"LD_PRELOAD={library}", "sleep", pause]
        assert "libcuda" in cli.run(workload).notes


def test_an_unreadable_image_has_a_reason(seen):
    assert (seen.unreadable["function"], seen.unreadable["sha256"]) == ("cuModuleLoadData", None)
    assert "not all in readable memory" in seen.unreadable["reason"]


def test_no_gpu_code_is_recorded(seen):
    assert b".visible .entry" not in (seen.folder / "capture").read_bytes()


def probe_count(report):
    count = 0
    for link in Path(f"/proc/{report.process.pid}/fd").iterdir():
        count += os.path.realpath(link).endswith("bpf_link")
    return count


def test_other_copies_are_probed_while_any_process_uses_them(tmp_path):
    image = tmp_path / "image"
    image.write_bytes(gpu_images.PTX)

    def start(name, *steps):
        library = shutil.copy(compiled("libcuda.so.1"), tmp_path / f"libcuda.so.{name}")
        steps = (*steps, "wait-for", tmp_path / "go", "cuModuleLoadData", image)
        return subprocess.Popen(inside(cgroup, [compiled("loader"), library, *steps]))

    with own_cgroup() as cgroup, start("early") as early:
        try:
            cli.wait_until(lambda: "libcuda" in Path(f"/proc/{early.pid}/maps").read_text())
            with cli.watching("--cgroup", cgroup) as report:
                at_start = probe_count(report)
                with start("late", "wait-for", tmp_path / "fork", "fork-and-exit", "-"):
                    cli.wait_until(lambda: probe_count(report) == at_start + 1)
                    (tmp_path / "fork").touch()
                (tmp_path / "go").touch()
                cli.wait_until(lambda: probe_count(report) == at_start - 1)
        finally:
            (tmp_path / "fork").touch()
            (tmp_path / "go").touch()

    loads = {Path(e["library"]).name: e["sha256"] for e in report.events("gpu.module_load")}
    assert loads == dict.fromkeys(["libcuda.so.early", "libcuda.so.late"], sha256(gpu_images.PTX))
    assert "first moments may be missing" in report.notes
