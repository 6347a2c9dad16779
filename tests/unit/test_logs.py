"""The text formats, in the spellings that their tools produce."""

import re
import subprocess
from collections import Counter

import pytest

from gpuwarden.model.errors import UserError
from gpuwarden.model.records import Ioctl, Loss
from gpuwarden.sources.detect import open_records
from tests.support import cli, ioctls
from tests.support.analysis import Analysed
from tests.support.needs import ROOT, program
from tests.support.programs import compiled

OPEN = 'openat(AT_FDCWD, "/dev/nvidiactl", O_RDWR) = 3\n'
CALL = "ioctl(3, _IOC(_IOC_READ|_IOC_WRITE, 0x46, 0x2a, 0x20), 0x7ffd0) = 0\n"
ENTRY = '{"type":"ioctl","dev":"/dev/nvidia0","req":"0x29","before":"00","after":"00","ret":0}\n'


def calls_in(tmp_path, text, encoding="utf-8"):
    (tmp_path / "log").write_bytes(text.encode(encoding))
    return [record for record in open_records(tmp_path / "log") if isinstance(record, Ioctl)]


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-f",
        "-tt -T",
        "-f -ttt",
        "-r",
        "-y",
        "-yy -f",
        "-i -n",
        "-X raw",
        "-X verbose",
        "-f -Y",
        "-C",
    ],
)
def test_real_strace(tmp_path, options):
    (tmp_path / "nvidia1").touch()
    workload = [compiled("sender"), tmp_path / "nvidia1", *ioctls.free(1)]
    workload += ioctls.control(1, 2, how="thread" if "-f" in options else "dup")
    subprocess.run(
        [program("strace"), *options.split(), "-o", tmp_path / "log", *workload], check=True
    )
    calls = [record for record in open_records(tmp_path / "log") if isinstance(record, Ioctl)]
    assert [(call.device, call.request, call.result) for call in calls] == [
        ("nvidia1", ioctls.FREE, -25),
        ("nvidia1", ioctls.CONTROL, -25),
    ]
    assert (calls[0].time is not None) == ("-ttt" in options)


@pytest.fixture(scope="module")
def chatty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chatty")
    for name in ("nvidiactl", "nvidia-uvm"):
        (folder / name).touch()
    source = ROOT / "tests/programs/chatty.c"
    subprocess.run([program("cc"), "-pthread", "-o", folder / "chatty", source], check=True)

    def traced(options):
        """What `strace ... 2> log` saves: the calls and the program's talk, mixed."""
        command = [program("strace"), *options.split(), folder / "chatty", folder]
        return subprocess.run(command, capture_output=True, check=True).stderr

    return traced


def tally(calls):
    return Counter((call.device, call.request, call.result) for call in calls)


def sent_by(threads):
    """chatty.c has 24 rounds, and a plain file answers each call with ENOTTY."""
    return {("nvidiactl", 0xC020462A, -25): 24 * threads, ("nvidia-uvm", 0x21, -25): 24 * threads}


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-ttt -T",
        "-f",
        "-f -tt -T -y",
        "-f -r -i -n -Y -yy",
        "-f -e trace=openat,close,ioctl",
        "-f -e raw=ioctl",
        "-f -X raw",
        "-f -xx",
        "-f -xx -y -s 200",
        "-f -C -o /dev/stderr",
    ],
)
def test_real_strace_mixed_with_the_programs_output(tmp_path, chatty, options):
    calls = calls_in(tmp_path, chatty(options).decode())
    assert tally(calls) == sent_by(4 if "-f" in options else 1)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: re.sub(r"(?m)^", "Dec 25 09:00:00 node strace[12]: ", text),
        lambda text: re.sub(r"(?m)^", "2026-12-25T09:00:00.123456789Z ", text),
        lambda text: text.replace("ioctl", "\x1b[33mioctl\x1b[0m"),
        lambda text: f"$ strace -f ./chatty\n{text}$ ",
    ],
    ids=["crlf", "journal", "kubectl", "colour", "pasted"],
)
def test_real_strace_as_other_tools_pass_it_on(tmp_path, chatty, saved):
    assert tally(calls_in(tmp_path, saved(chatty("-f -tt").decode()))) == sent_by(4)


