"""How much longer real runc takes to start a container with five hooks."""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.harness import ROOT, Row, Shell, need, need_root
from demo.bundles import Bundle

STAGES = ("prestart", "createRuntime", "createContainer", "createContainer", "createContainer")
STARTS = 30


def timed_starts(folder: Path) -> list[str]:
    """Makes a bundle. The command starts it again and again, and prints each time in ms."""
    need_root(), need("runc"), need("busybox")
    bundle = Bundle(folder, f"bench-{os.getpid()}", ["true"])
    for stage in STAGES:
        bundle.add_hook(stage, "/bin/true")
    return ["env", "-C", str(ROOT), sys.executable, "-m", "bench.starts", *bundle.command()]


def container_starts(quick: bool) -> Iterator[Row]:
    bare, watched, paused, lost = [], [], [], 0
    with tempfile.TemporaryDirectory() as folder:
        timing = timed_starts(Path(folder))
        for _ in range(1 if quick else 8):
            bare += subprocess.check_output(timing).split()
            with Shell() as shell:
                watched += shell.run(timing).split()
                pause, resume = (f"kill -{name} {shell.monitor.pid}" for name in ("STOP", "CONT"))
                paused += shell.run(f"{pause}; {shlex.join(timing)}; {resume}").split()
            lost += shell.lost
    before, after, alone = (statistics.median(map(float, each)) for each in (bare, watched, paused))
    result = f"{after / before - 1:+.1%}: {after:.1f} ms against {before:.1f}, {lost} lost"
    yield Row("Container start with five hooks", "3% slower", result, after <= 1.03 * before)
    result = f"{alone / before - 1:+.1%}: {alone:.1f} ms"
    yield Row("The same, with only the kernel's programs running", "", result, None)


if __name__ == "__main__":
    for _ in range(STARTS):
        began = time.perf_counter()
        subprocess.run(sys.argv[1:], check=True)
        print(1000 * (time.perf_counter() - began))
