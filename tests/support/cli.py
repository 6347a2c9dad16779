"""Runs gpuwarden as a user does, and reads its report."""

import contextlib
import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.needs import PATIENCE

GPUWARDEN = [sys.executable, "-m", "gpuwarden"]
# The one capability left lets it read a checkout that lies in root's home.
AS_NOBODY = [
    *("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"),
    *("--inh-caps=-all,+dac_read_search", "--ambient-caps=+dac_read_search"),
]
STAND_IN = ("--device", "nvidiactl=/dev/full", "--driver-version", "580.126.20")


class Report:
    def __init__(self, text="", process=None):
        self.process = process
        self.load(text)

    def load(self, text):
        self.lines = [json.loads(line) for line in text.split("\n") if line]
        self.findings = [line for line in self.lines if line["type"] == "finding"]

    @property
    def summary(self):
        assert self.lines[-1]["type"] == "summary"
        return self.lines[-1]

    @property
    def notes(self):
        return " ".join(self.summary["coverage"]["notes"])

    def events(self, kind="", container=None):
        return [
            line
            for line in self.lines
            if line["type"] == "event" and line["kind"].startswith(kind) and _in(line, container)
        ]

    def findings_in(self, container):
        return [finding for finding in self.findings if _in(finding, container)]


def _in(line, container):
    return container is None or (line["container"] or {}).get("id") == container


def gpuwarden(*arguments, prefix=(), command=GPUWARDEN, **options):
    options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
    words = [str(word) for word in (*prefix, *command, *arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE, **options)


def replay(path, *arguments, status=0, **options):
    process = gpuwarden("replay", path, "--format", "jsonl", "--events", *arguments, **options)
    assert process.returncode == status, process.stderr
    return Report(process.stdout, process)


def run(workload, *arguments, status=0, **options):
    with tempfile.NamedTemporaryFile("r") as output:
        common = ("--format", "jsonl", "--events", "--output", output.name)
        process = gpuwarden("run", *common, *arguments, "--", *workload, **options)
        assert process.returncode == status, process.stderr
        return Report(output.read(), process)


@contextlib.contextmanager
def watching(*arguments, prefix=()):
    """Yields a report that is filled in at the end. `report.so_far()` reads it before that."""
    with tempfile.NamedTemporaryFile("r") as output:
        words = ["watch", "--format", "jsonl", "--events", "--output", output.name, *arguments]
        command = [*prefix, *GPUWARDEN, *map(str, words)]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            report = Report(process=process)
            report.so_far = lambda: Report(Path(output.name).read_text().rpartition("\n")[0])
            try:
                assert (line := process.stderr.readline()).startswith(b"Watching"), line
                yield report
            finally:
                process.send_signal(signal.SIGCONT)
                process.terminate()
                errors = process.communicate(timeout=PATIENCE)[1]
        assert (process.returncode, errors) == (0, b""), errors.decode()
        report.load(output.read())


def wait_until(condition):
    give_up = time.monotonic() + PATIENCE / 5
    while not (result := condition()):
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.05)
    return result


def assert_refused(process, *phrases):
    """One sentence, on one line, and status 2."""
    assert process.returncode == 2, process.stderr
    assert process.stderr.startswith("gpuwarden: ")
    assert process.stderr.count("\n") == 1
    assert process.stderr.endswith((".\n", "?\n"))
    for phrase in phrases:
        assert phrase in process.stderr
