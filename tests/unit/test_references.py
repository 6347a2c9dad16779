import re
import subprocess
import sys

from tests.support.needs import ROOT

REFERENCE = ROOT / "docs/reference"


def test_the_references_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/make-references", tmp_path], check=True)
    stale = [
        made.name
        for made in (tmp_path / "events.md", tmp_path / "rules.md")
        if made.read_text() != (REFERENCE / made.name).read_text()
    ]
    assert not stale, "Run .venv/bin/python scripts/make-references"


def test_each_file_of_a_rule_is_in_the_reference():
    files = (ROOT / "src/gpuwarden/rules").glob("*.yaml")
    ids = {id for file in files for id in re.findall(r"^id: (.+)", file.read_text(), re.MULTILINE)}
    assert ids == set(re.findall(r"^### (.+)", (REFERENCE / "rules.md").read_text(), re.MULTILINE))
