"""A harmless breach of each invariant under real runtimes, at every depth that the kernel allows.

The "host" is a folder of the test's own, outside every container's rootfs.
"""

import os
import stat
from types import SimpleNamespace

import pytest

from tests.support import cli, toolkit
from tests.support.containers import bundle, one_after_another, script
from tests.support.needs import IN_GUEST

pytestmark = pytest.mark.kernel
RUNS, WRITES = "hook-runs-container-content", "hook-writes-host-file"
MOUNTS, PROGRAM = "hook-mounts-unexpected", "hook-runs-unexpected-program"

# Every image has a link /out to the host's folder, and a link /lib.so to a file in it.
SCENARIOS = {
    "mprotect": ("mprotect {R}/bin/busybox", RUNS, "critical"),
    "pivoted": ("isolate pivot {R} exec /bin/true", RUNS, "critical"),
    "chrooted": ("chroot {R} thread exec /bin/true", RUNS, "critical"),
    "copied": ("sealed {R}/bin/busybox fexec true", RUNS, "critical"),
    "create": ("create {R}/out/created", WRITES, "high"),
    "overwrite": ("create {R}/lib.so", WRITES, "high"),
    "mkdir": ("mkdir {R}/out/folder", WRITES, "high"),
    "mknod": ("at {R} mkfifo out/fifo", WRITES, "high"),
    "symlink": ("symlink x {R}/out/link", WRITES, "high"),
    "rename": ("rename {R}/out/old {R}/out/new", WRITES, "high"),
    "link": ("link {R}/out/file {R}/out/twin", WRITES, "high"),
    "remove": ("remove {R}/out/doomed", WRITES, "high"),
    "chmod": ("chmod {R}/lib.so", WRITES, "high"),
    "chown": ("chown {R}/lib.so", WRITES, "high"),
    "truncate": ("truncate {R}/lib.so", WRITES, "high"),
    "fchmod": ("fchmod {R}/lib.so", WRITES, "high"),
    "dotdot": ("at {R}/bin mkdir ../../escaped", WRITES, "high"),
    "magic": ("mkdir {R}/magic/by-magic", WRITES, "high"),
    "bind": ("bind {R}/out {R}/mnt", MOUNTS, "high"),
    "rbind": ("rbind {R}/out {R}/mnt", MOUNTS, "high"),
    "held": ("hold 40 {R}/out bind /proc/self/fd/40 {R}/mnt", MOUNTS, "high"),
    "graft": ("graft {R}/out {R}/mnt", MOUNTS, "high"),
    "moved": ("move {host}/mounted {R}/mnt", MOUNTS, "high"),
    "file": ("bind {R}/lib.so {R}/bin/busybox unmount {R}/bin/busybox", MOUNTS, "high"),
    "target": ("mount tmpfs {R}/out", MOUNTS, "high"),
    "sysfs": ("mount sysfs {R}/mnt", MOUNTS, "high"),
    "ramfs": ("attach ramfs {R}/mnt", MOUNTS, "high"),
    "socket": ("socket 2", "hook-opens-network", "high"),
    "secret": ("read {R}/out/.ssh/key", "hook-opens-host-secret", "high"),
    "ptrace": ("ptrace", "hook-traces-process", "high"),
    "program": ("exec /bin/true", PROGRAM, "medium"),
    "unsealed": ("unsealed {ldconfig} fexec ldconfig -V", PROGRAM, "medium"),
    "disguised": ("sealed /bin/true fexec ldconfig", PROGRAM, "medium"),
    "survivor": ("leave {host}/release", "hook-leaves-process", "medium"),
}


# A guest has security hooks to go without, and the pure cgroup v2 that crun asks for.
SETUPS = ["runc-deepest", "crun-tracepoints"][: 1 + IN_GUEST]


