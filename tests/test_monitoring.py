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


def queries():
    """By the panel's title, for all nodes and the last five minutes."""
    text = DASHBOARD.read_text().replace("$node", ".*").replace("$__range_s", "300")
    panels = json.loads(re.sub(r"\$__(range|rate_interval)", "5m", text))["panels"]
    return {panel["title"]: target["expr"] for panel in panels for target in panel["targets"]}


def test_the_dashboards_queries_are_valid(tmp_path):
    rules = [{"record": "panel", "expr": query} for query in queries().values()]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    assert f"{len(rules)} rules" in promtool("check", "rules", "--lint=none", tmp_path / "rules")


@pytest.mark.parametrize(
    ("findings", "starts", "count"),
    [
        ("_x8 2 2 2", "_x8 470 470 470", 2),
        ("4x10", "0x10", 0),
        ("4x7 5 5 5", "0x10", 1),
        ("0x5 3 3 0 1 1", "0x7 470 470 470", 4),
    ],
    ids=["before-the-first-scrape", "long-ago", "recent", "around-a-restart"],
)
def test_the_dashboard_counts_the_findings_of_its_range(tmp_path, findings, starts, count):
    series = {
        'gpuwarden_findings_total{instance="a", severity="high"}': findings,
        'process_start_time_seconds{instance="a"}': starts,
    }
    check = {"expr": queries()["High findings"], "eval_time": "10m"}
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [check | {"exp_samples": [{"labels": "{}", "value": count}]}],
    }
    (tmp_path / "test").write_text(json.dumps({"tests": [test]}))
    promtool("test", "rules", tmp_path / "test")


@pytest.mark.parametrize("path", [ALERTS, DASHBOARD], ids=lambda path: path.name)
def test_only_real_metrics_are_queried(path):
    queried = set(re.findall(r"\bgpuwarden_\w+", path.read_text()))
    assert set() < queried <= {metric.name for metric in METRICS}
