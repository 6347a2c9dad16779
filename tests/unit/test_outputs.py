import os
import pty
import subprocess
from datetime import datetime

import pytest

from gpuwarden.outputs.escape import printable
from tests.support import cli, scenes
from tests.support.needs import FIXTURES

CAPTURE = FIXTURES / "capture-v1.capture"
# Programs depend on these names. They may be added to, and never changed.
FIELDS = {
    "event": "kind time process container gpu count",
    "finding": "id rule severity action message time process container evidence",
    "summary": "events findings dropped coverage",
    "driver.ioctl": "name class control status params",
    "hook.library_load": "path",
    "hook.file_open": "path",
    "gpu.module_load": "sha256 reason kernels",
}


def test_json_lines_have_the_promised_fields():
    report = cli.replay(CAPTURE)
    for line in report.lines:
        promised = f"schema_version node {FIELDS[line['type']]} {FIELDS.get(line.get('kind'), '')}"
        assert set(promised.split()) <= set(line)
    finding = report.findings[0]
    assert datetime.fromisoformat(finding["time"]).tzinfo
    assert {"pid", "comm", "exe"} <= set(finding["process"])
    assert {"id", "image", "pod", "namespace"} <= set(finding["container"])
    assert (
        len({f["id"] for f in report.findings})
        == len(report.findings)
        == report.summary["findings"]
    )


def test_the_summary_counts_events_that_are_not_shown():
    quiet = cli.Report(cli.gpuwarden("replay", CAPTURE, "--format=jsonl").stdout)
    assert (quiet.events(), quiet.summary) == ([], cli.replay(CAPTURE).summary)


def test_text_tells_the_story_and_breaks_no_path():
    text = cli.gpuwarden("replay", CAPTURE, env=os.environ | {"COLUMNS": "20"}).stdout
    for phrase in ("CRITICAL", "pod research/train-0", "/tmp/example/hostile/rootfs/libmarker.so"):
        assert phrase in text
    assert "  next  " in text
    assert "\x1b" not in text


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(no_color, coloured):
    ours, theirs = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    with subprocess.Popen([*cli.GPUWARDEN, "replay", CAPTURE], stdout=theirs, env=environment):
        os.close(theirs)
        start = os.read(ours, 100)
        os.close(ours)
    assert (b"\x1b[" in start) == coloured


def test_only_what_could_mislead_a_terminal_is_escaped():
    assert printable("é 模型\x1b]0;\x07\r\x9b\u202e") == r"é 模型\x1b]0;\x07\r\x9b\u202e"


def test_json_lines_are_printable_ascii_and_decode_to_the_exact_name(tmp_path):
    name = "\x9b2J\x7f\x85\u2028\u202e\u00e9\U0001f600"
    capture = scenes.save(tmp_path / "capture", scenes.incident(comm=name, node=name))
    text = cli.gpuwarden("replay", capture, "--format=jsonl", "--events").stdout
    assert text.isascii()
    assert text.replace("\n", "").isprintable()
    named = {(event["node"], event["process"]["comm"]) for event in cli.Report(text).events()}
    assert (name, name) in named
