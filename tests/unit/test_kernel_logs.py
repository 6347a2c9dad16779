"""Xids in saved kernel logs."""

import json
import re
import subprocess
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwarden.host.xid_lines import XidLines
from gpuwarden.model.errors import UserError
from gpuwarden.sources.detect import open_records
from gpuwarden.sources.log_prefixes import parse_line
from tests.support import cli
from tests.support.analysis import Analysed
from tests.support.needs import ROOT, program

SAMPLE = ROOT / "tests/fixtures/kernel.log"
TEXT = (
    "Ch 00000010, intr 00000000. MMU Fault: ENGINE CE2 HUBCLIENT_CE0 faulted @ 0x7f00_00201000. "
    "Fault is of type FAULT_PTE ACCESS_TYPE_VIRT_READ"
)
XID = f"NVRM: Xid (PCI:0000:0a:00): 31, pid=42, name=job, {TEXT}"
NOON = datetime(2025, 3, 4, 12, tzinfo=UTC)


@pytest.fixture
def read(tmp_path, monkeypatch):
    def analysed(*lines):
        (tmp_path / "log").write_text("".join(f"{line}\n" for line in lines))
        return Analysed(open_records(tmp_path / "log"))

    monkeypatch.setenv("TZ", "EET-2")
    time.tzset()
    yield analysed
    monkeypatch.undo()
    time.tzset()


def journal_entry(message, **fields):
    usual = {"__REALTIME_TIMESTAMP": "1741089600000000", "_TRANSPORT": "kernel"}
    return json.dumps(usual | {"MESSAGE": message} | fields)


def test_replay_reports_a_log():
    report = cli.replay(SAMPLE, "--fail-on", "high", status=3)
    assert [(f["rule"], f["severity"]) for f in report.findings] == [
        *[("gpu-application-fault", "low")] * 2,
        ("gpu-unavailable", "high"),
    ]
    _, stopped, fault, lost = report.events("gpu.xid")
    assert (stopped["xid"], stopped["caused_by"], stopped["process"]["comm"]) == (43, 13, "train")
    assert (fault["address"], fault["access"], fault["time"]) == (
        "0x7f1234600000",
        "VIRT_WRITE",
        None,
    )
    uuid = "GPU-00112233-4455-6677-8899-aabbccddeeff"
    assert fault["gpu"] == {"minor": None, "uuid": uuid, "gpu_instance": 2, "compute_instance": 0}
    assert (lost["gpu"], lost["pci"], lost["process"]["pid"]) == (None, "0000:5e:00", None)


@pytest.mark.parametrize(
    ("prefix", "when", "host"),
    [
        ("", None, None),
        ("[   12.345678] ", None, None),
        ("[   12.345678][ T4211] ", None, None),
        ("[   12.345678 <    0.000012>] ", None, None),
        ("<4>[   12.345678] ", None, None),
        ("4,1833,12345678,-;", None, None),
        ("[Mar 4 14:00] ", None, None),
        ("[  +0.000012] ", None, None),
        ("[Di Mär  4 14:00:00 2025] ", None, None),
        ("\x1b[32m[   12.345678] \x1b[0m", None, None),
        ("[Tue Mar  4 14:00:00 2025] ", NOON, None),
        ("2025-03-04T13:00:00,000000+01:00 ", NOON, None),
        ("kern  :warn  : 2025-03-04T12:00:00,000000+00:00 ", NOON, None),
        ("kernel: ", None, None),
        ("Mar 04 14:00:00 gpu-1 kernel: ", None, "gpu-1"),
        ("Mär 04 14:00:00.000123 gpu-1 kernel: ", None, "gpu-1"),
        ("Mar  4 14:00:00 gpu-1 kernel: [   12.345678] ", None, "gpu-1"),
        ("Mar  4 14:00:00 gpu-1 kern.warn kernel: [   12.345678] ", None, "gpu-1"),
        ("[   12.345678] gpu-1 kernel: ", None, "gpu-1"),
        ("2025-03-04T07:00:00-0500 gpu-1 kernel: ", NOON, "gpu-1"),
        ("2025-03-04T12:00:00.000000+00:00 GPU kernel: [   12.345678] ", NOON, "GPU"),
        ("Tue 2025-03-04 12:00:00 UTC gpu-1 kernel: ", NOON, "gpu-1"),
        ("Tue 2025-03-04 14:00:00 EET gpu-1 kernel: ", NOON, "gpu-1"),
        ("Tue 2025-03-04 16:00:00 +04 gpu-1 kernel: ", NOON, "gpu-1"),
        ("1741089600.000000 gpu-1 kernel: ", NOON, "gpu-1"),
        ("<4>1 2025-03-04T12:00:00Z gpu-1 kernel - - - ", NOON, "gpu-1"),
        ("    [   12.345678] ", None, None),
        ("[   12.345678] kernel: ", None, None),
        ("[   12.345678 <    1.000000 >] gpu-1 kernel: ", None, "gpu-1"),
        ("107:[   12.345678] ", None, None),
        ("kern.log:17:Mar  4 14:00:00 gpu-1 kernel: ", None, "gpu-1"),
        ("/var/log/syslog:2025-03-04T12:00:00.000000+00:00 gpu-1 kernel: ", NOON, "gpu-1"),
        ("gpu-1: [Tue Mar  4 14:00:00 2025] ", NOON, "gpu-1"),
        ("> > [   12.345678] ", None, None),
        ("\0\0\0Mar  4 14:00:00 gpu-1 kernel: ", None, "gpu-1"),
        ("9999-99-99T12:00:00Z ", None, None),
    ],
)
def test_every_prefix_gives_the_same_xid(read, prefix, when, host):
    (event,) = read(prefix + XID).events
    assert (event.xid, event.process.pid, event.process.comm, event.text) == (31, 42, "job", TEXT)
    assert (event.time, event.host, event.address) == (when, host, "0x7f0000201000")


