"""top with its own sensor, on a cgroup of the test's."""

import os
import shutil
import subprocess

import pytest

from tests.support import cli, ioctls
from tests.support.containers import inside, own_cgroup
from tests.support.programs import compiled
from tests.support.terminal import terminal

pytestmark = [pytest.mark.kernel, pytest.mark.host_only]


def test_a_process_with_a_hostile_name_appears_with_its_finding(tmp_path):
    sender = shutil.copy(compiled("sender"), tmp_path / os.fsdecode(b"\x1b[5m\n\xff[b]"))
    with (
        own_cgroup() as cgroup,
        terminal(*cli.GPUWARDEN, "top", "--cgroup", cgroup, *cli.STAND_IN) as screen,
    ):
        screen.wait_for("No process has used a GPU yet.")
        screen.wait_for("not a real GPU")
        scope = cgroup / f"docker-{'ab' * 32}.scope"
        subprocess.run(inside(scope, [sender, "/dev/full", *ioctls.debugger_write()]), check=True)
        for phrase in ("ab" * 6, r"\x1b[5m\n\xff[b]", "A debugger write to GPU memory", "ended"):
            screen.wait_for(phrase)
        screen.type("\x03")
        assert screen.finish() == 0
    assert "\x1b[5m" not in screen.raw
