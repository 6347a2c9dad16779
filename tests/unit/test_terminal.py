"""How the command line behaves in a shell: progress, completion, pipes and start-up."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwarden.session.analysis import ReportFormat
from tests.support import cli, scenes
from tests.support.needs import FIXTURES, PATIENCE
from tests.support.terminal import COLOUR, terminal

CAPTURE = FIXTURES / "capture-v1.capture"
# Any file counts as long.
IMPATIENT = [
    sys.executable,
    "-c",
    "from gpuwarden import cli; from gpuwarden.outputs import progress; "
    "progress.DELAY_SECONDS = 0; cli.main()",
]
ERASES_LINE, SHOWS_CURSOR = "\x1b[2K", "\x1b[?25h"


def test_the_bar_makes_way_for_the_findings():
    with terminal(*IMPATIENT, "replay", CAPTURE, NO_COLOR="1") as screen:
        assert screen.finish() == 0
    bar, _, after = screen.raw.rpartition(ERASES_LINE)
    assert "capture-v1.capture" in bar
    assert "100%" in bar
    assert SHOWS_CURSOR in bar
    assert after.replace("\r\n", "\n") == cli.gpuwarden("replay", CAPTURE).stdout
    assert not COLOUR.search(screen.raw)


def test_no_bar_beside_a_pager_or_in_a_log(tmp_path):
    with terminal(*IMPATIENT, "replay", CAPTURE, stdout=subprocess.PIPE) as screen:
        assert (screen.finish(), screen.raw) == (0, "")
    logged = cli.gpuwarden("replay", CAPTURE, "-o", tmp_path / "out", command=IMPATIENT)
    assert (logged.returncode, logged.stderr) == (0, "")


def test_bash_completes_commands_options_and_values():
    script = """
    eval "$(_GPUWARDEN_COMPLETE=source_bash gpuwarden)"
    for line in "rep" "report --cont" "replay --fail-on cr"; do
        COMP_WORDS=(gpuwarden $line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        (_gpuwarden_completion gpuwarden; echo "${COMPREPLY[@]}")
    done
    """
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    answers = subprocess.check_output(["bash", "-c", script], env=environment, text=True)
    assert answers.splitlines() == ["replay report", "--container", "critical"]


@pytest.mark.parametrize("arguments", [["--version"], ["report", CAPTURE]], ids=["typer", "sink"])
def test_a_closed_pipe_ends_it_quietly(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        command = [*cli.GPUWARDEN, *arguments]
        process = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, timeout=PATIENCE)
    assert (process.returncode, process.stderr) == (141, b"")


def test_a_command_imports_no_other_commands_machinery():
    listing = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); "
        "from gpuwarden.cli import main; main()"
    )
    process = cli.gpuwarden("replay", CAPTURE, command=[sys.executable, "-c", listing])
    imported = set(process.stderr.split())
    assert "gpuwarden.cli.replay" in imported
    assert not imported & {"gpuwarden.cli.audit", "jinja2", "textual", "rich.progress", "httpx"}


@pytest.fixture(scope="module")
def hostile(folder):
    return scenes.save(folder / "hostile.capture", scenes.incident(**scenes.HOSTILE_NAMES))


def assert_stays_text(text):
    assert all(character.isprintable() for character in text.replace("\n", ""))
    assert not any(line.startswith("[blink]") for line in text.split("\n"))


def test_hostile_names_stay_text_in_the_text(hostile):
    text = cli.gpuwarden("replay", hostile, "--events").stdout
    assert_stays_text(text)
    for field in set(scenes.NAMES) - {"node"}:
        assert f"{field}={scenes.HOSTILE_AS_SHOWN}" in text


def test_hostile_names_stay_text_in_stored_findings(hostile, tmp_path):
    store = scenes.store(tmp_path / "findings.db", cli.replay(hostile).findings)
    text = cli.gpuwarden("findings", "--store", store).stdout
    assert_stays_text(text)
    assert f"image={scenes.HOSTILE_AS_SHOWN}" in text


@pytest.mark.parametrize(
    "format", [format for format in ReportFormat if format != ReportFormat.TEXT]
)
def test_hostile_names_stay_strings_in_json(hostile, format):
    output = cli.gpuwarden("replay", hostile, "--format", format).stdout
    lines = [json.loads(line) for line in output.split("\n")[:-1]]
    assert "\x1b" not in output
    # Formats whose receivers paste fields into chat messages spell the escapes out.
    spellings = (json.dumps(f"pod={name}") for name in (scenes.HOSTILE, scenes.HOSTILE_AS_SHOWN))
    assert any(spelling in json.dumps(lines) for spelling in spellings)
