"""Who a container is. Real runc starts bundles laid out as Docker, containerd and CRI-O do."""

import json
import secrets
import shlex
import shutil
import subprocess

import pytest

from tests.support import cli
from tests.support.containers import bundle, inside, one_after_another, own_cgroup
from tests.support.needs import program
from tests.support.programs import compiled

pytestmark = [pytest.mark.kernel, pytest.mark.host_only]
IDENTITY = {"image": "team/train:1", "pod": "train-0", "namespace": "research"}
POD_UID = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"
OPEN_DRIVER = ["/sender", "/dev/full"]


def container_of(engine, folder, command=OPEN_DRIVER):
    container_id = secrets.token_hex(32)
    container = bundle(folder, container_id, command)
    container.id = container_id
    container.add(compiled("sender"), "/sender")
    container.add_hook("prestart", "/bin/true")
    engine(container, folder)
    return container


def containerd(container, _folder):
    container.config["annotations"] = {
        "io.kubernetes.cri.image-name": "team/train:1",
        "io.kubernetes.cri.sandbox-name": "train-0",
        "io.kubernetes.cri.sandbox-namespace": "research",
    }


def cri_o(container, _folder):
    container.config["annotations"] = {
        "io.kubernetes.cri-o.ImageName": "team/train:1",
        "io.kubernetes.pod.name": "train-0",
        "io.kubernetes.pod.namespace": "research",
    }


def docker(container, folder):
    """With its data root moved, and the labels that cri-dockerd sets."""
    state = folder / "data/containers" / container.id
    state.mkdir(parents=True)
    (state / "hosts").touch()
    labels = {"io.kubernetes.pod.name": "train-0", "io.kubernetes.pod.namespace": "research"}
    config = {"Image": "sha256:0", "Config": {"Image": "team/train:1", "Labels": labels}}
    (state / "config.v2.json").write_text(json.dumps(config))
    container.config["mounts"].append(
        {"destination": "/etc/hosts", "source": str(state / "hosts"), "options": ["rbind"]}
    )


def labels_of(event):
    return {name: event["container"][name] for name in IDENTITY}


@pytest.mark.parametrize("engine", [containerd, cri_o, docker])
def test_a_brief_container_is_known_from_its_first_event(tmp_path, engine):
    container = container_of(engine, tmp_path)
    removal = ["rm", "-r", container.folder]

    report = cli.run(one_after_another(container.command(), removal), *cli.STAND_IN)

    events = report.events()
    assert (events[0]["kind"], events[-1]["kind"]) == ("hook.start", "driver.open")
    assert events == report.events(container=container.id)
    assert all(labels_of(event) == IDENTITY for event in events)


def test_exec_into_a_container_that_ran_before(tmp_path):
    container = container_of(containerd, tmp_path, ["sleep", "300"])
    subprocess.run(container.command("run", "--detach"), stdin=subprocess.DEVNULL, check=True)
    try:
        report = cli.run([*container.runtime(), "exec", container.id, *OPEN_DRIVER], *cli.STAND_IN)
    finally:
        subprocess.run([*container.runtime(), "delete", "--force", container.id], check=True)
    (opened,) = report.events()
    assert (opened["process"]["role"], labels_of(opened)) == ("workload", IDENTITY)


def test_a_container_that_ran_before_is_found_by_its_cgroup(tmp_path):
    container = container_of(containerd, tmp_path)
    container.command()
    tasks = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"
    private_run = (
        f'mount -t tmpfs run /run; mkdir -p {tasks}; cp -a {container.folder} {tasks}; exec "$@"'
    )
    prefix = ["unshare", "--mount", "sh", "-ec", private_run, "sh"]
    with own_cgroup() as cgroup:
        pod = f"kubepods-pod{POD_UID.replace('-', '_')}.slice"
        own = cgroup / pod / f"cri-containerd-{container.id}.scope"
        waiting = inside(own, ["sh", "-c", f"echo; read _; exec {compiled('sender')} /dev/full"])
        with (
            subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as workload,
            cli.watching("--cgroup", cgroup, *cli.STAND_IN, prefix=prefix) as report,
        ):
            workload.communicate(b"\n")
    (opened,) = report.events("driver.open", container.id)
    assert (labels_of(opened), opened["container"]["pod_uid"]) == (IDENTITY, POD_UID)
    assert [event["cause"] for event in report.events("hook.unseen")] == ["before_watch"]
    assert report.findings == []


@pytest.mark.parametrize("is_named", [False, True])
def test_a_runtime_in_no_usual_place(tmp_path, is_named):
    runtime = shutil.copy(program("runc"), tmp_path / "site-runtime")
    container = container_of(containerd, tmp_path)
    container.config["linux"]["cgroupsPath"] = f"/cri-containerd-{container.id}.scope"
    command = ["sh", "-c", shlex.join([str(runtime), *container.command()[1:]])]

    report = cli.run(command, *cli.STAND_IN, *["--runtime-path", runtime] * is_named)

    assert len(report.events("hook.start")) == is_named
    assert [(f["rule"], f["container"]["id"]) for f in report.findings] == [
        ("gpu-container-start-unseen", container.id)
    ] * (not is_named)
