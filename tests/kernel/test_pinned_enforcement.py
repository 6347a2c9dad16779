"""A node-wide `watch --enforce --pin` before the stand-in driver, through a crash and a restart."""

import contextlib
import errno
import os
import subprocess
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from demo.bundles import Bundle
from tests.support import cli, enforcing, ioctls, nvidia, puppets, toolkit
from tests.support.enforcing import has_started, rule
from tests.support.needs import PATIENCE
from tests.support.programs import compiled

pytestmark = [pytest.mark.kernel, pytest.mark.whole_node]
BUNDLES = Path("/run/containerd/io.containerd.runtime.v2.task/k8s.io")
PINS = Path("/sys/fs/bpf/gpuwarden")
FIRST, SECOND = ioctls.GET_NAME_STRING, ioctls.SET_COMPUTE_MODE
HOWS = ("plain", "xfer", "32-bit", "not-resident")


def container_of(image, command):
    """Where containerd would put it, so that a later monitor finds its labels."""
    name = uuid.uuid4().hex * 2
    container = Bundle(BUNDLES / name, name, command)
    container.config["annotations"] = {enforcing.IMAGE: image}
    container.config["linux"]["cgroupsPath"] = f"/{name}"
    container.config["linux"]["resources"] = {"devices": [{"allow": True, "access": "rwm"}]}
    for device in ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"):
        node = f"/dev/{device}"
        container.config["mounts"].append(
            {"destination": node, "source": node, "options": ["bind"]}
        )
    container.add(compiled(Path(command[0]).name), command[0])
    return container


def reached(control):
    """By the stand-in's own account."""
    return sum(answer.target == control for answer in nvidia.journal())


def attempt(client, control):
    """The error, and how many of these calls got to the driver."""
    before, error = reached(control), None
    try:
        client.control(client.subdevice, control, bytes(68 if control == FIRST else 8))
    except OSError as refusal:
        error = refusal.errno
    return error, reached(control) - before


def sent_every_way(image):
    calls = [word for how in HOWS for word in ioctls.control(1, FIRST, bytes(68), how)]
    container, before = container_of(image, ["/sender", "/dev/nvidiactl", *calls]), reached(FIRST)
    subprocess.run(container.command(), check=True)
    return reached(FIRST) - before


@contextlib.contextmanager
def monitor(folder, control):
    tenants = {"container.image": "tenant"}
    rules = enforcing.write_rules(
        folder / "rules.yaml",
        rule("no-control", ["driver.ioctl"], tenants | {"control_id": control}),
        rule("no-tools", ["driver.open"], tenants | {"device": "nvidia-uvm-tools"}),
    )
    output = folder / f"{control}.jsonl"
    words = ["watch", "--enforce", "--pin", "--rules", rules, "--format", "jsonl", "-o", output]
    with subprocess.Popen([*cli.GPUWARDEN, *map(str, words)], stderr=subprocess.PIPE) as process:
        try:
            assert b"enforcing" in (line := process.stderr.readline()), line
            yield process, lambda: cli.Report(output.read_text().rpartition("\n")[0]).findings
        finally:
            process.kill()


@pytest.fixture(scope="module")
def seen(folder):
    seen = SimpleNamespace()
    with contextlib.ExitStack() as stack:
        stack.enter_context(nvidia.stand_in("580.126.20"))
        subprocess.run(["mount", "-t", "bpf", "bpf", PINS.parent], check=True)
        stack.callback(subprocess.run, ["umount", PINS.parent], check=True)

        def client_of(image):
            command = container_of(image, ["/puppet"]).command("run", "--preserve-fds", "1")
            return puppets.Client(stack.enter_context(puppets.started(command)))

        def both(control):
            return attempt(tenant, control), attempt(neighbour, control)

        with monitor(folder, FIRST) as (_, findings):
            tenant, neighbour = client_of("tenant"), client_of("neighbour")
            seen.watched = both(FIRST)
            seen.every_way = sent_every_way("tenant"), sent_every_way("neighbour")
            with pytest.raises(PermissionError):
                tenant.puppet.open("nvidia-uvm-tools")
            neighbour.puppet.open("nvidia-uvm-tools")
            cli.wait_until(lambda: any(f["rule"] == "no-tools" for f in findings()))
            seen.findings = findings()
        seen.after_crash = both(FIRST)
        seen.preload = enforcing.preloading(folder, "late", toolkit.install(folder / "hook"))
        subprocess.run(seen.preload.command(), check=False, capture_output=True)

        with monitor(folder, SECOND) as (process, _):
            seen.runs_pinned = len(os.listdir(PINS))
            process.terminate()
            assert process.wait(PATIENCE) == 0
        cli.wait_until(lambda: attempt(tenant, FIRST) == (None, 1))  # the kernel frees pins lazily
        seen.after_restart = both(SECOND)
        seen.unpin = cli.gpuwarden("unpin")
        cli.wait_until(lambda: attempt(tenant, SECOND) == (None, 1))
        seen.is_left = PINS.exists()
    return seen


ONLY_THE_NEIGHBOUR = ((errno.EPERM, 0), (None, 1))


def test_a_denied_control_never_reaches_the_driver_and_the_neighbour_is_untouched(seen):
    assert seen.watched == ONLY_THE_NEIGHBOUR
    assert seen.every_way == (0, len(HOWS))


def test_the_findings_say_denied_and_name_the_tenant(seen):
    found = {
        (finding["rule"], finding["action"], finding["container"]["image"])
        for finding in seen.findings
        if finding["action"] != "alert"
    }
    assert found == {("no-control", "denied", "tenant"), ("no-tools", "denied", "tenant")}


def test_the_denial_holds_after_the_monitor_is_killed(seen):
    assert seen.after_crash == ONLY_THE_NEIGHBOUR


def test_a_hook_is_denied_with_no_monitor_running(seen):
    assert not (seen.preload.folder / "marker").exists()
    assert not has_started(seen.preload)


def test_the_next_monitor_takes_over_running_containers_and_leaves_its_own_rules(seen):
    assert (seen.runs_pinned, seen.after_restart) == (1, ONLY_THE_NEIGHBOUR)


def test_one_command_removes_the_programs(seen):
    assert (seen.unpin.returncode, seen.is_left) == (0, False)
