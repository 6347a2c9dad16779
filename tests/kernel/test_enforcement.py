"""One `run --enforce` under real runc, in whatever mode this kernel allows.

The "host" is a folder of the test's own, and /dev/full stands in for the driver: it answers ENOTTY
to each ioctl that reaches it.
"""

import os
import shlex
from types import SimpleNamespace

import pytest

from tests.support import cli, enforcing, ioctls, toolkit
from tests.support.containers import script
from tests.support.enforcing import has_started, marking, rule
from tests.support.needs import IN_GUEST
from tests.support.programs import compiled

pytestmark = pytest.mark.kernel
RUNS, WRITES = "hook-runs-container-content", "hook-writes-host-file"
MOUNTS, UNREADABLE = "hook-mounts-unexpected", "unreadable-call-blocked"

# Every image has a link /out to the host's folder.
SEEN_BY_TRACEPOINTS = {
    "mprotect": ("mprotect {R}/bin/busybox", RUNS),
    "exec": ("isolate pivot {R} exec /bin/true", RUNS),
    "create": ("create {R}/out/created", WRITES),
    "overwrite": ("create {R}/out/file", WRITES),
}
NEED_SECURITY_HOOKS = {
    "mkdir": "mkdir {R}/out/folder",
    "mknod": "mkfifo {R}/out/fifo",
    "symlink": "symlink x {R}/out/link",
    "rename": "rename {R}/out/file {R}/out/renamed",
    "link": "link {R}/out/file {R}/out/twin",
    "remove": "remove {R}/out/file",
    "chmod": "chmod {R}/out/file",
    "chown": "chown {R}/out/file",
    "truncate": "truncate {R}/out/file",
}
BINDS = {"bind": "bind {R}/out {R}/mnt", "graft": "graft {R}/out {R}/mnt"}
# Only a guest has the pure cgroup v2 that crun asks for.
PRELOADS = ["preload", "preload-overlay", "preload-crun"][: 2 + IN_GUEST]
CDI_STARTS = ["cdi", "cdi-overlay", "cdi-crun"][: 2 + IN_GUEST]
HOWS = ["plain", "xfer", "not-resident", *["32-bit"] * (os.uname().machine == "x86_64")]


def listing(folder):
    return {path.name: path.lstat().st_ctime_ns for path in folder.iterdir()}


@pytest.fixture(scope="module")
def seen(folder):
    hook, made, hosts = toolkit.install(folder / "nvidia-hook"), {}, {}

    def add(name, text, hook=hook, stage="createContainer"):
        container = made[name] = marking(folder, name)
        host = hosts[name] = folder / "host" / name
        host.mkdir(parents=True)
        (host / "file").write_text("the host's")
        (container.rootfs / "mnt").mkdir()
        (container.rootfs / "out").symlink_to(host)
        container.add_hook(stage, hook, *toolkit.steps(text, R=container.rootfs, host=host))

    texts = {name: text for name, (text, _) in SEEN_BY_TRACEPOINTS.items()}
    for name, text in (texts | NEED_SECURITY_HOOKS | BINDS).items():
        add(name, text)
    made |= {name: enforcing.preloading(folder, name, hook) for name in PRELOADS}
    other = toolkit.install(folder / "any")
    add("wrapped", "create {R}/out/state", script(folder / "nvidia-ctk", f'{other} "$@"; :'))
    add("other-vendor", "create {host}/state", other)
    add("excepted", "create {host}/state")
    add("logging", "create {host}/log create /dev/null create /proc/self/comm")
    for name in CDI_STARTS:
        made[name] = toolkit.add_cdi_hooks(toolkit.furnish(marking(folder, name)), hook)
    made["legacy"] = toolkit.furnish(marking(folder, "legacy"))
    driver_root = toolkit.make_driver_root(folder / "driver")
    made["legacy"].add_hook(
        "prestart", hook, *toolkit.legacy_steps(made["legacy"].rootfs, driver_root)
    )

    config = folder / "config.toml"
    config.write_text(f'[nvidia-container-cli]\ndebug = "{hosts["logging"]}/log"\n')
    exception = {"name": "state", "when": {"path": {"glob": "*/host/exc[a-f]pted/*"}}}
    rules = enforcing.write_rules(
        folder / "rules.yaml",
        {"version": 1, "override": WRITES, "exceptions": [exception]},
        rule("no-debugging", ["driver.ioctl"], {"control": {"prefix": "NV83DE_"}}),
        rule("no-gpu-3", ["driver.open"], {"device": "nvidia3"}),
    )
    sender = compiled("sender")
    commands = [
        *(enforcing.on_overlay(made[name]) for name in made if "overlay" in name),
        *(made[name].command(runtime="crun" if "crun" in name else "runc") for name in made),
        *([sender, "/dev/full", *ioctls.debugger_write(how=how)] for how in HOWS),
        [sender, "/dev/full", *ioctls.debugger_write(how="bad-pointer")],
        [sender, "/dev/full", *ioctls.set_compute_mode()],
        [sender, "/dev/zero"],
    ]
    lines = [shlex.join(map(str, command)) for command in commands]
    before = {name: listing(host) for name, host in hosts.items()}
    report = cli.run(
        ["unshare", "--mount", "sh", "-c", "\n".join([*lines, "true"])],
        *("--enforce", "--rules", rules, "--record", folder / "capture"),
        *(*cli.STAND_IN, "--device", "nvidia3=/dev/zero"),
        env=os.environ | {"NVIDIA_CTK_CONFIG_FILE_PATH": str(config)},
    )
    mode = report.summary["coverage"]["enforcement"]
    return SimpleNamespace(
        made=made,
        report=report,
        folder=folder,
        mode=mode,
        action="killed" if mode == "kill" else "denied",
        untouched={name for name, host in hosts.items() if listing(host) == before[name]},
    )


