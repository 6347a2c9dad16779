"""`run` as a wrapper around someone's job, and the machines on which it cannot work."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import cli, ioctls
from tests.support.needs import program
from tests.support.programs import compiled

pytestmark = [pytest.mark.kernel, pytest.mark.host_only]


def hiding(mount):
    return ["unshare", "--mount", "sh", "-ec", f'{mount}; exec "$@"', "-"]


def test_the_command_keeps_its_streams_options_and_status():
    process = cli.gpuwarden("run", "sh", "-c", "cat; exit 7", "--events", input="hello")
    assert (process.returncode, process.stdout) == (7, "hello")
    assert process.stderr == "No findings in 0 events; nothing lost.\n"


def test_the_command_inherits_nothing_of_the_sensor():
    listing = ["ls", "/proc/self/fd"]
    assert cli.run(listing).process.stdout == subprocess.check_output(listing, text=True)


@pytest.mark.parametrize(("level", "status"), [("high", 3), ("critical", 0)])
def test_fail_on(level, status):
    workload = [compiled("sender"), "/dev/full", *ioctls.debugger_write()]
    assert cli.run(workload, *cli.STAND_IN, "--fail-on", level, status=status).findings


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_reaches_the_command_and_the_report_is_finished(number):
    command = [*cli.GPUWARDEN, "run", "--", "sh", "-c", "echo up; exec sleep 200"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert b"No findings" in process.communicate()[1]
    assert process.returncode == 128 + number


def test_a_full_disk_does_not_end_the_command(tmp_path):
    steps = f"{compiled('sender')} /dev/zero; sleep .5; >{tmp_path}/finished"
    options = ("--events", "--format=jsonl", "--output=/dev/full", "--device=nvidiactl=/dev/zero")
    cli.assert_refused(cli.gpuwarden("run", *options, "sh", "-c", steps), "no space left")
    assert (tmp_path / "finished").exists()


@pytest.mark.parametrize("command", [("run", "true"), ("watch", "--cgroup", "/")])
def test_without_root(command, tmp_path):
    cli.assert_refused(cli.gpuwarden(*command, prefix=cli.AS_NOBODY), "needs root")


def test_without_btf_nothing_is_run_or_overwritten(tmp_path):
    (tmp_path / "report").write_text("earlier")
    arguments = ("run", "--output", tmp_path / "report", "rm", tmp_path / "report")
    process = cli.gpuwarden(*arguments, prefix=hiding("mount -t tmpfs none /sys/kernel/btf"))
    cli.assert_refused(process, "no BTF")
    assert (tmp_path / "report").read_text() == "earlier"


def test_without_libbpf():
    listing = subprocess.check_output([program("ldconfig"), "-p"], text=True)
    (path,) = (line.split()[-1] for line in listing.splitlines() if "libbpf.so.1 " in line)
    prefix = hiding(f"mount --bind /dev/null {Path(path).resolve()}")
    cli.assert_refused(cli.gpuwarden("run", "true", prefix=prefix), "libbpf", "apt install")


def test_doctor_with_and_without_root():
    def statuses(process):
        return {c["name"]: c["status"] for c in map(json.loads, process.stdout.splitlines())}

    able = cli.gpuwarden("doctor", "--format=jsonl")
    assert (able.returncode, statuses(able)["sensor"], statuses(able)["hooks"]) == (0, "ok", "ok")
    unable = cli.gpuwarden("doctor", "--format=jsonl", prefix=cli.AS_NOBODY)
    cli.assert_refused(unable, "privileges")
    assert statuses(unable)["privileges"] == "failed"
