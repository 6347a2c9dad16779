"""What the toolkit does on every start must raise nothing. Its steps come from a stand-in."""

import contextlib
import os
import shlex
import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import cli, toolkit
from tests.support.containers import bundle, one_after_another, script
from tests.support.needs import program

pytestmark = pytest.mark.kernel


def healthy(folder, name):
    container = toolkit.furnish(bundle(folder, name))
    container.set_environment(LD_LIBRARY_PATH="/usr/local/nvidia/lib64")
    return container


def assert_quiet(report):
    assert {finding["rule"] for finding in report.findings} <= {"hook-inherits-loader-variable"}
    assert report.summary["losses"] == {}


def copies_of_ldconfig(report, container=None):
    execs = report.events("hook.exec", container)
    return [e for e in execs if e["source"] and e["source"]["name"].startswith("ldconfig")]


@contextlib.contextmanager
def in_memory(path):
    with open(os.memfd_create("runc"), "wb") as copy:
        copy.write(Path(path).read_bytes())
        copy.flush()
        reader = os.open(f"/proc/self/fd/{copy.fileno()}", os.O_RDONLY)
    yield f"/proc/{os.getpid()}/fd/{reader}"
    os.close(reader)


def operator_wrapper(folder, name, variables=""):
    real = toolkit.install(folder / f"{name}.real")
    check = 'cat /proc/version | grep -e "^Linux" >/dev/null 2>&1'
    return script(folder / name, f'{check}\nPATH={folder}:$PATH {variables} {real} "$@"')


@pytest.fixture(scope="module")
def seen(folder):
    hook = toolkit.install(folder / "usr/nvidia-cdi-hook")
    names = ("cdi", "legacy", "wrapped", "wrapped_cli", "nix", "memfd", "volume", "failing", "bare")
    made = SimpleNamespace(**{name: healthy(folder, name) for name in names})
    driver_root, operator = folder / "driver", folder / "operator"
    layers = f"lowerdir={toolkit.make_driver_root(folder / 'image')}:{folder}/usr"
    driver_root.mkdir()

    toolkit.add_cdi_hooks(made.cdi, hook)
    toolkit.add_cdi_hooks(made.memfd, hook, env=["NVIDIA_CTK_DEBUG=false"])
    toolkit.add_cdi_hooks(made.wrapped, operator_wrapper(operator, "nvidia-ctk"))
    store = folder / "nix/store/0000-nvidia-container-toolkit/bin"
    wrapped = toolkit.install(store / ".nvidia-ctk-wrapped")
    toolkit.add_cdi_hooks(made.nix, script(store / "nvidia-ctk", f'exec {wrapped} "$@"'))
    legacy = toolkit.install(folder / "usr/nvidia-container-runtime-hook")
    for container, tool in (
        (made.legacy, toolkit.install(folder / "usr/nvidia-container-cli")),
        (
            made.wrapped_cli,
            operator_wrapper(operator, "nvidia-container-cli", "LD_LIBRARY_PATH=/x:"),
        ),
    ):
        words = toolkit.legacy_steps(container.rootfs, driver_root)
        container.add_hook("prestart", legacy, "exec", tool, *words)
    # A folder of the test's own in the host's /dev, for the chmod hook to change.
    device_folder = Path(f"/dev/shm/{made.volume.id}")
    device_folder.mkdir()
    made.volume.config["mounts"].append(
        {"destination": "/host", "source": "/dev", "options": ["rbind"]}
    )
    inside = f"{made.volume.rootfs}/host/shm/{made.volume.id}"
    made.volume.add_hook("createContainer", hook, "chmod", inside, "create", f"{inside}/file")
    made.failing.add_hook("createContainer", hook, "create", "/no/such/folder")
    lone = toolkit.install(folder / "path/nvidia-container-cli")
    lone_steps = toolkit.legacy_steps(made.bare.rootfs, driver_root, join=False)

    with in_memory(program("runc")) as runc:
        workload = one_after_another(
            ["mount", "-t", "overlay", "-o", layers, "overlay", driver_root],
            *(
                getattr(made, name).command()
                for name in ("cdi", "legacy", "wrapped", "wrapped_cli", "nix", "volume")
            ),
            [runc, *made.memfd.command()[1:]],
            ["sh", "-c", f"! {shlex.join(made.failing.command())}"],
            [
                "unshare",
                "--mount",
                lone,
                *lone_steps,
                "configure",
                made.bare.rootfs,
            ],
        )
        try:
            made.report = cli.run(
                ["unshare", "--mount", *workload],
                *("--runtime-path", runc),
                env=os.environ | {"PATH": f"{lone.parent}:{os.environ['PATH']}"},
            )
        finally:
            shutil.rmtree(device_folder)
    return made


def test_nothing_is_raised_but_exposure(seen):
    assert_quiet(seen.report)


@pytest.mark.parametrize("name", ["cdi", "legacy", "wrapped", "wrapped_cli", "nix", "memfd"])
def test_the_real_ldconfig_ran_from_a_sealed_copy_and_wrote_in_the_container(seen, name):
    container = getattr(seen, name)
    assert b"libdemo.so" in (container.rootfs / "etc/ld.so.cache").read_bytes()
    (run,) = copies_of_ldconfig(seen.report, container.id)
    assert (run["origin"], run["sealed"], run["source"]["origin"]) == ("anonymous", True, "host")
    writes = seen.report.events("hook.write", container.id)
    assert ("rename", "/etc/ld.so.cache") in [(e["operation"], e["container_path"]) for e in writes]


