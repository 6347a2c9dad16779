"""Measures what the probes in libcuda cost, with NVIDIA's real library and no GPU.

Usage: sudo .venv/bin/python -m bench.launches
"""

import os
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from tests.support import cli, debian
from tests.support.programs import compiled

CALLS = 200_000
ROUNDS = 7
STARTS = 30
LAUNCHES_A_SECOND = 18_000  # the busiest of the recorded training jobs


def cost_of_a_launch(folder: Path) -> None:
    library = shutil.copy(debian.real_libcuda(), folder / "libcuda.so.1")
    (folder / "script").write_text(f"time {CALLS} cuLaunchKernel\n" * ROUNDS)
    workload = [compiled("caller"), library, folder / "script"]
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder)}
    plain = min(map(float, subprocess.check_output(workload).split()))
    print(f"| A call of cuLaunchKernel, unwatched | {plain:,.0f} ns |")
    for flags in ([], ["--launches"]):
        report = cli.run(workload, *flags, env=environment)
        added = min(map(float, report.process.stdout.split())) - plain
        counted = report.summary["events"].get("gpu.kernel_launch", 0)
        print(
            f"| Added by {' '.join(['run', *flags])} | {added:,.0f} ns, or "
            f"{added * LAUNCHES_A_SECOND / 1e9:.1%} of a thread at {LAUNCHES_A_SECOND:,} a second; "
            f"{counted:,} of {CALLS * ROUNDS:,} counted |"
        )


def window_of_a_new_library(folder: Path) -> None:
    """From the start of dlopen until the last of the load functions has its probe."""
    copies = [shutil.copy(debian.real_libcuda(), folder / f"libcuda.so.{n}") for n in range(STARTS)]
    start = (
        f'for each; do {compiled("loader")} "$each" wait-for-probe cuModuleLoad; sleep 0.2; done'
    )
    waits = sorted(map(float, cli.run(["sh", "-c", start, "-", *copies]).process.stdout.split()))
    print(
        f"| From dlopen of a new libcuda to its probes | median {statistics.median(waits):.0f} ms, "
        f"at most {waits[-1]:.0f} ms in {STARTS} starts |"
    )


if __name__ == "__main__":
    for part in (cost_of_a_launch, window_of_a_new_library):
        with tempfile.TemporaryDirectory() as name:
            part(Path(name))
