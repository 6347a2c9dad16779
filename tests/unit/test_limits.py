"""Input past a limit of docs/limits.md is refused for that reason, and in little memory."""

import gzip

import pytest

from gpuwarden.model.records import Ioctl, Loss
from gpuwarden.sources import capture
from gpuwarden.sources.detect import open_records
from tests.support import cli
from tests.support.needs import FIXTURES

MIB = 1 << 20
SMALL_MEMORY = ("prlimit", f"--as={256 * MIB}")
CALL = b"ioctl(3, _IOC(_IOC_READ|_IOC_WRITE, 0x46, 0x2a, 0x20), 0x7ffd0) = 0\n"
REPLAY = ("replay", FIXTURES / "capture-v1.capture")
ALIASES = b"a0: &a0 [x]\n" + b"".join(
    b"a%d: &a%d [%b]\n" % (level, level, b"*a%d," % (level - 1) * 9) for level in range(1, 20)
)
REFUSED = {
    "gzip bomb": (["replay"], lambda: gzip.compress(CALL) + bomb() * 64, "500 times its size"),
    "record of 4 GiB": (["replay"], lambda: capture.HEADER + b"\xff" * 8, "damaged"),
    "deep log": (["replay"], lambda: b'{"type":"open","x":' + b"[" * 500_000 + b"\n", "line 1"),
    "deep rule": ([*REPLAY, "--rules"], lambda: b"match: " + b"[" * 500_000, "32 levels"),
    "aliases": ([*REPLAY, "--profile"], lambda: ALIASES, "100,000 values"),
    "deep config": (["watch", "--check", "--config"], lambda: b"a." * 99_999 + b"a=1", "32 levels"),
}


def bomb():
    return gzip.compress(bytes(16 * MIB))


@pytest.mark.parametrize("name", REFUSED)
def test_refused_in_little_memory(tmp_path, name):
    command, make, why = REFUSED[name]
    (tmp_path / "input").write_bytes(make())
    cli.assert_refused(cli.gpuwarden(*command, tmp_path / "input", prefix=SMALL_MEMORY), why)


def test_an_endless_profile():
    process = cli.gpuwarden(*REPLAY, "--profile", "/dev/zero", prefix=SMALL_MEMORY)
    cli.assert_refused(process, "1 MiB that a profile file may have")


def test_the_most_repetitive_log_is_no_bomb(tmp_path):
    (tmp_path / "log").write_bytes(gzip.compress(CALL * 40_000, 9))
    assert sum(isinstance(record, Ioctl) for record in open_records(tmp_path / "log")) == 40_000


def test_unfinished_calls_are_bounded_and_counted(tmp_path):
    start = CALL.partition(b", 0x7ffd0")[0]
    lines = [b"%d %b <unfinished ...>\n" % (pid, start) for pid in range(1, 4101)]
    (tmp_path / "log").write_bytes(b"".join(lines))
    found = list(open_records(tmp_path / "log"))
    assert sum(isinstance(record, Ioctl) for record in found) == 4096
    assert Loss("unfinished_calls", 4) in found
