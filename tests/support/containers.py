"""Containers and cgroups of the tests' own."""

import contextlib
import os
import shlex
import subprocess
import uuid
from pathlib import Path

from demo.bundles import Bundle
from tests.support.cli import wait_until
from tests.support.needs import program


def bundle(folder, name, command=("true",)):
    program("runc")
    program("busybox")
    return Bundle(folder / name, f"{name}-{uuid.uuid4().hex[:8]}", list(command))


def one_after_another(*commands):
    return ["sh", "-ec", "\n".join(shlex.join(map(str, command)) for command in commands)]


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@contextlib.contextmanager
def own_cgroup():
    listing = subprocess.check_output(["findmnt", "-nt", "cgroup2", "-o", "TARGET"], text=True)
    cgroup = Path(listing.split()[0]) / f"gpuwarden-test-{uuid.uuid4().hex[:8]}"
    cgroup.mkdir()
    try:
        yield cgroup
    finally:
        wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for path, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(path)


def inside(cgroup, command):
    cgroup.mkdir(parents=True, exist_ok=True)
    return ["sh", "-ec", 'echo $$ > "$0/cgroup.procs"; exec "$@"', *map(str, (cgroup, *command))]
