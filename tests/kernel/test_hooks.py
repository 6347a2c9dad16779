"""Hooks under real runc. One watched run starts every container."""

import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import cli
from tests.support.containers import bundle, one_after_another, script
from tests.support.programs import compiled

pytestmark = pytest.mark.kernel
RULE = "hook-runs-container-content"
STAGES = ("prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop")
HOSTILE_NAME = b"/lib\x1b[2J\n\xff.so"


def preloading(folder, name, hook, stage="createContainer", library="/libmarker.so"):
    container = bundle(folder, name)
    container.add(compiled("libmarker.so"), library)
    # Named in the hook's own env, so that this also works on a runc that passes on no variables.
    through = "/proc/self/cwd" if stage == "createContainer" else container.rootfs
    env = [f"LD_PRELOAD={through}{library}", f"MARKER={container.folder}/marker", "TOKEN=hunter2"]
    container.add_hook(stage, hook, env=env)
    return container


@pytest.fixture(scope="module")
def seen(folder):
    hook = Path(shutil.copy("/bin/true", folder / "any-name"))
    made = SimpleNamespace(hook=hook, capture=folder / "run.capture")

    made.healthy = bundle(folder, "healthy", ["sh", "-c", "true; /bin/true; /bin/busybox true"])
    for stage in STAGES:
        made.healthy.add_hook(stage, "/bin/busybox" if stage == "startContainer" else hook)
    made.healthy.config["hooks"]["startContainer"][0]["args"] = ["true"]

    made.reader = bundle(folder, "reader")
    (made.reader.rootfs / "data").write_text("x")
    (made.reader.rootfs / "link").symlink_to("/etc/passwd")
    made.reader.add_hook("createContainer", "/bin/cat", "data", "link")

    made.preload = preloading(folder, "preload", hook)
    made.preload.config["annotations"] = {
        "io.kubernetes.cri.image-name": "team/train:1",
        "io.kubernetes.cri.sandbox-name": "train-0",
        "io.kubernetes.cri.sandbox-namespace": "research",
    }
    made.prestart = preloading(folder, "prestart", hook, "prestart")
    made.deep = preloading(folder, "deep", hook, library="/d" * 700 + "/libmarker.so")

    made.odd = preloading(folder, "odd", hook)
    os.rename(made.odd.rootfs / "libmarker.so", os.fsencode(made.odd.rootfs) + HOSTILE_NAME)
    os.symlink(HOSTILE_NAME[1:], made.odd.rootfs / "libmarker.so")

    made.volume = bundle(folder, "volume")
    (folder / "share").mkdir()
    shutil.copy(compiled("libmarker.so"), folder / "share")
    made.volume.config["mounts"].append(
        {"destination": "/share", "source": str(folder / "share"), "options": ["rbind"]}
    )
    made.volume.add_hook("createContainer", hook, env=["LD_PRELOAD=./share/libmarker.so"])

    made.program = bundle(folder, "program")
    made.program.add_hook("createContainer", script(folder / "wrapper", "bin/busybox true; :"))

    made.script = bundle(folder, "script")
    script(made.script.rootfs / "setup", ":")
    made.script.add_hook("createContainer", script(folder / "caller", "./setup; :"))

    made.overlay = preloading(folder, "overlay", hook)
    layers = made.overlay.folder
    made.overlay.rootfs.rename(layers / "lower")
    for name in ("rootfs", "upper", "work"):
        (layers / name).mkdir()
    options = f"lowerdir={layers}/lower,upperdir={layers}/upper,workdir={layers}/work"
    mount = ["mount", "-t", "overlay", "-o", options, "overlay", made.overlay.rootfs]

    starts = [value.command() for value in vars(made).values() if hasattr(value, "command")]
    workload = ["unshare", "--mount", *one_after_another(mount, *starts)]
    made.report = cli.run(workload, "--record", made.capture)
    yield made
    subprocess.run(["rm", "-rf", made.deep.folder], check=True)


