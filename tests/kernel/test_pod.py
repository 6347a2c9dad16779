"""The Helm chart's containers under runc, with the chart's settings and no others."""

import contextlib
import hashlib
import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import chart, cli, ioctls, nvidia, pods
from tests.support.containers import bundle
from tests.support.needs import FIXTURES, PATIENCE
from tests.support.programs import compiled

pytestmark = [pytest.mark.kernel, pytest.mark.whole_node]
BPFFS = Path("/sys/fs/bpf")
HOST_LIBCUDA = Path("/usr/local/nvidia/lib64/libcuda.so.1")
CDI_SPEC = Path("/var/run/cdi/pod-test.yaml")
CUBIN = FIXTURES / "gpu_code/sm_90a.cubin"


def bundle_of(folder, objects, daemon_set, containers):
    files = {
        name.partition("/")[2]: one["data"] for name, one in objects.items() if "data" in one
    } | {
        "team-rules": {"team.yaml": (FIXTURES / "rules-v1.yaml").read_text()},
        "team-profiles": {"team.yaml": (FIXTURES / "profile-v1.yaml").read_text()},
        "alerts": {"token": "a-token"},
    }
    pod = objects[f"DaemonSet/{daemon_set}"]["spec"]["template"]["spec"]
    (container,) = pod[containers]
    return pods.container_bundle(folder, pod, container, files), container


def probe(monitor, container, name):
    """As the kubelet's, but from within the pod's network."""
    pid = (monitor.folder / "pid").read_text()
    (port,) = container["ports"]
    url = f"http://127.0.0.1:{port['containerPort']}{container[name]['httpGet']['path']}"
    command = ["nsenter", "--target", pid, "--net", "busybox", "wget", "-qO/dev/null", url]
    return subprocess.run(command, stderr=subprocess.DEVNULL).returncode == 0


def hook_preloads(folder, name):
    """Whether a hook ran the container's library, which only leaves a marker."""
    container, marker = bundle(folder, name), folder / f"{name}-marker"
    container.add(compiled("libmarker.so"), "/libmarker.so")
    container.config["annotations"]["io.kubernetes.cri.sandbox-name"] = name
    variables = ["LD_PRELOAD=./libmarker.so", f"MARKER={marker}"]
    container.add_hook("createContainer", "/bin/true", env=variables)
    subprocess.run(container.command())
    return marker.exists()


@contextlib.contextmanager
def gpu_node():
    for path in (HOST_LIBCUDA, CDI_SPEC):
        path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "bpf", "bpf", BPFFS], check=True)
    HOST_LIBCUDA.symlink_to(nvidia.libcuda(535))
    try:
        with nvidia.stand_in():
            yield
    finally:
        HOST_LIBCUDA.unlink()
        CDI_SPEC.unlink(missing_ok=True)
        subprocess.run(["umount", BPFFS], check=True)  # which drops any pin that is left


def work_on_the_node(folder, seen, log):
    seen.ran = {"watched": hook_preloads(folder, "watched")}
    CDI_SPEC.write_text("cdiVersion: 0.5.0\n")
    sender = [compiled("sender"), "/dev/nvidiactl", *ioctls.alloc(0, 0, 0)]
    subprocess.run([*cli.AS_NOBODY, *sender], check=True)
    nvidia.report_xid(79, "GPU has fallen off the bus.")
    # By name, so that the monitor must open the file as another user's process sees it.
    steps = [HOST_LIBCUDA, "cuModuleLoad", CUBIN, "wait-for", folder / "done"]
    with subprocess.Popen([*cli.AS_NOBODY, compiled("loader"), *steps]):
        try:
            cli.wait_until(lambda: '"own-rule"' in log.read_text())
        finally:
            (folder / "done").touch()
    cli.wait_until(lambda: '"gpu.xid"' in log.read_text())


@pytest.fixture(scope="module")
def seen(folder):
    objects, log, seen = json.loads(chart.RENDERED.read_text()), folder / "log", SimpleNamespace()
    monitor, container = bundle_of(folder, objects, "gpuwarden", "containers")
    unpin, _ = bundle_of(folder, objects, "gpuwarden-unpin", "initContainers")
    with gpu_node(), log.open("w") as output:
        command = monitor.command("run", "--pid-file", str(monitor.folder / "pid"))
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, **streams) as runc:
            try:
                assert (line := runc.stderr.readline()).startswith(b"Watching"), line
                cli.wait_until(lambda: probe(monitor, container, "startupProbe"))
                assert probe(monitor, container, "livenessProbe")
                work_on_the_node(folder, seen, log)
            finally:
                subprocess.run([*monitor.runtime(), "kill", monitor.id, "TERM"])
                print(log.read_text())  # for pytest to show after a failure
            errors = runc.communicate(timeout=PATIENCE)[1]
            assert runc.returncode == 0, errors
        seen.ran["pinned"] = hook_preloads(folder, "pinned")
        subprocess.run(unpin.command(), stdin=subprocess.DEVNULL, check=True)
        seen.ran["uninstalled"] = hook_preloads(folder, "uninstalled")
    seen.report = cli.Report(log.read_text())
    return seen


def findings_of(seen, rule):
    return [finding for finding in seen.report.findings if finding["rule"] == rule]


def test_a_hook_is_denied_until_the_release_is_uninstalled(seen):
    assert seen.ran == {"watched": False, "pinned": False, "uninstalled": True}
    finding = findings_of(seen, "hook-runs-container-content")[0]
    assert (finding["action"], finding["container"]["pod"]) == ("denied", "watched")
    assert finding["node"] == pods.NODE_NAME


def test_the_hosts_toolkit_is_guarded(seen):
    finding = findings_of(seen, "toolkit-file-changed")[0]
    assert finding["evidence"][0]["path"] == os.path.realpath(CDI_SPEC)


def test_the_driver_and_the_kernel_log_are_seen(seen):
    assert "NV_ESC_RM_ALLOC" in {event["name"] for event in seen.report.events("driver.ioctl")}
    assert 79 in {event["xid"] for event in seen.report.events("gpu.xid")}
    assert seen.report.summary["coverage"]["driver_version"] == nvidia.DEFAULT_VERSION


def test_gpu_code_is_read_parsed_and_judged_by_a_configmaps_rule(seen):
    ((load,),) = (finding["evidence"] for finding in findings_of(seen, "own-rule"))
    assert load["sha256"] == hashlib.sha256(CUBIN.read_bytes()).hexdigest()
    assert load["kernels"]


def test_findings_are_kept_on_the_node_and_delivered(seen):
    lines = Path("/var/lib/gpuwarden/findings.ocsf").read_text().splitlines()
    delivered = {json.loads(line)["finding_info"]["uid"] for line in lines}
    assert delivered >= {finding["id"] for finding in seen.report.findings}
