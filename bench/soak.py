"""Keeps one monitor under hostile load, checks each call that it reports, and watches its memory.

At once: short runc containers with a hook, a fork storm that reuses pids from a program with the
longest path, a poller, and now and then a flood. The status is 1 if anything is wrong.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.harness import (
    DEVICE,
    GPUWARDEN,
    MB,
    STAND_IN,
    Row,
    UnavailableError,
    caller,
    calling,
    need,
    need_root,
    resident_bytes,
)
from demo.bundles import Bundle
from tests.support.containers import inside, own_cgroup

# Each load has a client handle of its own, and a container's is its number above these.
STORM, POLLER, FLOODER, FIRST_CONTAINER = 1, 2, 3, 100
CONTAINER_CALLS, STORM_FORKS, POLLER_CALLS, FLOOD_CALLS = 5, 500, 200_000, 100_000
LONGEST_PATH, LONGEST_NAME = 4095, 255
FLOOD_PAUSE = 90
MOST_GROWTH = 1.05


def deep_copy_of_caller(folder: Path) -> list[str]:
    path = str(folder.resolve())
    while LONGEST_PATH - len(path) > LONGEST_NAME:
        path += "/" + "d" * (LONGEST_NAME - 55)
    os.makedirs(path)
    return [shutil.copy(caller(), f"{path}/".ljust(LONGEST_PATH, "p"))]


class Loads:
    def __init__(self, folder: Path, cgroup: Path, seconds: float) -> None:
        self._folder, self._cgroup = folder, cgroup
        self._seconds, self._end = seconds, time.monotonic() + seconds
        self.sent: Counter[int] = Counter()

    def containers(self, numbers: range) -> None:
        bundle = Bundle(self._folder / f"bundle-{numbers.start}", "", [])
        bundle.add(caller(), "/caller")
        bundle.add_hook("createContainer", "/bin/true")
        for done, number in enumerate(numbers):
            time.sleep(
                max(0, self._end - self._seconds * (1 - done / len(numbers)) - time.monotonic())
            )
            client = FIRST_CONTAINER + number
            bundle.id = f"soak-{os.getpid()}-{client}"
            words = ("/caller", DEVICE, "distinct", CONTAINER_CALLS, 0, client)
            bundle.config["process"]["args"] = [*map(str, words)]
            self._run("engine", client, bundle.command())

    def storm(self) -> None:
        command = [
            *deep_copy_of_caller(self._folder),
            DEVICE,
            "forks",
            str(STORM_FORKS),
            "0",
            str(STORM),
        ]
        self._repeat(2, lambda: self._run("storm", STORM, command))

    def poller(self) -> None:
        self._repeat(
            2, lambda: self._run("poller", POLLER, calling("cycle", POLLER_CALLS, 64, POLLER))
        )

    def flooder(self) -> None:
        command = calling("distinct", FLOOD_CALLS, 512, FLOODER)
        self._repeat(FLOOD_PAUSE, lambda: self._run("flooder", FLOODER, command))

    def _repeat(self, pause: float, step: Callable[[], None]) -> None:
        while time.monotonic() < self._end:
            step()
            time.sleep(max(0, min(pause, self._end - time.monotonic())))

    def _run(self, where: str, client: int, command: list[str]) -> None:
        output = subprocess.check_output(
            inside(self._cgroup / where, command), stdin=subprocess.DEVNULL
        )
        self.sent[client] += int(output.split()[0])


class Checker:
    def __init__(self) -> None:
        self.seen: Counter[int] = Counter()
        self.hooks = self.misattributed = 0
        self.rules: set[str] = set()
        self.summary: dict = {}

    def read(self, lines: Iterable[bytes]) -> None:
        for line in map(json.loads, lines):
            if line["type"] == "summary":
                self.summary = line
            elif line["type"] == "finding":
                self.rules.add(line["rule"])
            elif line["kind"] == "hook.start":
                self.hooks += 1
            elif line["kind"] == "driver.ioctl":
                self.seen[line["params"]["hClient"]] += line["count"]
                self.misattributed += not _is_attributed(line)


def _is_attributed(call: dict) -> bool:
    client, process = call["params"]["hClient"], call["process"]
    if client >= FIRST_CONTAINER:
        return (call["container"] or {}).get("id", "").endswith(f"-{client}")
    if client == STORM:
        return (process["comm"], len(process["exe"])) == (
            str(call["params"]["hObject"]),
            LONGEST_PATH,
        )
    return process["comm"] == "caller" and call["container"] is None


def soak(seconds: float, containers: int) -> list[Row]:
    need_root(), need("runc"), need("busybox")
    checker, sizes = Checker(), []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cgroup = stack.enter_context(own_cgroup())
        pool = stack.enter_context(ThreadPoolExecutor(6))
        command = [*GPUWARDEN, "watch", "--cgroup", cgroup, "--format=jsonl", "--events", *STAND_IN]
        monitor = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        stack.callback(monitor.send_signal, signal.SIGTERM)
        if b"Watching" not in (line := monitor.stderr.readline()):
            sys.exit(line.decode())
        reading, loads = pool.submit(checker.read, monitor.stdout), Loads(folder, cgroup, seconds)
        jobs = [pool.submit(load) for load in (loads.storm, loads.poller, loads.flooder)]
        jobs += [pool.submit(loads.containers, range(first, containers, 2)) for first in (0, 1)]
        while not all(job.done() for job in jobs):
            sizes.append(resident_bytes(monitor.pid))
            time.sleep(1)
    for job in (*jobs, reading):
        job.result()
    monitor.wait()
    return _rows(loads.sent, checker, containers, sizes)


def _rows(sent: Counter[int], checker: Checker, containers: int, sizes: list[int]) -> list[Row]:
    wrong = sum(
        checker.seen[client] != calls for client, calls in sent.items() if client != FLOODER
    )
    counted, losses = checker.summary["events"]["driver.ioctl"], checker.summary["losses"]
    quarter = len(sizes) // 4
    peaks = [max(sizes[n * quarter :][:quarter]) for n in range(4)]
    return [
        Row(
            f"Soak of {len(sizes)} s: {containers:,} runc containers, {sent[STORM]:,} forks",
            "All reported, each as its own",
            f"{checker.hooks:,} hooks; {wrong} wrong counts; {checker.misattributed} misattributed",
            (checker.hooks, wrong, checker.misattributed) == (containers, 0, 0),
        ),
        Row(
            "Soak: ioctls, with floods",
            "Exact; only the flooder's lost",
            f"{sent.total():,} sent, {counted:,} counted; lost: {losses}",
            counted == sent.total() and set(losses) <= {"over_budget"},
        ),
        Row(
            "Soak: findings",
            "Only of the floods",
            ", ".join(sorted(checker.rules)) or "none",
            checker.rules <= {"sensor-flooded", "sensor-lost-records"},
        ),
        Row(
            "Soak: resident, by quarter",
            "Flat: the last within 5% of the third",
            ", ".join(f"{peak / MB:.0f}" for peak in peaks) + " MB",
            peaks[3] <= MOST_GROWTH * peaks[2],
        ),
    ]


def main() -> int:
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="600 by default; at least 10")
    parser.add_argument("--containers", type=int, help="10,000 in 600 s by default")
    asked = parser.parse_args()
    if asked.seconds < 10:
        parser.error("--seconds must be 10 or more")
    try:
        rows = soak(asked.seconds, asked.containers or asked.seconds * 10_000 // 600)
    except UnavailableError as why:
        parser.error(f"the soak {why}")
    print("| Work | Target | Result | Met |\n|---|---|---|---|", *rows, sep="\n")
    return int(not all(row.is_met for row in rows))


if __name__ == "__main__":
    sys.exit(main())
