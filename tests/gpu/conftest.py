"""Runs jobs under the sensor, and keeps their captures and figures."""

import ctypes
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from demo.bundles import find_program
from tests.support import cli
from tests.support.needs import CACHE

HERE = Path(__file__).parent
# Large images are read from the process after their load. A real job outlasts that, and ours must.
TORCH_STAY_SECONDS = 45


@pytest.fixture(scope="session", autouse=True)
def needs_a_gpu():
    if not os.path.exists("/dev/nvidiactl"):
        pytest.skip("needs a real NVIDIA GPU, and there is no /dev/nvidiactl")
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        pytest.skip("needs NVIDIA's driver, and there is no libcuda.so.1")
    if os.geteuid() != 0:
        pytest.skip("needs root, to load the sensor")


@pytest.fixture(scope="session")
def results():
    folder = Path(os.environ.get("GPUWARDEN_GPU_RESULTS") or CACHE / "gpu-results")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def figures(results):
    """Whatever is put here is saved and printed at the end."""
    noted = {"kernel": os.uname().release}
    yield noted
    (results / "figures.json").write_text(json.dumps(noted, indent=2))
    print(f"\n{json.dumps(noted, indent=2)}\nCaptures and figures are in {results}.")


@pytest.fixture(scope="session")
def command_of():
    @functools.cache
    def command(job):
        if job != "torch":
            return [sys.executable, HERE / "cuda_work.py", job]
        named = os.environ.get("GPUWARDEN_TORCH_PYTHON")
        for python in filter(None, (named, find_program("python3"), find_program("python"))):
            check = [python, "-c", "import torch; assert torch.cuda.is_available()"]
            if subprocess.run(check, capture_output=True).returncode == 0:
                return [python, HERE / "torch_work.py"]
        pytest.skip("needs a Python with PyTorch for CUDA, which GPUWARDEN_TORCH_PYTHON can name")

    return command


@pytest.fixture(scope="session")
def watched(results, command_of):
    @functools.cache
    def run(job):
        capture = results / f"{job}.capture"
        stay = [TORCH_STAY_SECONDS] if job == "torch" else []
        return cli.run([*command_of(job), *stay], "--launches", "--uvm", "--record", capture)

    return run
