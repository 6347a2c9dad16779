"""`gpuwarden inspect`, as a user runs it."""

import contextlib
import gzip
import hashlib
import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support import cli
from tests.support.cli import assert_refused, gpuwarden
from tests.support.gpu_code import CUBIN, SAMPLES, inspect, kernels_of, packed, ptx, sample, wheel
from tests.support.needs import PATIENCE, program


def test_text_lists_kernels_and_then_signals():
    process = gpuwarden("inspect", SAMPLES / "zstd.fatbin")
    assert (process.returncode, process.stderr) == (0, "")
    table, _, signals = process.stdout.partition("unwritten-shared-read:")
    assert "5 cubins for sm_75, sm_80, sm_90a, sm_100f, sm_120" in table
    assert "void shapes::scale<float>(float*, shapes::Box)" in table
    assert "forgets_shared  (PTX, sm_75," in signals
    assert "reverses" not in signals
    assert signals.endswith("14 kernels in 6 images; 5 with a signal.\n")


def test_brief_text_still_says_what_was_not_analysed():
    text = gpuwarden("inspect", "--brief", SAMPLES / "old-lz4.fatbin").stdout
    assert "reverses" not in text
    assert text.endswith("5 with a signal. Not analysed: sm_60.\n")


def test_json_without_root():
    prefix = () if os.geteuid() else cli.AS_NOBODY
    process = gpuwarden("inspect", "--format", "json", SAMPLES / "sm_90a.cubin", prefix=prefix)
    (image,) = json.loads(process.stdout)["images"]
    assert (image["kind"], image["arch"]) == ("cubin", "sm_90a")
    assert image["sha256"] == hashlib.sha256(CUBIN).hexdigest()
    (kernel,) = (each for each in image["kernels"] if each["name"] == "sha256_rounds")
    assert (kernel["analysed"], kernel["signals"]) == (True, ["hash-rounds"])


def test_a_library_alone_and_in_a_wheel(tmp_path):
    source = f'.data\n.incbin "{SAMPLES / "relocatable.fatbin"}"\n'
    link = [program("cc"), "-shared", "-x", "assembler", "-", "-o", tmp_path / "lib.so"]
    subprocess.run(link, input=source, text=True, check=True, capture_output=True)
    library = (tmp_path / "lib.so").read_bytes()
    assert "14 kernels in 1 image" in inspect(tmp_path, library).stdout
    process = inspect(tmp_path, wheel({"ops/lib.so": library, "ops/k.ptx": ptx(), "README": "x"}))
    assert process.returncode == 0
    assert "forgets_local  (sm_90; in ops/lib.so)" in process.stdout
    assert "15 kernels in 2 images" in process.stdout


def test_a_program_without_gpu_code():
    process = gpuwarden("inspect", sys.executable)
    assert process.returncode == 0
    assert process.stdout == f"No NVIDIA GPU code found in {sys.executable}.\n"


def test_output_replaces_a_file_but_never_the_input(tmp_path):
    report = tmp_path / "report"
    report.write_text("old" * 10_000)
    assert inspect(tmp_path, ptx(), "--format", "json", "-o", report).stdout == ""
    assert json.loads(report.read_text())["images"][0]["kind"] == "ptx"
    assert_refused(inspect(tmp_path, ptx(), "-o", tmp_path / "input"), "would destroy it")
    assert (tmp_path / "input").read_bytes() == ptx()


def test_what_was_read_of_a_damaged_file_is_reported(tmp_path):
    process = inspect(tmp_path, sample("relocatable") + packed(CUBIN)[:999], "--format", "json")
    assert_refused(process, "Only part", f"cut off (at byte {len(sample('relocatable')):,})")
    assert len(kernels_of(process)) == 14
    assert len(json.loads(process.stdout)["problems"]) == 1


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (b"", "it is empty"),
        (b"hello\n", "it is not a library"),
        (gzip.compress(CUBIN), "compressed with gzip"),
        (ptx().decode().encode("utf-16"), "UTF-16"),
        (ptx().replace(b".version", b""), "does not start with .version"),
    ],
    ids=["empty", "text", "gzip", "utf-16", "no version"],
)
def test_the_wrong_kind_of_file(tmp_path, data, why):
    assert_refused(inspect(tmp_path, data), why)


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert_refused(gpuwarden("inspect", tmp_path / "absent"), "Cannot read", "absent")
    assert_refused(gpuwarden("inspect", tmp_path), "it is a folder")
    assert_refused(gpuwarden("inspect", tmp_path / "fifo"), "Cannot read", "fifo")


def test_hostile_names_stay_text(tmp_path):
    name = b'\x1b[2J\n\xff\xe2\x80\xae\r[b]"'
    assert len(name) == len(b"forgets_shared")
    data = wheel({"a\x1b[0m\n.so": CUBIN.replace(b"forgets_shared", name), "b\n\x07": ptx()[:-3]})
    process = inspect(tmp_path, data)
    assert_refused(process, r"in b\n\x07")
    assert process.stdout.replace("\n", "").isprintable()
    assert r'\x1b[2J\n\xff\u202e\r[b]"  (sm_90a; in a\x1b[0m\n.so)' in process.stdout
    names = [each["name"] for each in kernels_of(inspect(tmp_path, data, "--format", "json"))]
    assert '\x1b[2J\n\\xff\u202e\r[b]"' in names


def test_a_long_name_is_cut(tmp_path):
    (kernel,) = kernels_of(inspect(tmp_path, ptx(name="k" * 100_000), "--format", "json"))
    assert kernel["name"] == "k" * 16_384


def test_a_large_file_has_a_progress_bar_on_a_terminal(tmp_path):
    assert inspect(tmp_path, bytes(20 << 20) + CUBIN).stderr == ""
    ours, theirs = pty.openpty()
    command = [*cli.GPUWARDEN, "inspect", "-o", tmp_path / "report", tmp_path / "input"]
    shown = b""
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while piece := terminal.read(4096):
                shown += piece
        assert process.wait(PATIENCE) == 0
    assert b"Inspecting" in shown
    assert b"100%" in shown
