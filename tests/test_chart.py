"""The Helm chart, with real Helm and a real API server. kernel/test_pod.py runs its containers."""

import itertools
import json
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from ruamel.yaml import YAML

from gpuwarden import __version__
from tests.support import chart, cli
from tests.support.chart import CHART, EVERYTHING
from tests.support.needs import PATIENCE, ROOT

pytestmark = pytest.mark.skipif(not chart.HAS_TOOLS, reason="needs micromamba, on x86-64")
LEAST = ("--set", "image.repository=gpuwarden")
MOST = ("--values", EVERYTHING)
UNPIN = "gpuwarden-unpin"


def stand_in_definition(kind):
    """The Prometheus Operator's kinds, with no schema."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "names": {"kind": kind, "plural": plural},
            "scope": "Namespaced",
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def cluster(folder):
    with chart.api_server(folder) as running:
        for kind in ("PodMonitor", "PrometheusRule"):
            running.kubectl("create", "-f-", input=json.dumps(stand_in_definition(kind)))
        running.kubectl("wait", "crd", "--all", "--for=condition=Established")
        yield running


@pytest.mark.parametrize("values", [LEAST, MOST], ids=["least", "most"])
def test_lint(values):
    assert "0 chart(s) failed" in chart.call("helm", "lint", "--strict", CHART, *values).stdout


@pytest.mark.parametrize(
    "values",
    [LEAST, MOST, (*MOST, "--kube-version=1.28.0"), (*LEAST, "--set-json=gpuNodeLabels=[]")],
    ids=["least", "most", "before-1.30", "every-node"],
)
def test_server_side_dry_run(cluster, values):
    manifest = chart.template(*values).stdout
    process = cluster.kubectl(
        "create", "--dry-run=server", "--validate=strict", "-f-", input=manifest
    )
    assert process.stdout.count("created (server dry run)") == manifest.count("\nkind: ") >= 2


@pytest.mark.parametrize(
    ("values", "phrase"),
    [
        ((), "Set image.repository"),
        ((*LEAST, "--set=pin=true"), "pin needs enforce"),
        ((*LEAST, "--set=config.pin=true"), "Set pin, not config.pin"),
        ((*LEAST, "--set=enforec=true"), "enforec"),
        ((*LEAST, "--set=config.listen=9477"), "where the probes reach it"),
        ((*LEAST, "--set=config.listen=127.0.0.1:9477"), "where the probes reach it"),
        ((*LEAST, "--set=config.listen=0.0.0.0:9999"), "Set port"),
        (("--set=image.repository=registry:5000/gpuwarden:1.0",), "set image.tag"),
        ((*LEAST, "--set=securityContext=null"), "securityContext"),
    ],
)
def test_bad_values_are_refused(values, phrase):
    assert phrase in chart.template(*values, check=False).stderr


def test_values_reach_the_config_unchanged():
    objects = chart.rendered(*MOST)
    config = tomllib.loads(objects["ConfigMap/gpuwarden"]["data"]["config.toml"])
    given = YAML(typ="safe").load(EVERYTHING)["config"]
    # As JSON, in which 7 is not 7.0.
    assert json.dumps({key: config[key] for key in given}, sort_keys=True) == json.dumps(
        given, sort_keys=True
    )
    (container,) = objects["DaemonSet/gpuwarden"]["spec"]["template"]["spec"]["containers"]
    mounted = {mount["mountPath"] for mount in container["volumeMounts"]}
    assert len(mounted & {*config["rules"], *config["profile"]}) == 3
    assert container["image"] == "gpuwarden:20260101"


def test_other_ways_to_write_values():
    values = {
        "image": {"repository": "registry:5000/gpuwarden"},
        "config": {"profile": "default", "listen": "[::]:9477"},
        "profiles": {"own.yaml": "text"},
        "profileConfigMaps": None,
        "podLabels": {"app.kubernetes.io/name": "other", "team": "security"},
    }
    objects = chart.rendered(*(f"--set-json={k}={json.dumps(v)}" for k, v in values.items()))
    config = tomllib.loads(objects["ConfigMap/gpuwarden"]["data"]["config.toml"])
    assert config["profile"] == ["default", "/etc/gpuwarden/profiles/gpuwarden-profiles"]
    spec = objects["DaemonSet/gpuwarden"]["spec"]
    wanted = spec["selector"]["matchLabels"] | {"team": "security"}
    assert wanted.items() <= spec["template"]["metadata"]["labels"].items()
    # Node Feature Discovery's name for an NVIDIA 3D controller, unless it is configured otherwise.
    assert "feature.node.kubernetes.io/pci-0302_10de.present" in json.dumps(spec["template"])


def test_the_default_config_is_one_that_watch_takes(tmp_path):
    objects = chart.rendered(*LEAST)
    (tmp_path / "config.toml").write_text(objects["ConfigMap/gpuwarden"]["data"]["config.toml"])
    process = cli.gpuwarden("watch", "--check", "--config", tmp_path / "config.toml")
    assert process.returncode == 0, process.stderr
    pod = objects["DaemonSet/gpuwarden"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["image"] == f"gpuwarden:{__version__}"
    assert pod["initContainers"][0]["command"] == ["gpuwarden", "unpin"]


def test_the_manual_has_every_value():
    manual = (ROOT / "docs/deployment.md").read_text()
    values = YAML(typ="safe").load(CHART / "values.yaml")
    assert [key for key in values if f"`{key}" not in manual] == []


def test_uninstall_waits_for_every_node_to_unpin(cluster, tmp_path):
    """The test stands in for the controllers and the kubelet, and runs the Job's command itself."""

    def get(*what):
        return json.loads(
            cluster.kubectl("get", *what, "-ojson", "--ignore-not-found").stdout or "{}"
        )

    def set_status(kind, **status):
        patch = json.dumps({"status": status})
        cluster.kubectl("patch", kind, UNPIN, "--subresource=status", "--type=merge", "-p", patch)

    cluster.helm("install", "gpuwarden", CHART, *MOST)
    assert get("daemonset", "gpuwarden")
    with ThreadPoolExecutor() as pool:
        uninstall = pool.submit(cluster.helm, "uninstall", "gpuwarden", "--timeout=120s")
        pod = cli.wait_until(lambda: get("job", UNPIN))["spec"]["template"]["spec"]
        assert not get("daemonset", "gpuwarden")
        token = cluster.kubectl("create", "token", pod["serviceAccountName"]).stdout
        (tmp_path / "token").write_text(token)
        shutil.copy(cluster.ca, tmp_path / "ca.crt")
        (container,) = pod["containers"]
        command = [sys.executable, *container["command"][1:], *container["args"][:-1], tmp_path]
        where = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": cluster.port}
        with subprocess.Popen(command, env=where, stdout=subprocess.PIPE, text=True) as job:
            try:
                assert job.stdout.readline() == "0 of 0 nodes are done.\n"
                for ready in (1, 2):
                    counts = {"desiredNumberScheduled": 2, "numberReady": ready}
                    set_status("daemonset", observedGeneration=1, **counts)
                    assert f"{ready} of 2 nodes are done.\n" in itertools.islice(job.stdout, 60)
                assert job.wait(PATIENCE) == 0
            finally:
                job.kill()
        assert not uninstall.done()
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        met = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
        set_status("job", succeeded=1, startTime=now, completionTime=now, conditions=met)
        uninstall.result()
    kinds = "daemonset,job,configmap,serviceaccount,role,rolebinding,podmonitor,prometheusrule"
    assert not get(kinds).get("items")