def only_finding(seen, container):
    """Apart from the one about the marker, which is a write to the host."""
    findings = seen.report.findings_in(container.id)
    (finding,) = [each for each in findings if each["rule"] != "hook-writes-host-file"]
    assert (finding["rule"], finding["severity"]) == (RULE, "critical")
    return finding


def test_healthy_starts_are_silent(seen):
    assert seen.report.findings_in(seen.healthy.id) == []
    assert seen.report.findings_in(seen.reader.id) == []
    assert seen.report.summary["dropped"] == 0


def test_every_stage_is_recognised_and_the_workload_is_no_hook(seen):
    starts = seen.report.events("hook.start", seen.healthy.id)
    assert sorted(start["hook"]["stage"] for start in starts) == sorted(STAGES)
    assert seen.report.events("hook.exec", seen.healthy.id) == []


def test_hooks_are_tied_to_bundle_and_rootfs(seen):
    for start in seen.report.events("hook.start", seen.healthy.id):
        assert start["container"]["bundle"] == str(seen.healthy.folder)
        assert start["container"]["rootfs"] == str(seen.healthy.rootfs)


def test_the_hosts_libraries_and_loader_are_reported(seen):
    loads = seen.report.events("hook.library_load", seen.reader.id)
    with open("/proc/self/maps") as maps:
        own = {line.split()[-1] for line in maps if "/libc.so" in line or "/ld-linux" in line}
    assert {load["path"] for load in loads} == own
    assert {load["origin"] for load in loads} == {"host"}


def test_opens_name_the_object_and_not_the_string(seen):
    opens = {e["requested"]: e for e in seen.report.events("hook.file_open", seen.reader.id)}
    assert (opens["data"]["origin"], opens["data"]["container_path"]) == ("container", "/data")
    assert opens["data"]["path"] == f"{seen.reader.rootfs}/data"
    assert (opens["link"]["origin"], opens["link"]["path"]) == ("host", "/etc/passwd")


def test_a_preloaded_library_names_container_hook_and_library(seen):
    assert (seen.preload.folder / "marker").exists()
    finding = only_finding(seen, seen.preload)
    for name in (seen.preload.id, str(seen.hook), "/libmarker.so"):
        assert name in finding["message"]
    labels = [finding["container"][key] for key in ("image", "pod", "namespace")]
    assert labels == ["team/train:1", "train-0", "research"]
    assert finding["evidence"][0]["variables"] == {"LD_PRELOAD": "/proc/self/cwd/libmarker.so"}


@pytest.mark.parametrize(
    ("name", "kind", "container_path"),
    [
        ("prestart", "hook.library_load", "/libmarker.so"),
        ("overlay", "hook.library_load", "/libmarker.so"),
        ("volume", "hook.library_load", "/share/libmarker.so"),
        ("deep", "hook.library_load", "/d" * 700 + "/libmarker.so"),
        ("odd", "hook.library_load", "/lib\x1b[2J\n\\xff.so"),
        ("program", "hook.exec", "/bin/busybox"),
        ("script", "hook.exec", "/setup"),
    ],
    ids=lambda value: value[:20],
)
def test_container_content_is_caught_however_it_comes(seen, name, kind, container_path):
    (evidence,) = only_finding(seen, getattr(seen, name))["evidence"]
    assert (evidence["kind"], evidence["container_path"]) == (kind, container_path)


def test_other_variables_are_not_recorded(seen):
    assert b"hunter2" not in seen.capture.read_bytes()
    assert seen.capture.stat().st_mode & 0o777 == 0o600


def test_the_capture_replays_without_root_to_the_same_report(seen):
    assert cli.replay(seen.capture, prefix=cli.AS_NOBODY).lines == seen.report.lines


@pytest.mark.host_only
def test_a_file_name_cannot_act_on_the_terminal(seen):
    text = cli.gpuwarden("replay", seen.capture, "--events").stdout
    assert "\x1b" not in text
    assert r"/lib\x1b[2J\n\xff.so" in text
