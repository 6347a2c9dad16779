"""NVIDIA's own libcuda and nvidia-smi, talking to the stand-in driver."""

import functools
import hashlib
import os
from types import SimpleNamespace

import pytest

from tests.support import cli, cudart, gpu_code, nvidia
from tests.support.containers import one_after_another
from tests.support.programs import compiled

pytestmark = [pytest.mark.kernel, pytest.mark.whole_node]
ALLOCATION = 96 << 20  # as in cuda_client.c
FATBINS = {535: "old-lz4", 595: "zstd"}
UUID = f"GPU-{nvidia.gpu_uuid()}"


@pytest.fixture(scope="module")
def run_of(folder):
    @functools.cache
    def run(branch):
        library = nvidia.libcuda(branch)
        commands = [[compiled("cuda_client"), library]]
        if branch == 535:
            query = "--query-gpu=name,uuid,driver_version,memory.total"
            commands += [[*nvidia.nvidia_smi(), query, "--format=csv,noheader"]]
        fatbin = gpu_code.SAMPLES / f"{FATBINS[branch]}.fatbin"
        commands[:0] = [
            [cudart.client(name), fatbin, "fills_local"] for name in cudart.CLIENTS[branch]
        ]
        workload = [*cli.AS_NOBODY, *one_after_another(*commands)]
        environment = os.environ | {"CUDA_MPS_PIPE_DIRECTORY": str(folder)}
        environment["LD_LIBRARY_PATH"] = str(library.parent)
        with nvidia.stand_in(nvidia.version_of(library)):
            report = cli.run(workload, "--launches", env=environment)
            journal = nvidia.journal()
        lines = report.process.stdout.splitlines()
        printed = dict(line.split("=") for line in lines if "=" in line)
        return SimpleNamespace(
            version=nvidia.version_of(library), report=report, journal=journal, printed=printed
        )

    return run


@pytest.fixture(params=nvidia.BRANCHES)
def cuda(request, run_of):
    return run_of(request.param)


def calls(run, comm="cuda_client", **wanted):
    return [
        event
        for event in run.report.events("driver.ioctl")
        if event["process"]["comm"] == comm and wanted.items() <= event.items()
    ]


def test_libcuda_makes_a_context_allocates_and_cleans_up(cuda):
    steps = {name: result for name, result in cuda.printed.items() if name.startswith("cu")}
    assert set(steps.values()) == {"0"}, steps
    assert list(steps)[-3:] == ["cuCtxCreate_v2", "cuMemAlloc_v2", "cuCtxDestroy_v2"]
    assert [cuda.printed[key] for key in ("name", "uuid", "memory")] == [
        nvidia.GPU_NAME,
        nvidia.gpu_uuid().hex,
        str(nvidia.GPU_MEMORY),
    ]


def test_every_call_is_seen_with_the_drivers_own_verdict(cuda):
    assert len(cuda.journal) > 300
    assert nvidia.as_answers(cuda.report.events("driver.ioctl")) == cuda.journal
    assert cuda.report.summary["coverage"]["driver_version"] == cuda.version


def test_real_clients_raise_nothing(cuda):
    # The samples that the runtimes load are made to raise the static signals.
    assert [f for f in cuda.report.findings if not f["rule"].startswith("gpu-code-")] == []
    assert [event for event in cuda.report.events("driver.ioctl") if event["anomalies"]] == []


def test_every_documented_call_is_named_and_its_block_decoded(cuda):
    for event in cuda.report.events("driver.ioctl"):
        assert event["name"], event
        assert event["params"] is not None, event
        assert event["class"] or event["class_id"] is None, event
        points_to_block = event["params"].get("pAllocParms") or event["params"].get("params")
        if points_to_block and (event["class"] or event["control"]):
            assert event["params"].get("block"), event


def test_nested_inputs_are_what_libcuda_sends_to_real_gpus(cuda):
    """Traces from hardware show these two policies at each cuInit, and this exception mask."""
    sharing = calls(cuda, control="NV0000_CTRL_CMD_CLIENT_SET_INHERITED_SHARE_POLICY")
    policies = [call["params"]["block"]["sharePolicy"] for call in sharing]
    assert [(p["type"], p["accessMask"]["limbs"]) for p in policies] == [(4, 1), (4, 4)]
    (masking,) = calls(cuda, control="NV83DE_CTRL_CMD_DEBUG_SET_EXCEPTION_MASK")
    assert masking["params"]["block"] == {"exceptionMask": 0x3A}


def test_nested_outputs_are_what_the_driver_wrote(cuda):
    card = calls(cuda, control="NV2080_CTRL_CMD_BUS_GET_PCI_INFO")[0]["results"]["block"]
    assert card["pciDeviceId"] == 0x1EB810DE
    chip = calls(cuda, control="NV2080_CTRL_CMD_MC_GET_ARCH_INFO")[0]["results"]["block"]
    assert (chip["architecture"], chip["implementation"]) == (0x160, 4)


def test_one_context_and_its_memory_are_reported(cuda):
    *of_runtimes, created, destroyed = cuda.report.events("gpu.context")
    assert len(of_runtimes) == 2 * len(cudart.CLIENTS[int(cuda.version.partition(".")[0])])
    assert (created["class"], created["libcuda"]) == ("TURING_COMPUTE_A", True)
    assert (created["process"]["pid"], created["gpu"]["uuid"]) == (int(cuda.printed["pid"]), UUID)
    assert (destroyed["handle"], destroyed["cause"]) == (created["handle"], "freed")
    last = cuda.report.events("gpu.memory_alloc")[-1]
    assert (last["size"], last["location"]) == (ALLOCATION, "video")


def test_nvidia_smi_describes_the_gpu(run_of):
    run = run_of(535)
    row = f"{nvidia.GPU_NAME}, {UUID}, {run.version}, {nvidia.GPU_MEMORY >> 20} MiB"
    assert run.report.process.stdout.splitlines()[-1] == row
    (naming,) = calls(run, "nvidia-smi", control="NV2080_CTRL_CMD_GPU_GET_NAME_STRING")
    assert naming["results"]["block"] == {"gpuNameString": nvidia.GPU_NAME}


@pytest.mark.parametrize(
    ("branch", "name"), [(branch, n) for branch in nvidia.BRANCHES for n in cudart.CLIENTS[branch]]
)
def test_what_a_real_cuda_runtime_loads_and_copies_is_seen(run_of, branch, name):
    def events(kind):
        return [e for e in run_of(branch).report.events(kind) if e["process"]["comm"] == name]

    image = gpu_code.sample(FATBINS[branch])
    assert {load["sha256"] for load in events("gpu.module_load")} == {
        hashlib.sha256(image).hexdigest()
    }
    assert "fills_local" in events("gpu.module_load")[0]["kernels"]
    assert [(e["kernel"], e["count"]) for e in events("gpu.kernel_launch")] == [("fills_local", 3)]
    copies = {event["direction"]: event["bytes"] for event in events("gpu.memory_copy")}
    assert copies == {"to_device": 100, "to_host": 200}


def test_a_context_with_no_load_is_said_to_be_so(cuda):
    assert [e["process"]["comm"] for e in cuda.report.events("gpu.code_unseen")] == ["cuda_client"]
    assert "GPU context but no module load seen: 1" in cuda.report.notes
