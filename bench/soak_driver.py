"""Keeps one whole-node monitor in a guest while the stand-in driver is replaced again and again.

Each load hands out the same handles anew. Usage: scripts/soak --driver [SECONDS]
"""

import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from bench.harness import MB, Row, resident_bytes
from tests.guest import machine
from tests.support import cli, nvidia, puppets
from tests.support.needs import IN_GUEST
from tests.support.programs import compiled

VERSIONS = ("535.183.01", "580.126.20")
PROCESSES = 10
NOTICE_SECONDS = 3  # for the monitor to learn the version and UVM's device number
MOST_GROWTH = 1.05


def soak(seconds: float) -> Row:
    answers, sizes, descriptors = Counter(), [], []
    with cli.watching() as report:
        pid, end = report.process.pid, time.monotonic() + seconds
        while time.monotonic() < end or len(sizes) < 4:
            with nvidia.stand_in(VERSIONS[len(sizes) % 2]):
                time.sleep(NOTICE_SECONDS)
                for _ in range(PROCESSES):
                    with puppets.started([compiled("puppet")]) as puppet:
                        puppets.Client(puppet).make_context()
                answers.update(nvidia.journal())
                sizes.append(resident_bytes(pid))
                descriptors.append(len(os.listdir(f"/proc/{pid}/fd")))
    seen = Counter(nvidia.as_answers(report.events("driver.ioctl")))
    wrong = (answers - seen).total() + (seen - answers).total()
    contexts = {len(report.events(f"gpu.context_{end}")) for end in ("create", "destroy")}
    quarter = len(sizes) // 4
    peaks = [max(sizes[n * quarter :][:quarter]) for n in range(4)]
    leaked = max(descriptors[-quarter:]) - max(descriptors[: 2 * quarter])
    return Row(
        f"Soak of {seconds:.0f} s in a guest: {len(sizes)} loads of the driver",
        "As in the driver's journal; flat",
        f"{answers.total():,} answers, {wrong} differ; {min(contexts):,} contexts; "
        f"{len(report.findings)} findings; {', '.join(f'{peak / MB:.0f}' for peak in peaks)} MB",
        (wrong, contexts, report.findings) == (0, {len(sizes) * PROCESSES}, [])
        and leaked <= 0
        and peaks[3] <= MOST_GROWTH * peaks[2],
    )


def main(seconds: str = "600") -> int:
    if not seconds.isdigit():
        sys.exit(__doc__)
    if IN_GUEST:
        Path("/run/results/row").write_text(str(soak(int(seconds))))
        return 0
    compiled("puppet")
    with tempfile.TemporaryDirectory() as name:
        results = Path(name)
        machine.boot("6.12", [sys.executable, "-m", "bench.soak_driver", seconds], results).wait()
        if not (results / "row").exists():
            sys.exit((results / "console").read_text(errors="replace"))
        row = (results / "row").read_text()
    print(row)
    return int(not row.endswith("| yes |"))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
