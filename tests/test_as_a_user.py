"""The demo, and the package as it is installed outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.support import cli, debian, ioctls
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
        path = f"{os.path.dirname(uv)}:{os.environ['PATH']}"
        settings = {
            "PATH": path,
            "UV_PYTHON": sys.executable,
            "GPUWARDEN_DEBIAN_MIRROR": debian.mirror(),
        }
        subprocess.run([source / "scripts/release"], env=os.environ | settings, check=True)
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


def bundled_libraries(installed):
    return list(installed["cwd"].glob(".venv/lib/*/site-packages/gpuwarden/sensor/bundled/*/*"))


@pytest.mark.parametrize("installed", ["wheel"], indirect=True)
def test_the_bundled_libbpf_needs_only_what_ubuntu_22_04_has(installed):
    newest = {"GLIBC": (2, 28), "ELFUTILS": (1, 6), "ZLIB": (1, 2, 11)}  # it has glibc 2.35
    machines = {}
    for library in bundled_libraries(installed):
        with library.open("rb") as file:
            elf = ELFFile(file)
            machines[library.parent.name] = elf["e_machine"]
            needs = elf.get_section_by_name(".gnu.version_r").iter_versions()
            for name, number in (one.name.split("_") for _, group in needs for one in group):
                assert tuple(map(int, number.split("."))) <= newest[name]
        assert "BSD-2-Clause" in (library.parents[1] / "copyright").read_text()
    assert machines == {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64"}


@pytest.mark.kernel
@pytest.mark.parametrize("installed", ["wheel"], indirect=True)
def test_a_release_runs_where_the_system_has_no_libbpf(installed):
    systems = " ".join(map(str, Path("/usr/lib").glob("*/libbpf.so.1")))
    hide = f'for library in {systems}; do mount --bind /dev/null $library; done; exec "$@"'
    prefix = [program("unshare"), "--mount", program("sh"), "-ec", hide, "-"]
    options = installed | {"env": os.environ, "prefix": prefix}
    report = cli.run(["sh", "-c", "cat /proc/$PPID/maps"], **options)
    assert "/gpuwarden/sensor/bundled/" in report.process.stdout


def test_no_call_that_portable_pythons_lack():
    """conda's Python 3.12 has none of these. host/portable.py has those that are needed."""
    lacking = re.compile(
        r"\b(os\.(pidfd_open|memfd_create|copy_file_range|P_PIDFD|MFD_|RWF_)"
        r"|signal\.pidfd_send_signal|fcntl\.F_\w*SEAL)"
    )
    assert [path for path in (ROOT / "src").rglob("*.py") if lacking.search(path.read_text())] == []
