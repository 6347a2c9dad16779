"""Runs the daemon: for real on a cgroup of the test's own, or its services in this process."""

import contextlib
import json
import re
import subprocess
import urllib.error
import urllib.request
from datetime import UTC, datetime
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from gpuwarden.model.findings import Finding, Severity
from gpuwarden.model.identity import Process
from gpuwarden.store.reader import Query, StoreReader
from tests.support import cli
from tests.support.needs import PATIENCE

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def finding(number, severity="high", **changes):
    fields = {
        "id": f"id-{number}",
        "rule": "a-rule",
        "severity": Severity(severity),
        "title": "A title",
        "message": "A message.",
        "advice": None,
        "references": [],
        "time": datetime.now(UTC),
        "process": Process(1, "job"),
        "container": None,
        "evidence": [],
    }
    return Finding(**fields | changes)


def stored(path, **query):
    with StoreReader(path) as store:
        return [row.fields | {"capture": row.capture} for row in store.findings(Query(**query))]


def received(server):
    return [json.loads(request.body) for request in list(server.requests)]


def ids(findings):
    return [finding["id"] for finding in findings]


def get(url):
    try:
        with _opener.open(url, timeout=PATIENCE) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def metric(url, name, **labels):
    families = text_string_to_metric_families(get(f"{url}/metrics")[1])
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@contextlib.contextmanager
def running(config, cgroup, prefix=(), **options):
    """The config must set `listen`. It is killed at the end, unless it has been stopped."""
    log = config.with_suffix(".log")
    command = [*prefix, *cli.GPUWARDEN, "watch", "--config", config, "--cgroup", cgroup]
    options.setdefault("stdout", subprocess.DEVNULL)

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"Metrics are at (\S+)/metrics", log.read_text())

    def stop():
        process.terminate()
        assert process.wait(PATIENCE) == 0, log.read_text()
        assert "Traceback" not in log.read_text()

    with (
        log.open("w") as errors,
        subprocess.Popen([*command, *cli.STAND_IN], stderr=errors, **options) as process,
    ):
        try:
            url = cli.wait_until(address)[1]
            yield SimpleNamespace(process=process, url=url, log=log.read_text, stop=stop)
        finally:
            process.kill()
