"""What the daemon costs at rest, and how soon it reports."""

import json
import re
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from bench.harness import (
    DEBUG_WRITE,
    GPUWARDEN,
    MB,
    STAND_IN,
    Row,
    calling,
    cpu_seconds,
    family,
    need_root,
    resident_bytes,
    wait_until_idle,
)
from tests.support.containers import inside, own_cgroup


def kernel_bytes(pid: int) -> int:
    texts = [path.read_text() for path in Path(f"/proc/{pid}/fdinfo").iterdir()]
    found = re.findall(r"memlock:\s+(\d+)\n(\w+_id:\s+\d+)", "".join(texts))
    sizes = {identity: size for size, identity in found}  # a map can be open twice
    return sum(map(int, sizes.values()))


def finding_delay(daemon: subprocess.Popen[str], cgroup: Path, number: int) -> float:
    """From the call's entry to the finding's arrival. A new container's finding is not folded."""
    container = cgroup / f"docker-{number:064x}.scope"
    command = inside(container, calling("same", 1, 24, 1, DEBUG_WRITE))
    with subprocess.Popen(command, stdout=subprocess.DEVNULL):
        for line in daemon.stdout:
            arrived, finding = time.time(), json.loads(line)
            if finding.get("rule") == "debugger-writes-gpu-memory":
                break
    container.rmdir()
    return 1000 * (arrived - datetime.fromisoformat(finding["time"]).timestamp())


def daemon_costs(quick: bool) -> Iterator[Row]:
    need_root()
    with tempfile.TemporaryDirectory() as folder, own_cgroup() as cgroup:
        options = ["--cgroup", cgroup, "--store", Path(folder, "store"), "--listen", "0"]
        command = [*GPUWARDEN, "watch", "--format=jsonl", *options, *STAND_IN]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        began = time.perf_counter()
        with subprocess.Popen(command, **pipes) as daemon:
            try:
                next(line for line in daemon.stderr if "Metrics are at" in line)
                ready, busy = time.perf_counter() - began, cpu_seconds(daemon.pid)
                time.sleep(2)
                wait_until_idle(daemon.pid)
                pids, idle_seconds = family(daemon.pid), 4 if quick else 20
                before = sum(map(cpu_seconds, pids))
                time.sleep(idle_seconds)
                share = (sum(map(cpu_seconds, pids)) - before) / idle_seconds
                resident, locked = sum(map(resident_bytes, pids)), kernel_bytes(daemon.pid)
                delays = [finding_delay(daemon, cgroup, n) for n in range(50 if quick else 300)]
            finally:
                daemon.send_signal(signal.SIGTERM)
                lines = daemon.stdout.readlines()
    lost = json.loads(lines[-1])["dropped"]
    median, tail = (
        statistics.median(delays),
        statistics.quantiles(delays, n=100, method="inclusive")[98],
    )
    yield Row("Daemon: ready", "1.5 s", f"{ready:.2f} s, with {busy:.2f} s of CPU", ready < 1.5)
    result = f"{resident / MB:.0f} MB, and {locked / MB:.0f} MB of rings and maps in the kernel"
    yield Row("Daemon: resident when idle", "100 MB", result, resident < 100 * MB)
    yield Row("Daemon: CPU when idle", "0.5% of a core", f"{share:.2%}", share < 0.005)
    result = f"{tail:.0f} ms; median {median:.0f}, {lost} lost"
    yield Row("Daemon: from call to finding, 99th percentile", "100 ms", result, tail <= 100)