def test_mounts_through_descriptors_resolve_exactly(seen):
    mounts = [e for e in seen.report.events("hook.mount", seen.cdi.id) if e["source"]]
    assert [
        (e["source"]["container_path"] or e["source"]["path"], e["container_path"]) for e in mounts
    ] == [
        ("tmpfs", "/run/p"),
        ("/run/p/params", "/etc/params"),
        ("proc", "/proc"),
        ("tmpfs", toolkit.SCRATCH),
        (os.path.realpath(toolkit.ldconfig()), f"{toolkit.SCRATCH}/ldconfig"),
    ]
    assert not any(e["inferred"] or e["source"]["inferred"] for e in mounts)


def test_a_driver_root_on_an_overlay_is_the_hosts(seen):
    loads = seen.report.events("hook.library_load", seen.legacy.id)
    (nvml,) = [load for load in loads if load["name"] == "libnvidia-ml.so.1"]
    assert (nvml["origin"], nvml["filesystem"]) == ("host", "overlay")


def test_the_other_starts_were_seen(seen):
    assert len(seen.report.events("hook.start", seen.failing.id)) == 1
    assert {e["origin"] for e in seen.report.events("hook.write", seen.volume.id)} == {"container"}
    assert len(copies_of_ldconfig(seen.report, str(seen.bare.rootfs))) == 1


@pytest.mark.parametrize("pivots", [True, False])
@pytest.mark.host_only
def test_a_lone_cli_on_a_rootfs_that_is_mounted_from_elsewhere(tmp_path, pivots):
    """LXC binds a container's folder on a mount point of its own, and names that."""
    lone, rootfs = toolkit.install(tmp_path / "path/nvidia-container-cli"), tmp_path / "mounted"
    rootfs.mkdir()
    driver_root = toolkit.make_driver_root(tmp_path / "driver")
    words = toolkit.legacy_steps(rootfs, driver_root, join=False, pivots=pivots)
    workload = one_after_another(
        ["mount", "--bind", healthy(tmp_path, "stored").rootfs, rootfs],
        [lone, *words, "configure", rootfs],
    )

    report = cli.run(
        ["unshare", "--mount", *workload],
        env=os.environ | {"PATH": f"{lone.parent}:{os.environ['PATH']}"},
    )

    assert_quiet(report)
    assert len(copies_of_ldconfig(report, str(rootfs))) == 1


@pytest.mark.host_only
def test_a_lost_bind_does_not_make_the_hosts_ldconfig_the_containers(tmp_path):
    """The hook stops the monitor, fills the ring, binds, and goes on once there is room again."""
    container, hook = healthy(tmp_path, "lost"), toolkit.install(tmp_path / "any-hook")
    report_file, pid_file = tmp_path / "report", tmp_path / "pid"
    fill = f"kill -STOP $(cat {pid_file}) && for i in $(seq 120000); do : </etc/passwd; done"
    has_caught_up = f"tail -n 50 {report_file} | grep -q /etc/group"
    drain = f"kill -CONT $(cat {pid_file}); until {has_caught_up}; do : </etc/group; sleep .1; done"
    text = (
        "join create {R}/run/ldconfig fork exec {fill} exit bind {ldconfig} {R}/run/ldconfig "
        "fork exec {drain} exit sealed {R}/run/ldconfig fexec ldconfig -V"
    )
    scripts = {"fill": script(tmp_path / "fill", fill), "drain": script(tmp_path / "drain", drain)}
    steps = toolkit.steps(text, R=container.rootfs, ldconfig=toolkit.ldconfig(), **scripts)
    container.add_hook("prestart", hook, *steps, env=["PATH=/usr/bin:/bin"])

    workload = ["sh", "-c", f"echo $PPID >{pid_file}; {shlex.join(container.command())}"]
    cli.gpuwarden("run", "--events", "--format=jsonl", "-o", report_file, "--", *workload)

    report = cli.Report(report_file.read_text())
    assert report.summary["losses"]["ring_full"] > 0
    (run,) = copies_of_ldconfig(report)
    assert run["source"]["origin"] == "unknown"
    assert [finding["rule"] for finding in report.findings] == ["sensor-lost-records"]


@pytest.mark.host_only
def test_200_starts_20_at_a_time(tmp_path):
    hook = toolkit.install(tmp_path / "nvidia-cdi-hook")
    containers = [toolkit.add_cdi_hooks(healthy(tmp_path, f"c{n}"), hook) for n in range(200)]
    commands = "\n".join(shlex.join(container.command()) for container in containers)

    report = cli.run(["xargs", "-P", "20", "-L", "1", "env"], input=commands)

    assert_quiet(report)
    ids = [container.id for container in containers]
    assert Counter(e["container"]["id"] for e in report.events("hook.start")) == dict.fromkeys(
        ids, 5
    )
    assert sorted(e["container"]["id"] for e in copies_of_ldconfig(report)) == sorted(ids)
    shutil.rmtree(tmp_path)


@pytest.mark.host_only
def test_a_container_with_500_hooks(tmp_path):
    hook, container = toolkit.install(tmp_path / "nvidia-ctk"), bundle(tmp_path, "many")
    stages = ["prestart", "createRuntime", "createContainer", "poststart", "poststop"]
    for number, stage in enumerate(stages * 100):
        container.add_hook(stage, hook, "symlink", "x", container.rootfs / str(number))

    report = cli.run(container.command())

    assert_quiet(report)
    assert Counter(e["hook"]["stage"] for e in report.events("hook.start")) == dict.fromkeys(
        stages, 100
    )
