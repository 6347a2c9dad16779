import sys

import pytest

from tests.support import cli
from tests.support.needs import PATIENCE
from tests.support.rules import HEAD

pytestmark = [pytest.mark.kernel, pytest.mark.host_only]

# After its opens it makes no event, and ends only when the report has counted them all.
WORKLOAD = f"""
import json, pathlib, sys, time
for _ in range(50):
    open("/dev/full").close()
for _ in range({PATIENCE}):
    lines = pathlib.Path(sys.argv[1]).read_text().split("\\n")[:-1]
    if sum(json.loads(line).get("count", 0) for line in lines) == 50:
        sys.exit(0)
    time.sleep(0.2)
sys.exit("no count came")
"""


def test_a_quiet_node_gives_its_count_and_a_replay_agrees(tmp_path):
    rules, output, capture = (tmp_path / name for name in ("r.yaml", "out", "capture"))
    rules.write_text(HEAD + "events: [driver.open]\nrepeats: {every: 1s}")
    options = ("--rules", rules, "--format", "jsonl", "--output", output, "--record", capture)
    workload = (sys.executable, "-c", WORKLOAD, output)
    process = cli.gpuwarden("run", *cli.STAND_IN, *options, "--", *workload)
    assert process.returncode == 0, process.stderr
    first, *counts = findings = cli.Report(output.read_text()).findings
    assert {finding["repeat_of"] for finding in counts} == {first["id"]}
    assert cli.replay(capture, "--rules", rules).findings == findings
