"""Fetches the published wheels that the GPU code benchmark reads, and runs both tools on them."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

CACHE = Path(__file__).parents[1] / ".cache/gpu-code"
# No signal was designed or tuned on these. Move one to VERSIONS when that changes.
HELD_OUT = {
    "nvidia-cublas-cu12": "12.8.4.1",
    "nvidia-cufft": "12.0.0.61",
    "nvidia-cusolver": "12.0.4.66",
    "nvidia-cusparse": "12.6.3.3",
}
VERSIONS = {
    "nvidia-cuda-cuobjdump": "13.5.76",
    "nvidia-cuda-nvdisasm": "13.5.76",
    "torchvision": "0.29.1",
    "bitsandbytes": "0.50.2",
    "nvidia-nvjpeg-cu12": "12.4.0.76",
    "nvidia-curand": "10.4.5.76",
    "nvidia-cublas": "13.11.0.59",
    "nvidia-nccl-cu13": "2.32.7",
    "nvidia-cudnn-cu13": "9.29.0.40",
    "nvidia-cusparselt-cu13": "0.10.0",
    "torch": "2.14.1",
    **HELD_OUT,
}
TOOLS = [name for name in VERSIONS if name.startswith("nvidia-cuda-")]
LIBRARIES = [name for name in VERSIONS if name not in (*TOOLS, *HELD_OUT)]
GPUWARDEN = [sys.executable, "-m", "gpuwarden"]


class RefusedError(Exception):
    """cuobjdump could not read a file."""


def wheel(package: str) -> Path:
    folder = CACHE / f"{package}-{VERSIONS[package]}"
    if not any(folder.glob("*.whl")):
        pip = CACHE / "pip/bin/pip"
        if not pip.exists():
            subprocess.run([sys.executable, "-m", "venv", pip.parents[1]], check=True)
        requirement = f"{package}=={VERSIONS[package]}"
        options = ("--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder)
        subprocess.run([pip, "download", *options, requirement], check=True)
    return next(folder.glob("*.whl"))


def unpacked(package: str, pattern: str = "*") -> Path:
    """The wheel's folder of files, or the one file in it that matches."""
    folder = wheel(package).with_name("files")
    if not folder.exists():
        with zipfile.ZipFile(wheel(package)) as archive:
            archive.extractall(folder.with_name("partial"))
        folder.with_name("partial").rename(folder)
    return folder if pattern == "*" else next(folder.rglob(pattern))


def cuobjdump(*arguments: str | Path, cwd: Path | None = None) -> str:
    tool, disassembler = (unpacked(name, name.rpartition("-")[2]) for name in TOOLS)
    for program in (tool, disassembler):
        program.chmod(0o755)
    environment = os.environ | {"NVDISASM_PATH": str(disassembler.parent)}
    # CUDA 13's gives up part of the way through bitsandbytes' CUDA 12.1 build. CUDA 12's does not.
    for program in filter(None, (tool, shutil.which("cuobjdump"))):
        process = subprocess.run(
            [program, *arguments], capture_output=True, text=True, env=environment, cwd=cwd
        )
        if not process.returncode or "does not contain device code" in process.stderr:
            return process.stdout
    raise RefusedError(process.stderr.strip())


def inspect(file: Path) -> list[dict[str, Any]]:
    command = [*GPUWARDEN, "inspect", "--format", "json", file]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["images"]
