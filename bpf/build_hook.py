"""Compiles the sensor for every supported architecture when the package is built."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ARCHITECTURES = ("x86_64", "aarch64")


def compile_sensor(root: Path, architecture: str) -> None:
    target = root / "src" / "gpuwarden" / "sensor" / f"{architecture}.bpf.o"
    with tempfile.TemporaryDirectory() as cache:
        subprocess.run(
            [
                *(sys.executable, "-m", "ziglang", "cc", "-target", "bpfel-freestanding"),
                *("-mcpu=v3", "-O2", "-g", "-fno-unwind-tables", "-Wall", "-Werror"),
                f"-ffile-prefix-map={root}=.",
                f"-DTARGET_{architecture}",
                *("-c", "bpf/sensor.c", "-o", str(target)),
            ],
            cwd=root,
            env={"ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache, **os.environ},
            check=True,
        )


class SensorBuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for architecture in ARCHITECTURES:
            compile_sensor(Path(self.root), architecture)
        # Set by scripts/release. The files go straight into the wheel, never into the checkout.
        if libbpf := os.environ.get("GPUWARDEN_BUNDLE_LIBBPF"):
            build_data["force_include"][libbpf] = "gpuwarden/sensor/bundled"