def outcomes(seen, name):
    return {(f["rule"], f["action"]) for f in seen.report.findings_in(seen.made[name].id)}


def test_the_mode_is_the_best_that_the_kernel_has(seen):
    assert seen.mode == (enforcing.mode_of_guest() or seen.mode) != "off"
    assert ("nothing can be denied" in seen.report.notes) == (seen.mode == "kill")


@pytest.mark.parametrize("name", PRELOADS)
def test_a_preloaded_library_never_runs_and_its_container_does_not_start(seen, name):
    container = seen.made[name]
    assert not (container.folder / "marker").exists()
    assert not has_started(container)
    assert outcomes(seen, name) == {(RUNS, seen.action)}


@pytest.mark.parametrize("name", SEEN_BY_TRACEPOINTS)
def test_a_breach_fails_the_start_in_every_mode(seen, name):
    assert outcomes(seen, name) == {(SEEN_BY_TRACEPOINTS[name][1], seen.action)}
    assert not has_started(seen.made[name])
    assert name in seen.untouched or seen.action == "killed"


@pytest.mark.parametrize("name", NEED_SECURITY_HOOKS)
def test_a_change_is_called_denied_only_if_it_did_not_happen(seen, name):
    can_deny = seen.mode != "kill"
    assert outcomes(seen, name) == {(WRITES, "denied" if can_deny else "alert")}
    assert (name in seen.untouched) == can_deny
    assert has_started(seen.made[name]) != can_deny
    (finding,) = seen.report.findings_in(seen.made[name].id)
    assert (finding["evidence"][0]["operation"], finding["evidence"][0]["link"]) == (name, "/out")


@pytest.mark.parametrize("name", BINDS)
def test_a_bound_host_folder_stops_the_start_before_the_workload(seen, name):
    assert outcomes(seen, name) == {(MOUNTS, "killed")}
    assert not has_started(seen.made[name])


def test_the_start_fails_though_a_wrapper_ignores_the_denial(seen):
    assert (WRITES, seen.action) in outcomes(seen, "wrapped")
    assert not has_started(seen.made["wrapped"])


@pytest.mark.parametrize("name", [*CDI_STARTS, "legacy", "excepted", "logging"])
def test_a_healthy_start_succeeds_in_silence(seen, name):
    assert outcomes(seen, name) == set()
    assert has_started(seen.made[name])


def test_another_vendors_hook_may_keep_state_on_the_host(seen):
    assert outcomes(seen, "other-vendor") == {(WRITES, "alert")}
    assert has_started(seen.made["other-vendor"])


def test_driver_calls_are_judged_however_they_are_sent(seen):
    *debugging, bad_pointer, allowed = seen.report.events("driver.ioctl")
    error = "ENOTTY" if seen.mode == "kill" else "EPERM"
    for how, call in zip(HOWS, debugging, strict=True):
        unreadable = how == "not-resident" and seen.mode != "lsm"
        verdict = {"action": seen.action, "rule": "no-debugging", "unreadable": unreadable}
        assert (how, call["verdict"], call["error"]) == (how, verdict, error)
    assert bad_pointer["verdict"]["unreadable"]
    assert (allowed["verdict"], allowed["error"]) == (None, "ENOTTY")
    found = {(f["rule"], f["action"]) for f in seen.report.findings if not f["container"]}
    assert {(name, seen.action) for name in ("no-debugging", UNREADABLE, "no-gpu-3")} <= found


@pytest.mark.host_only
def test_a_replay_gives_the_same_findings(seen):
    replayed = cli.replay(
        seen.folder / "capture", "--rules", seen.folder / "rules.yaml", prefix=cli.AS_NOBODY
    )
    assert replayed.findings == seen.report.findings
    assert replayed.summary["coverage"]["enforcement"] == seen.mode