def test_journal_json_with_a_name_that_is_not_text(read):
    message = list(XID.encode().replace(b"job", b"\xff\nb"))
    (event,) = read(journal_entry(message, _HOSTNAME="gpu-1")).events
    assert (event.time, event.host, event.process.comm) == (NOON, "gpu-1", r"\xff\x0ab")


def test_a_line_pasted_from_a_web_page(read):
    (event,) = read(f"[   12.345678] {XID}".replace(" ", "\N{NO-BREAK SPACE}")).events
    assert (event.xid, event.process.pid, event.text) == (31, 42, TEXT)


def test_a_line_that_grep_has_coloured_or_a_message_has_indented(read):
    coloured = XID.replace("Xid", "\x1b[01;31m\x1b[KXid\x1b[m\x1b[K")
    events = read("We saw:", f"[   12.345678] {coloured}", f"    [   13.345678] {XID}").events
    assert [(event.xid, event.text) for event in events] == [(31, TEXT)] * 2


@pytest.mark.parametrize("options", [[], ["--decode"]])
def test_json_from_the_real_dmesg_whole_or_cut(read, tmp_path, options):
    def as_json(line):
        (tmp_path / "raw").write_text("<6>[    1.000000] usb 1-1: new\n" * 2 + f"<4>{line}\n")
        command = [program("dmesg"), "--file", tmp_path / "raw", "--json", *options]
        return subprocess.check_output(command, text=True).splitlines()

    lines = as_json(f"[   12.345678] {XID}")
    for log in (lines, lines[:-3], [f"{line}\r" for line in lines]):
        (event,) = read(*log).events
        assert (event.xid, event.process.pid, event.address) == (31, 42, "0x7f0000201000")
    assert "doubtful_xid_lines" in read(*lines[:-4], lines[-4][:-9]).summary.losses
    assert read(*as_json("[    2.000000] usb 1-1: gone")).events == []


def test_the_journals_indented_json(read):
    entries = (json.loads(journal_entry(message)) for message in (XID, list(XID.encode())))
    events = read(
        *(json.dumps(each, indent="\t", separators=(",", " : ")) for each in entries)
    ).events
    assert [(event.time, event.text) for event in events] == [(NOON, TEXT)] * 2


@pytest.mark.parametrize("order", [1, -1])
def test_slow_faults_are_no_burst_in_either_order(read, order):
    lines = [f"[{30 * n}.000000] " + XID.replace("00201000", f"002{n:02}000") for n in range(20)]
    assert {event.kind for event in read(*lines[::order]).events} == {"gpu.xid"}


def test_a_zone_that_was_assumed_is_said(read):
    assert "no zone" in " ".join(read(f"[Tue Mar  4 14:00:00 2025] {XID}").summary.coverage.notes)


