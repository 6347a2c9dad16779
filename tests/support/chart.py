"""The Helm chart, and conda-forge's Helm and Kubernetes API server to try it with."""

import contextlib
import json
import os
import platform
import subprocess
from types import SimpleNamespace

from ruamel.yaml import YAML

from demo.bundles import find_program
from tests.support import debian, receivers
from tests.support.cli import wait_until
from tests.support.needs import CACHE, FIXTURES, PATIENCE, ROOT, program

CHART = ROOT / "deploy/helm/gpuwarden"
# As with libcuda 595, these tests exist only where conda-forge's builds can be had.
HAS_TOOLS = bool(platform.machine() == "x86_64" and find_program("micromamba"))
PACKAGES = ("kubernetes-helm", "kubernetes-server", "kubernetes-client", "etcd")
EVERYTHING = FIXTURES / "chart-values.yaml"
RENDERED = CACHE / "rendered-chart.json"


def tool(name):
    def fill(folder):
        command = [program("micromamba"), "create", "--quiet", "--yes", "--no-deps"]
        command += [
            "--override-channels",
            "--channel=conda-forge",
            f"--prefix={folder}/environment",
        ]
        subprocess.run([*command, *PACKAGES], check=True)

    return debian.cached("kubernetes", fill) / "environment/bin" / name


def call(name, *arguments, kubeconfig=os.devnull, check=True, **options):
    """Never with the developer's own kubeconfig."""
    process = subprocess.run(
        [tool(name), *map(str, arguments)],
        **{"capture_output": True, "text": True, "timeout": PATIENCE} | options,
        env={"KUBECONFIG": str(kubeconfig), "HOME": str(CACHE / "kubernetes")},
    )
    assert not check or process.returncode == 0, process.stdout + process.stderr
    return process


def template(*arguments, **options):
    return call("helm", "template", "gpuwarden", CHART, *arguments, **options)


def rendered(*arguments):
    """The objects, by kind and name."""
    objects = YAML(typ="safe").load_all(template(*arguments).stdout)
    return {f"{one['kind']}/{one['metadata']['name']}": one for one in objects if one}


def render_for_guests():
    """Helm would be slow under emulation, and a guest cannot download it."""
    RENDERED.write_text(json.dumps(rendered("--values", EVERYTHING, "--set", "config.events=true")))


@contextlib.contextmanager
def api_server(folder):
    """With RBAC, but no controller, scheduler or node. Yields `kubectl` and `helm` for it."""
    keys = receivers.certificates(folder)
    etcd, peer, url = (f"http://127.0.0.1:{receivers.free_port()}" for _ in range(3))
    url = url.replace("http", "https")
    port = url.rpartition(":")[2]
    (folder / "tokens").write_text("test,test,test,system:masters\n")
    kubeconfig = folder / "kubeconfig"
    kubeconfig.touch(0o600)
    kubeconfig.write_text(
        json.dumps(
            {
                "current-context": "test",
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                "users": [{"name": "test", "user": {"token": "test"}}],
                "clusters": [
                    {"name": "test", "cluster": {"server": url, "certificate-authority": keys.ca}}
                ],
            }
        )
    )
    commands = {
        "etcd": [
            *(f"--data-dir={folder}/etcd", "--unsafe-no-fsync", f"--listen-peer-urls={peer}"),
            *(f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}"),
            *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
        ],
        "kube-apiserver": [
            *(f"--etcd-servers={etcd}", f"--secure-port={port}", "--bind-address=127.0.0.1"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--tls-cert-file={keys.server}", f"--tls-private-key-file={keys.key}"),
            *(f"--token-auth-file={folder}/tokens", "--authorization-mode=RBAC"),
            f"--service-account-issuer={url}",
            f"--service-account-key-file={keys.server}",
            f"--service-account-signing-key-file={keys.key}",
        ],
    }

    def client(name):
        return lambda *words, **options: call(name, *words, kubeconfig=kubeconfig, **options)

    cluster = SimpleNamespace(kubectl=client("kubectl"), helm=client("helm"), port=port, ca=keys.ca)
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for name, flags in commands.items():
            process = subprocess.Popen([tool(name), *flags], stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
        wait_until(lambda: receivers.is_listening(int(port)))
        wait_until(lambda: cluster.kubectl("get", "--raw=/readyz", check=False).returncode == 0)
        yield cluster
