"""Captures: the stored format, and files that are not whole or not captures at all."""

import gzip
import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest

from gpuwarden.model.errors import UserError
from gpuwarden.model.records import End
from gpuwarden.sources import capture
from gpuwarden.sources.detect import open_records
from tests.support import cli, gpu_images
from tests.support.needs import FIXTURES

V1 = FIXTURES / "capture-v1.capture"
WHOLE = V1.read_bytes()


def read_until_error(path):
    found = []
    with pytest.raises(UserError) as error:
        found.extend(open_records(path))
    return found, str(error.value)


def test_a_version_1_capture_opens_whole():
    report = cli.replay(V1)
    hook, write = (f for f in report.findings if f["severity"] in ("critical", "high"))
    assert (hook["node"], hook["rule"]) == ("example", "hook-runs-container-content")
    assert (hook["container"]["id"], hook["container"]["pod"]) == ("hostile", "train-0")
    assert (hook["id"], write["id"]) == ("d67e5e752aa9569399d28570", "a28d8d51def7b2aa8eabe8a3")
    assert write["evidence"][0]["params"]["block"]["offset"] == 0x1000
    (load,) = report.events("gpu.module_load")
    assert load["sha256"] == hashlib.sha256(gpu_images.PTX).hexdigest()


def as_stored(value, stored):
    """The value, with only the fields that the fixture knows: later ones may be added."""
    if isinstance(value, msgspec.Struct):
        return {name: as_stored(getattr(value, name), stored[name]) for name in stored}
    if isinstance(value, list | tuple):
        return [as_stored(*pair) for pair in zip(value, stored, strict=True)]
    if isinstance(value, dict):
        return {str(key): item for key, item in value.items()}
    return value.decode() if isinstance(value, bytes) else value


def test_every_kind_of_record_keeps_each_field_in_its_place():
    path = FIXTURES / "capture-v1-every-record.capture"
    stored = map(json.loads, path.with_suffix(".jsonl").read_text().splitlines())
    for record, (tag, fields) in zip(open_records(path), stored, strict=True):
        assert (record.__struct_config__.tag, as_stored(record, fields)) == (tag, fields)


def test_a_cut_anywhere_yields_every_whole_record_first(tmp_path):
    records, ends, position = list(open_records(V1)), [], len(capture.HEADER)
    while position < len(WHOLE):
        position += 8 + int.from_bytes(WHOLE[position : position + 4], "little")
        ends.append(position)
    for size in range(1, len(WHOLE)):
        (tmp_path / "cut").write_bytes(WHOLE[:size])
        found, message = read_until_error(tmp_path / "cut")
        assert found == records[: sum(end <= size for end in ends)]
        assert "cut off" in message


def test_a_cut_capture_gives_findings_then_a_summary_then_the_error(tmp_path):
    (tmp_path / "cut").write_bytes(WHOLE[:-20])
    report = cli.replay(tmp_path / "cut", "--fail-on", "low", status=2)
    cli.assert_refused(report.process, "cut off after")
    assert report.findings == cli.replay(V1).findings
    assert "incomplete" in report.notes


def test_a_cut_gzip_loses_only_its_end(tmp_path):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(WHOLE)[:-60])
    found, message = read_until_error(tmp_path / "cut.gz")
    assert found == list(open_records(V1))[: len(found)]
    assert len(found) > 15
    assert "cut off" in message


def test_a_changed_byte_is_noticed(tmp_path):
    (tmp_path / "changed").write_bytes(WHOLE.replace(b"libmarker", b"libmarkex", 1))
    assert "damaged" in read_until_error(tmp_path / "changed")[1]


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"", "is empty"),
        (gzip.compress(b""), "is empty"),
        (b"\x7fELF" + bytes(99), "is not a gpuwarden capture"),
        (b"Dear diary,\n", "is not a gpuwarden capture"),
        (b'{"schema_version":1,"type":"summary"}\n', "is a report"),
        (b"\x1f\x8bnonsense that is long enough", "gzip"),
        (capture.MAGIC + b"\x09\0\0\0", "format 9"),
        (capture.HEADER + b"\xff" * 8, "damaged"),
        (capture.HEADER + capture.frame(End()) * 2, "goes on after"),
    ],
    ids=range(9),
)
def test_bad_files(tmp_path, content, phrase):
    (tmp_path / "file").write_bytes(content)
    cli.assert_refused(cli.gpuwarden("replay", tmp_path / "file"), phrase, str(tmp_path / "file"))


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (("replay", "/no/such\nfile"), "no such file"),
        (("replay", "/"), "is a directory"),
        (("replay", V1, "--driver-version", "new"), "580.126.20"),
        (("replay", V1, "--output", "/no/such/report"), "Cannot write"),
        (("replay", V1, "--output", "/dev/full"), "no space left"),
        (("replay", V1, "--rules", "/no/rules"), "Cannot read the rules"),
        (("run", "no-such-command"), "not found"),
        (("run", "--device", "gpu=/dev/null", "true"), "NAME=PATH"),
        (("run", "--device", "nvidiactl=/etc/passwd", "true"), "not a character device"),
        (("run", "--output", "/tmp/same", "--record", "/tmp/../tmp/same", "true"), "twice"),
        (("watch", "--cgroup", "/etc"), "cgroup v2"),
    ],
)
def test_bad_usage(arguments, phrase):
    cli.assert_refused(cli.gpuwarden(*arguments), phrase)


def test_the_input_is_never_overwritten(tmp_path):
    (tmp_path / "capture").write_bytes(WHOLE)
    (tmp_path / "link").symlink_to("capture")
    cli.assert_refused(cli.gpuwarden("replay", tmp_path / "capture", "-o", tmp_path / "link"))
    assert (tmp_path / "capture").read_bytes() == WHOLE


def test_a_rule_file_is_never_overwritten_and_a_looping_one_is_named(tmp_path):
    rule = Path(shutil.copy(FIXTURES / "rules-v1.yaml", tmp_path))
    cli.assert_refused(cli.gpuwarden("replay", V1, "--rules", tmp_path, "-o", rule), "twice")
    assert rule.read_bytes() == (FIXTURES / "rules-v1.yaml").read_bytes()
    (tmp_path / "loop.yaml").symlink_to("loop.yaml")
    cli.assert_refused(cli.gpuwarden("replay", V1, "--rules", tmp_path), "loop.yaml")


def test_a_pipe_can_be_read_and_a_closed_one_ends_quietly():
    command = [*cli.GPUWARDEN, "replay", "/dev/stdin"]
    assert b"CRITICAL" in subprocess.run(command, input=WHOLE, capture_output=True).stdout
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        process.stdout.close()
        assert process.communicate(WHOLE)[1] == b""
    assert process.returncode == 141