@pytest.mark.parametrize(
    "line",
    [
        f"Mar  4 14:00:00 gpu-1 tenant[7]: {XID}",
        f"Mar  4 14:00:00 gpu-1 tenant: gpu-1 kernel: {XID}",
        f"Mar  4 14:00:00 gpu-1 user.warn kernel: {XID}",
        f"[   12.345678] a[7]: segfault at 0 ip 0 sp 0 error 4 in {XID}",
        f"               {XID}",
        f"               [   12.345678] {XID}",
        f"log:               [   12.345678] {XID}",
        f"gpu-1:                [   12.345678] {XID}",
        f"gpu-1: Mar  4 14:00:00 gpu-1 tenant: [   12.345678] {XID}",
        f"daemon:notice: [   12.345678] {XID}",
        json.dumps({"pri": 12, "time": 12.345678, "msg": XID}),
        json.dumps({"fac": "user", "pri": "warn", "time": 12.345678, "msg": XID}),
        json.dumps({"pri": 4, "time": 12.345678, "msg": f"a[7]: segfault in x\n{XID}"}),
        f"user  :warn  : [   12.345678] {XID}",
        f"<12>[   12.345678] {XID}",
        f"12,1833,12345678,-;{XID}",
        journal_entry(XID, _TRANSPORT="syslog", SYSLOG_IDENTIFIER="kernel"),
        journal_entry(XID, SYSLOG_FACILITY="1"),
        "[   12.345678] NVRM: Xid (PCI:0000:0a:00): 11",
    ],
)
def test_lines_that_are_not_the_drivers_are_counted_and_left_out(read, line):
    result = read(*["[    1.000000] usb 1-1: new device"] * 2, line)
    assert result.events == []
    assert result.summary.losses == {"doubtful_xid_lines": 1}
    assert "line 3" in result.summary.coverage.notes[-1]


PIECES = [", ", ",", "pid=1", "name=", "Ch ", "): 79", " ", "x", r"\x0a", "<unknown>", "@ 0x1_"]
NAMES = st.lists(st.sampled_from(PIECES)).map("".join).filter(lambda name: len(name) <= 15)


@given(NAMES)
def test_a_name_changes_no_other_field(name):
    xid = XidLines().read(XID.replace("job", name), None, None)
    assert (xid.xid, xid.pid, xid.pci, xid.name, xid.text) == (31, 42, "0000:0a:00", name, TEXT)


@given(st.text(), st.sampled_from(["", "[", "{", "<4>", "1741089600.0", "Mar  4 14:00:00 "]))
def test_any_line_can_be_parsed(text, start):
    line = parse_line(start + text)
    assert line.time is None or 0 <= line.time < 2**63


def test_a_healthy_log_is_silent_and_prose_is_no_log(read):
    assert read("[    0.000000] Linux version 6.1.0", "[    1.000000] NVRM: loading").events == []
    assert read("Mar  4 14:00:00 gpu-1 cron[7]: done").source.kind == "kernel_log"
    with pytest.raises(UserError, match="or a kernel log"):
        read("Dear all,", "we saw an Xid")
    with pytest.raises(UserError, match="layout that is not read"):
        read("Dear all,", f"we saw {XID}")


def test_every_recorded_spelling_is_read(read, data):
    for path in sorted((data / "recordings/xid").iterdir()):
        lines = [line.rpartition("\t")[2] for line in path.read_text().splitlines()]
        expected = [
            (int(re.search(r"\): (\d+),", line)[1]), pid and int(pid[1]))
            for line in lines
            if "NVRM: Xid" in line
            for pid in [re.search(r"pid=(\d+)", line)]
        ]
        for result in (read(*lines), Analysed(open_records(path))):
            assert [(event.xid, event.process.pid) for event in result.events] == expected != []


def test_a_recorded_bug_is_one_low_finding_and_a_recorded_hang_is_medium(data):
    bug, hang = (
        Analysed(open_records(data / f"recordings/xid/dmesg-{name}.log")).findings
        for name in ("decode-iso-xid13-43", "ctime-xid119")
    )
    assert [(finding.severity, finding.process.pid) for finding in bug] == [("low", 2924364)]
    assert {(f.rule, f.severity) for f in hang} == {("gpu-firmware-error", "medium")}
