"""A foreground `run` or `watch` whose files can take no more."""

import signal
import subprocess

import pytest

from tests.support import cli, enforcing, ioctls
from tests.support.containers import inside, own_cgroup
from tests.support.needs import PATIENCE
from tests.support.programs import compiled

pytestmark = [pytest.mark.kernel, pytest.mark.host_only]
RULE = "debugger-writes-gpu-memory"


@pytest.fixture
def disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8k", "test", disk], check=True)
    yield disk
    subprocess.run(["umount", disk], check=True)


def sending(*calls):
    return [compiled("sender"), "/dev/full", *(word for call in calls for word in call)]


def filling():
    return sending(*(ioctls.control(ioctls.DEVICE, n, bytes(64)) for n in range(1, 200)))


def test_run_reports_what_comes_after_its_capture_ends(disk):
    fill, offend = (" ".join(map(str, c)) for c in (filling(), sending(ioctls.debugger_write())))
    workload = ["sh", "-c", f"{fill}; sleep .3; {offend}"]
    report = cli.run(workload, *cli.STAND_IN, "--record", disk / "capture", status=2)
    cli.assert_refused(report.process, "no space left", "capture ends here")
    assert RULE in [finding["rule"] for finding in report.findings]
    assert "no space left" in report.notes
    replayed = cli.replay(disk / "capture", status=2)
    assert "cut off" in replayed.notes
    calls = replayed.events("driver.ioctl")
    assert [] != calls == report.events("driver.ioctl")[: len(calls)]


@pytest.mark.parametrize(("more", "status"), [((), 7), (("--fail-on", "high"), 3)])
def test_a_lost_capture_hides_neither_a_finding_nor_the_commands_failure(more, status):
    workload = ["sh", "-c", '"$@"; exit 7', "-", *sending(ioctls.debugger_write())]
    cli.run(workload, *cli.STAND_IN, "--record", "/dev/full", *more, status=status)


def test_watch_goes_on_killing_with_neither_a_capture_nor_a_report(disk, tmp_path):
    rule = enforcing.rule("stop", ["driver.ioctl"], {"control_id": 0x12345678}, "kill")
    words = ["--enforce", "--rules", enforcing.write_rules(tmp_path / "rules.yaml", rule)]
    words += ["--record", disk / "capture", "--output", disk / "report", "--events", *cli.STAND_IN]
    offend = (
        "import fcntl, struct, time\n"
        "call = bytearray(struct.pack('<4IQ2I', 1, 1, 0x12345678, 0, 0, 0, 0))\n"
        "try: fcntl.ioctl(open('/dev/full'), 0xC020462A, call)\n"
        "except OSError: time.sleep(10)"
    )
    with own_cgroup() as cgroup:
        command = [*cli.GPUWARDEN, "watch", "--cgroup", cgroup, *words]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as watch:
            try:
                assert watch.stderr.readline().startswith("Watching")
                subprocess.run(inside(cgroup, filling()), check=True)
                said = watch.stderr.readline() + watch.stderr.readline()
                offender = subprocess.run(inside(cgroup, [cli.GPUWARDEN[0], "-c", offend]))
            finally:
                watch.terminate()
            assert watch.wait(PATIENCE) == 2
    assert offender.returncode == -signal.SIGKILL
    assert "capture ends here" in said
    assert "report ends here" in said
