"""What `run` and `watch --cgroup` see, what they must not, and what they lose."""

import shlex
import subprocess
import sys

import pytest

from tests.support import cli, ioctls
from tests.support.containers import inside, own_cgroup
from tests.support.programs import compiled

pytestmark = pytest.mark.kernel
CONTAINER_ID = "ab" * 32


def sending(offset):
    return [str(compiled("sender")), "/dev/full", *ioctls.debugger_write(offset)]


def offsets(report):
    return sorted(call["params"]["block"]["offset"] for call in report.events("driver.ioctl"))


def test_run_follows_descendants_across_cgroups_and_sessions_and_nothing_else(tmp_path):
    started, proceed = tmp_path / "started", tmp_path / "proceed"
    bystander = f"until [ -e {started} ]; do sleep 1; done; {shlex.join(sending(9))}; >{proceed}"
    with own_cgroup() as cgroup, subprocess.Popen(["sh", "-c", bystander]):
        orphan = f"(setsid {shlex.join(sending(2))} &) | cat"
        steps = f">{started}; until [ -e {proceed} ]; do sleep .1; done; {orphan}; "
        try:
            report = cli.run(
                ["sh", "-c", steps + shlex.join(inside(cgroup, sending(1)))], *cli.STAND_IN
            )
        finally:
            started.touch()
    assert offsets(report) == [1, 2]


def test_run_works_in_a_pid_namespace_and_reports_its_pids():
    prefix = ["unshare", "--pid", "--fork", "--mount-proc"]
    workload = ["sh", "-c", f"echo $$; exec {shlex.join(sending(1))}"]
    report = cli.run(workload, *cli.STAND_IN, prefix=prefix)
    assert report.findings[0]["process"]["pid"] == int(report.process.stdout)


def test_watch_sees_one_subtree_and_knows_a_container_by_its_cgroup():
    with own_cgroup() as cgroup:
        (cgroup / "watched").mkdir()
        forged = cgroup / f"watched/docker-{CONTAINER_ID}.scope/docker-{'cd' * 32}.scope"
        with cli.watching("--cgroup", cgroup / "watched", *cli.STAND_IN) as report:
            subprocess.run(inside(cgroup / "watched/plain", sending(1)), check=True)
            subprocess.run(inside(forged, sending(2)), check=True)
            subprocess.run(inside(cgroup / "beside", sending(3)), check=True)
    assert offsets(report) == [1, 2]
    plain, contained = (f for f in report.findings if f["rule"] == "debugger-writes-gpu-memory")
    assert (plain["container"], contained["container"]["id"]) == (None, CONTAINER_ID)


@pytest.mark.host_only
def test_watch_follows_a_cgroup_that_is_made_anew():
    def is_seen():
        subprocess.run(inside(cgroup, sending(1)), check=True)
        return report.so_far().findings

    with own_cgroup() as cgroup, cli.watching("--cgroup", cgroup, *cli.STAND_IN) as report:
        cgroup.rmdir()
        cli.wait_until(is_seen)
    assert "cgroup was removed" in report.notes


@pytest.mark.host_only
def test_a_change_of_user_is_noticed():
    steps = "import os; os.open('/dev/full', 0); os.setuid(7); os.open('/dev/full', 0)"
    report = cli.run([sys.executable, "-c", steps], *cli.STAND_IN)
    assert [event["process"]["uid"] for event in report.events("driver.open")] == [0, 7]
