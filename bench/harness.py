"""What the benchmarks share. They watch only processes that they start."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from demo.bundles import find_program

ROOT = Path(__file__).parents[1]
GPUWARDEN = [sys.executable, "-m", "gpuwarden"]
DEVICE = "/dev/full"
STAND_IN = ["--device", f"nvidiactl={DEVICE}", "--driver-version", "580.126.20"]
DEBUG_WRITE = 0x83DE0316
MB = 10**6


class Row(NamedTuple):
    work: str
    target: str
    result: str
    is_met: bool | None = None  # None where there is no target

    def __str__(self) -> str:
        verdict = {True: "yes", False: "**no**", None: ""}[self.is_met]
        return f"| {self.work} | {self.target} | {self.result} | {verdict} |"


class UnavailableError(Exception):
    """This machine lacks something that a part needs."""


def need(name: str) -> str:
    if path := find_program(name):
        return path
    raise UnavailableError(f"needs {name}")


def need_root() -> None:
    if os.geteuid():
        raise UnavailableError("needs root")


def start_up_recording() -> Path | None:
    """The 781 ioctls of a real CUDA program. It is other people's, so it is not shipped."""
    data = os.environ.get("GPUWARDEN_TEST_DATA")
    return Path(data, "recordings/ioctl-payload/matmul.jsonl.gz") if data else None


def caller() -> Path:
    source = ROOT / "bench/caller.c"
    target = (
        ROOT / ".cache/programs" / hashlib.sha256(source.read_bytes()).hexdigest()[:12] / "caller"
    )
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_suffix(f".{os.getpid()}")
        subprocess.run([need("cc"), "-O2", "-Wall", "-static", "-o", draft, source], check=True)
        draft.rename(target)
    return target


def calling(*arguments: object) -> list[str]:
    return [str(caller()), DEVICE, *map(str, arguments)]


def family(pid: int) -> list[int]:
    tasks = Path(f"/proc/{pid}/task").iterdir()
    children = [int(word) for task in tasks for word in (task / "children").read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def cpu_seconds(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def wait_until_idle(pid: int) -> None:
    """Until the process has slept through most of a while. On a busy machine it may merely wait."""
    sleeping = 0
    while sleeping < 6:
        time.sleep(0.02)
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
        sleeping = sleeping + 1 if state == "S" else 0


class Shell:
    """A shell whose commands `gpuwarden run` watches. `summary` is there once it has ended."""

    def __init__(self, *options: str) -> None:
        need_root()
        self._report = tempfile.TemporaryDirectory()
        self._path = Path(self._report.name, "report")
        words = ["run", "--format", "jsonl", "--output", str(self._path), *STAND_IN, *options]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.monitor = subprocess.Popen([*GPUWARDEN, *words, "--", "sh"], **pipes)
        self.run(["true"])

    def run(self, command: list[str] | str) -> str:
        line = command if isinstance(command, str) else shlex.join(command)
        print(f"{{ {line}\n}} </dev/null; echo; echo ended $?", file=self.monitor.stdin, flush=True)
        output = ""
        for line in self.monitor.stdout:
            if line.startswith("ended "):
                wait_until_idle(self.monitor.pid)
                return output
            output += line
        sys.exit("gpuwarden ended early.")

    def __enter__(self) -> "Shell":
        return self

    def __exit__(self, *_: object) -> None:
        self.monitor.communicate()
        with self._report:
            self.summary = json.loads(self._path.read_text().splitlines()[-1])
        self.calls = self.summary["events"].get("driver.ioctl", 0)
        self.lost = self.summary["dropped"]