@pytest.fixture(scope="module", params=SETUPS)
def seen(request, tmp_path_factory):
    runtime, attach = request.param.split("-")
    folder = tmp_path_factory.mktemp("invariants")
    host, hook = folder / "host", toolkit.install(folder / "nvidia-hook")
    (host / ".ssh").mkdir(parents=True)
    (host / "mounted").mkdir()
    for name in ("file", "old", "doomed", ".ssh/key"):
        (host / name).touch()
    os.mknod(host / "release", stat.S_IFIFO | 0o600)
    other, configured = toolkit.install(folder / "any"), toolkit.install(folder / "site-hook")
    config = folder / "settings/config.toml"
    config.parent.mkdir()
    config.write_text(
        f'[nvidia-ctk]\npath = "{configured}"\n[nvidia-container-cli]\ndebug = "{host}/log"\n'
        f'[nvidia-container-runtime.modes.cdi]\nspec-dirs = ["{folder}/settings"]\n'
    )
    made = {}

    def add(name, text, stage="createContainer", hook=hook):
        container = made[name] = bundle(folder, name)
        (container.rootfs / "mnt").mkdir()
        (container.rootfs / "out").symlink_to(host)
        (container.rootfs / "lib.so").symlink_to(host / "file")
        (container.rootfs / "magic").symlink_to(f"/proc/self/root{host}")
        names = {"R": container.rootfs, "host": host, "ldconfig": toolkit.ldconfig()}
        container.add_hook(stage, hook, *toolkit.steps(text, **names))
        return container

    for name, (text, *_) in SCENARIOS.items():
        # What a createContainer hook leaves ends with the container's PID namespace.
        add(name, text, "prestart" if name == "survivor" else "createContainer")
    add("prestart", "join bind {R}/out {R}/mnt", "prestart")
    add("poststop", "create {R}/inside create {host}/outside", "poststop")
    add("host-mount", "mount tmpfs {R}/mnt unmount {R}/mnt", "prestart")
    add("other", "create {host}/state socket 2 exec /bin/true", hook=other)
    add("configured", "create {host}/log create {host}/state", hook=configured)
    add("no-pivot", "isolate hold 40 {R} move {R} / chroot /proc/self/fd/40 mkdir /made")
    add("inherits", "exit").set_environment(LD_LIBRARY_PATH="/usr/local/nvidia/lib64")
    add("wrapped", "create {R}/out/state", hook=script(folder / "nvidia-ctk", f'{other} "$@"; :'))

    lone = toolkit.install(folder / "bin/nvidia-container-cli")
    rootfs = made["create"].rootfs
    spec, installer = folder / "settings/nvidia.yaml", toolkit.install(folder / "x/nvidia-ctk")
    survivor = made["survivor"]  # in the foreground, crun would wait for what the hook leaves
    commands = [
        ["mount", "-t", "tmpfs", "tmpfs", host / "mounted"],
        *(each.command(runtime=runtime) for each in made.values() if each is not survivor),
        survivor.command("run", "--detach", runtime=runtime),
        [*survivor.runtime(runtime), "delete", "--force", survivor.id],
        [lone, "create", rootfs / "inside", "create", rootfs / "out/lone", "configure", rootfs],
        [lone, "create", host / "queried"],
        [other, "create", config, "chmod", configured, "create", host / "config.toml"],
        [other, "create", f"{spec}.tmp"],
        [installer, "rename", f"{spec}.tmp", spec],
    ]
    environment = {
        "PATH": f"{lone.parent}:{os.environ['PATH']}",
        "NVIDIA_CTK_CONFIG_FILE_PATH": str(config),
    }
    capture = folder / "capture"
    try:
        report = cli.run(
            ["unshare", "--mount", *one_after_another(*commands)],
            *("--attach", attach, "--record", capture),
            env=os.environ | environment,
        )
    finally:
        os.close(os.open(host / "release", os.O_RDWR))
    is_exact = report.summary["coverage"]["attach"]["hooks"] == "security_hooks"
    if IN_GUEST and os.uname().machine == "x86_64":
        assert is_exact == (attach == "deepest")
    return SimpleNamespace(
        made=made, report=report, host=host, folder=folder, capture=capture, is_exact=is_exact
    )


def verdicts(seen, name):
    return [(f["rule"], f["severity"]) for f in seen.report.findings_in(seen.made[name].id)]


def evidence(seen, name):
    return seen.report.findings_in(seen.made[name].id)[0]["evidence"][0]


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_breach_is_caught_in_its_own_container(seen, name):
    assert verdicts(seen, name) == [SCENARIOS[name][1:]]


