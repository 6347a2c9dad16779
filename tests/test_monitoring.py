"""The alert rules and the dashboard, as Debian's promtool reads them."""

import json
import re
import shutil
import subprocess

import pytest

from gpuwarden.daemon.metrics import METRICS
from tests.support import debian
from tests.support.chart import CHART
from tests.support.needs import FIXTURES, ROOT

ALERTS = CHART / "files/alerts.yaml"
DASHBOARD = CHART / "files/dashboard.json"


def promtool(*arguments):
    folder = debian.cached("prometheus", lambda target: debian.unpack(["prometheus"], target))
    command = [folder / "usr/bin/promtool", *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_each_alert_fires_for_its_fault_and_not_on_a_healthy_node(tmp_path):
    names = re.findall(r"- alert: (\w+)", ALERTS.read_text())
    assert f"{len(names)} rules found" in promtool("check", "rules", "--lint-fatal", ALERTS)
    shutil.copy(ALERTS, tmp_path)
    promtool("test", "rules", shutil.copy(FIXTURES / "alert-tests.yaml", tmp_path))
    for path in (FIXTURES / "alert-tests.yaml", ROOT / "docs/deployment.md"):
        assert [name for name in names if name not in path.read_text()] == []


def test_the_dashboards_queries_are_valid(tmp_path):
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [{"record": "panel", "expr": re.sub(r"\$__\w+", "5m", query)} for query in queries]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    assert f"{len(panels)} rules" in promtool("check", "rules", "--lint=none", tmp_path / "rules")


@pytest.mark.parametrize("path", [ALERTS, DASHBOARD], ids=lambda path: path.name)
def test_only_real_metrics_are_queried(path):
    queried = set(re.findall(r"\bgpuwarden_\w+", path.read_text()))
    assert set() < queried <= {metric.name for metric in METRICS}
