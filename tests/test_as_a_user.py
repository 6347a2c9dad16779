"""The demo, and the package as it is installed outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import cli, ioctls
from tests.support.needs import FIXTURES, ROOT, program
from tests.support.programs import compiled

DEMO = [sys.executable, "-m", "demo"]


@pytest.mark.kernel
def test_the_demo():
    process = cli.gpuwarden(command=DEMO, cwd=ROOT)
    assert process.returncode == 0, process.stdout + process.stderr
    _, healthy, hostile, driver = process.stdout.split("\n== ")
    assert "No findings" in healthy
    assert all(word in hostile for word in ("CRITICAL", "hostile-", "gpu-hook", "libmarker.so"))
    assert all(word in driver for word in ("stand-in", "NV_ESC_RM_ALLOC NV01_DEVICE_0"))


def test_the_demo_without_root():
    process = cli.gpuwarden(command=DEMO, cwd=ROOT, prefix=() if os.geteuid() else cli.AS_NOBODY)
    assert process.returncode == 0, process.stderr
    assert "CRITICAL" in process.stdout
    assert "Left out" in process.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """The command in a fresh environment, and options that run it with nothing on the PATH."""
    folder = tmp_path_factory.mktemp(request.param)
    source, uv, git = folder / "source", program("uv"), program("git")
    ignored = shutil.ignore_patterns(".*", "*.bpf.o", "__pycache__", "shared", "dist")
    shutil.copytree(ROOT, source, ignore=ignored)
    if request.param == "wheel":
        # By way of a source archive, which must hold all that the build needs.
        subprocess.run([uv, "build", "--quiet", "--python", sys.executable], cwd=source, check=True)
        (requirement,) = source.glob("dist/*.whl")
    else:
        author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
        for step in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Test"]):
            subprocess.run([git, *step], cwd=source, check=True)
        requirement = f"git+{source.as_uri()}"
    for step in (
        ["venv", "--python", sys.executable],
        ["pip", "install", "--python", ".venv", requirement],
    ):
        subprocess.run([uv, "--quiet", *step], cwd=folder, check=True)
    shutil.rmtree(source)
    return {"command": [folder / ".venv/bin/gpuwarden"], "env": {"PATH": "/nowhere"}, "cwd": folder}


def test_an_installed_replay(installed):
    capture = FIXTURES / "capture-v1.capture"
    assert cli.replay(capture, **installed).lines == cli.replay(capture).lines


def test_an_installed_inspect(installed):
    process = cli.gpuwarden("inspect", FIXTURES / "gpu_code/old-lz4.fatbin", **installed)
    assert "14 kernels in 3 images; 5 with a signal" in process.stdout, process.stderr


@pytest.mark.kernel
def test_an_installed_run(installed):
    workload = [compiled("sender"), "/dev/full", *ioctls.debugger_write()]
    (finding,) = cli.run(workload, *cli.STAND_IN, **installed).findings
    assert finding["rule"] == "debugger-writes-gpu-memory"