def test_standard_input(chatty):
    report = cli.replay("-", input=chatty("-f").decode())
    assert report.summary["events"]["driver.ioctl"] == sum(sent_by(4).values())
    cli.assert_refused(cli.gpuwarden("replay", "-"), "Standard input is empty")


def test_a_bare_pid_after_the_programs_output(tmp_path):
    start = CALL.partition(", 0x7ffd0")[0]
    text = (
        f"7  {OPEN}8  {start} <unfinished ...>\nloading9  {start} <unfinished ...>\n"
        " 3/7 8  <... ioctl resumed>, 0) = -1 EINVAL (x)\n9  <... ioctl resumed>, 0) = 0\n"
    )
    assert [(call.pid, call.result) for call in calls_in(tmp_path, text)] == [(8, -22), (9, 0)]


def test_a_call_in_the_text_of_a_write_is_none(tmp_path):
    quoted = f'write(1, "{CALL.strip()}", 70) = 70\n'
    assert len(calls_in(tmp_path, OPEN + quoted + "[pid 5] " + quoted + CALL)) == 1


def test_uvm_is_known_by_its_first_call_when_opens_are_not_traced(tmp_path):
    requests = ["_IOC(_IOC_NONE, 0, 0x1, 0x3000)", "_IOC(_IOC_NONE, 0, 0x25, 0)", "FIBMAP"]
    text = "".join(f"ioctl({fd}, {request}, 0) = 0\n" for request in requests for fd in (8, 8))
    assert [call.number for call in calls_in(tmp_path, text)[::2]] == [0x30000001, 0x25, 1]


def test_interrupted_calls_are_joined_and_those_that_never_return_are_kept(tmp_path):
    start = CALL.removesuffix(") = 0\n")
    text = (
        f"[pid 7] {OPEN}[pid 8] {start} <unfinished ...>\n[pid 9] {start} <unfinished ...>\n"
        "[pid 8] <... ioctl resumed>) = -1 EINVAL (Invalid argument)\n"
    )
    assert [(call.pid, call.result) for call in calls_in(tmp_path, text)] == [(8, -22), (9, None)]


def test_a_reused_descriptor_is_no_longer_the_drivers(tmp_path):
    text = f'{OPEN}{CALL}close(3) = 0\nopenat(AT_FDCWD, "/dev/fb0", O_RDWR) = 3\n{CALL}'
    assert len(calls_in(tmp_path, text)) == 1


@pytest.mark.parametrize("text", [OPEN + CALL, ENTRY])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_files_that_passed_through_other_systems(tmp_path, text, encoding, line_end):
    assert len(calls_in(tmp_path, (text * 2).replace("\n", line_end).rstrip(), encoding)) == 2


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (ENTRY + ENTRY + ENTRY[:40], "cut off in line 3"),
        (ENTRY + "oops\n" + ENTRY, "line 2 is neither"),
        (OPEN + CALL + CALL + CALL[:30], "cut off in line 4"),
    ],
)
def test_a_fault_is_named_after_all_good_lines_are_read(tmp_path, text, phrase):
    (tmp_path / "log").write_text(text)
    found = []
    with pytest.raises(UserError, match=phrase):
        found.extend(open_records(tmp_path / "log"))
    assert sum(isinstance(record, Ioctl) for record in found) == 2


def test_a_logs_minus_one_is_no_errno(tmp_path):
    (event,) = Analysed(calls_in(tmp_path, ENTRY.replace('"ret":0', '"ret":-1'))).events
    assert (event.outcome, event.error) == ("failed", None)


def test_an_endless_line_is_counted_and_passed_over(tmp_path):
    assert len(calls_in(tmp_path, CALL + "x" * (3 << 20) + "\n" + CALL)) == 2
    assert Loss("overlong_lines", 1) in open_records(tmp_path / "log")
