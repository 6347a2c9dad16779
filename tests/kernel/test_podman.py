"""Real Podman, with imported images and a CDI spec, over runc and over crun."""

import json
import subprocess
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import cli, toolkit
from tests.support.containers import bundle
from tests.support.needs import program
from tests.support.programs import compiled

pytestmark = [pytest.mark.kernel, pytest.mark.whole_node]
IMAGE = "localhost/team/train:1"
OPEN_DRIVER = ("/sender", "/dev/full")


def podman(*arguments):
    settings = ("--cgroup-manager=cgroupfs", "--events-backend=none", "--storage-driver=overlay")
    return subprocess.check_output([program("podman"), *settings, *map(str, arguments)], text=True)


def start(runtime, *arguments):
    limits = ("--ulimit=nofile=1024", "--ulimit=nproc=1024")
    options = ("--detach", "--network=none", "--security-opt=seccomp=unconfined", *limits)
    return podman("--runtime", program(runtime), "run", *options, *arguments).strip()


def import_image(folder):
    files = bundle(folder, "image")
    files.add(compiled("libmarker.so"), "/libmarker.so")
    files.add(compiled("sender"), "/sender")
    with tarfile.open(folder / "image.tar", "w") as archive:
        archive.add(files.rootfs, ".")
    preload = "ENV LD_PRELOAD=/proc/self/cwd/libmarker.so"
    podman("import", "--quiet", "--change", preload, folder / "image.tar", IMAGE)


def write_cdi_spec(hook):
    def device(name, **fields):
        hooks = [{"hookName": "createContainer", "path": str(hook), "args": ["hook"]} | fields]
        return {"name": name, "containerEdits": {"hooks": hooks}}

    devices = [device("old"), device("fixed", env=["NVIDIA_CTK_DEBUG=false"])]
    spec = {"cdiVersion": "0.5.0", "kind": "example.com/gpu", "devices": devices}
    Path("/run/cdi").mkdir(exist_ok=True)
    Path("/run/cdi/example.json").write_text(json.dumps(spec))


@pytest.fixture(scope="module")
def seen(folder):
    # The guest's root is an overlay, which cannot hold another's layers.
    Path("/var/lib/containers").mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "storage", "/var/lib/containers"], check=True)
    import_image(folder)
    write_cdi_spec(toolkit.install(folder / "nvidia-cdi-hook"))
    old, fixed = "--device=example.com/gpu=old", "--device=example.com/gpu=fixed"
    made = SimpleNamespace(earlier=start("crun", IMAGE, "/bin/sleep", "999"))
    with cli.watching(*cli.STAND_IN) as made.report:
        made.exposed = start("runc", old, IMAGE, "/bin/true")
        made.fixed = start("runc", fixed, IMAGE, *OPEN_DRIVER)
        made.crun = start("crun", old, IMAGE, *OPEN_DRIVER)
        podman("exec", made.earlier, *OPEN_DRIVER)
        podman("kill", made.earlier)
        podman("wait", made.exposed, made.fixed, made.crun, made.earlier)
    return made


def test_an_images_env_reaches_a_cdi_hook_under_runc(seen):
    (hook,) = seen.report.events("hook.start", seen.exposed)
    # runc passes the variable on before 1.3.
    expected = ["hook-inherits-loader-variable", "hook-runs-container-content"]
    assert [f["rule"] for f in seen.report.findings] == expected * bool(hook["variables"])
    assert seen.report.findings == seen.report.findings_in(seen.exposed)
    assert hook["container"]["image"] == IMAGE


@pytest.mark.parametrize("name", ["fixed", "crun"])
def test_a_fixed_spec_and_crun_are_seen_and_silent(seen, name):
    (hook,) = seen.report.events("hook.start", getattr(seen, name))
    assert (hook["hook"]["stage"], hook["variables"]) == ("createContainer", {})
    assert seen.report.findings_in(getattr(seen, name)) == []


@pytest.mark.parametrize("name", ["fixed", "crun", "earlier"])
def test_the_workload_has_its_image(seen, name):
    (opened,) = seen.report.events("driver.open", getattr(seen, name))
    assert (opened["process"]["role"], opened["container"]["image"]) == ("workload", IMAGE)