@pytest.mark.parametrize(
    ("name", "operation", "path", "link", "by_name_alone"),
    [
        ("create", "create", "created", "/out", False),
        ("overwrite", "write", "file", "/lib.so", False),
        ("fchmod", "chmod", "file", None, False),
        ("mkdir", "mkdir", "folder", "/out", True),
        ("mknod", "mknod", "fifo", "/out", True),
        ("symlink", "symlink", "link", "/out", True),
        ("rename", "rename", "new", "/out", True),
        ("link", "link", "twin", "/out", True),
        ("remove", "remove", "doomed", "/out", True),
        ("chmod", "chmod", "file", "/lib.so", True),
        ("chown", "chown", "file", "/lib.so", True),
        ("truncate", "truncate", "file", "/lib.so", True),
    ],
)
def test_a_write_names_the_hosts_file_and_the_link(
    seen, name, operation, path, link, by_name_alone
):
    event = evidence(seen, name)
    assert (event["operation"], event["origin"], event["link"]) == (operation, "host", link)
    assert event["path"] == str(seen.host / path)
    assert event["inferred"] == (by_name_alone and not seen.is_exact)


@pytest.mark.parametrize("name", ["bind", "rbind", "held", "graft", "prestart"])
def test_a_binds_source_is_exact(seen, name):
    event = evidence(seen, name)
    source = event["source"]
    assert (source["path"], source["file_type"]) == (str(seen.host), "directory")
    assert (event["container_path"], event["inferred"], source["inferred"]) == (
        "/mnt",
        False,
        False,
    )


def test_a_poststop_hooks_files_are_told_apart_by_path(seen):
    writes = seen.report.events("hook.write", seen.made["poststop"].id)
    assert [(write["name"], write["origin"]) for write in writes] == [
        ("inside", "container"),
        ("outside", "host"),
    ]


def test_a_move_in_place_of_a_pivot_is_no_breach(seen):
    (move,) = seen.report.events("hook.mount", seen.made["no-pivot"].id)
    assert (move["operation"], verdicts(seen, "no-pivot")) == ("move", [])


def test_the_hosts_mount_table_is_guarded(seen):
    assert verdicts(seen, "host-mount") == [("hook-changes-host-mounts", "medium")] * 2


def test_severity_follows_the_vendor(seen):
    assert verdicts(seen, "other") == [(WRITES, "low")]
    assert verdicts(seen, "configured") == [(WRITES, "high")]
    assert (WRITES, "high") in verdicts(seen, "wrapped")


def test_an_inherited_variable_is_exposure(seen):
    (start,) = seen.report.events("hook.start", seen.made["inherits"].id)
    exposed = bool(start["variables"])  # runc passes them on before 1.3
    assert verdicts(seen, "inherits") == [("hook-inherits-loader-variable", "low")] * exposed


def test_the_cli_is_a_hook_without_a_runtime(seen):
    (finding,) = seen.report.findings_in(str(seen.made["create"].rootfs))
    assert (finding["rule"], finding["severity"]) == (WRITES, "high")
    assert finding["evidence"][0]["path"] == str(seen.host / "lone")
    assert "queried" not in str(seen.report.lines)


def test_changes_to_the_toolkit(seen):
    found = [
        (os.path.relpath(event["path"], seen.folder), event["part"], finding["severity"])
        for finding in seen.report.findings
        if finding["rule"] == "toolkit-file-changed"
        for event in finding["evidence"]
    ]
    assert found == [
        ("settings/config.toml", "config", "medium"),
        ("site-hook", "program", "medium"),
        ("settings/nvidia.yaml", "cdi_spec", "info"),
    ]


def test_nothing_is_lost(seen):
    assert seen.report.summary["losses"] == {}


@pytest.mark.host_only
def test_the_capture_replays_to_the_same_report_and_tells_the_story(seen):
    assert cli.replay(seen.capture, prefix=cli.AS_NOBODY).lines == seen.report.lines
    text = cli.gpuwarden("replay", seen.capture, "--events").stdout
    assert f"mounted {seen.host} on /mnt." in text
    assert "/out in the container led there" in text
