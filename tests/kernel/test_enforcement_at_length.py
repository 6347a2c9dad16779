"""Enforcement over many starts, generated rules and reloads, on this test's own processes."""

import random
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

from gpuwarden.host.kill import kill_if_older
from gpuwarden.model.errors import UserError
from gpuwarden.sensor import enforcer
from gpuwarden.sensor.layouts import Scope
from tests.support import cli, enforcing, ioctls, toolkit
from tests.support.containers import bundle, inside, own_cgroup
from tests.support.enforcing import rule, write_rules
from tests.support.programs import compiled

pytestmark = [pytest.mark.kernel, pytest.mark.host_only]
STARTS = 200


def test_200_healthy_starts_all_succeed(tmp_path):
    hook = toolkit.install(tmp_path / "nvidia-cdi-hook")
    cdi, legacy = (toolkit.furnish(enforcing.marking(tmp_path, name)) for name in ("cdi", "legacy"))
    toolkit.add_cdi_hooks(cdi, hook)
    driver_root = toolkit.make_driver_root(tmp_path / "driver")
    legacy.add_hook("prestart", hook, *toolkit.legacy_steps(legacy.rootfs, driver_root))
    lines = []
    for container in (cdi, legacy):
        image, rootfs = container.rootfs.rename(container.folder / "image"), container.rootfs
        start = shlex.join(container.command())
        lines.append(f"cp -al {image} {rootfs}; {start}; ls {rootfs}/started; rm -r {rootfs}")
    output = tmp_path / "report"
    process = cli.gpuwarden(
        *("run", "--enforce", "--format", "jsonl", "--output", output, "--"),
        *("unshare", "--mount", "sh", "-ec", "\n".join(lines * (STARTS // 2))),
    )
    assert (process.returncode, process.stdout.count("started")) == (0, STARTS), process.stderr
    assert cli.Report(output.read_text()).findings == []


CONTROLS = (
    *(ioctls.GET_NAME_STRING, ioctls.SET_COMPUTE_MODE, ioctls.DEBUG_WRITE),
    *(0x2080D123, 0x20809123, 0x20820042, 0x7777),
)
CLASSES = (0x80, 0x83DE, 0xB2CC, 0xC5C0, 0x4242)
DEVICES = {"nvidiactl": "/dev/full", "nvidia1": "/dev/zero", "nvidia-uvm": "/dev/random"}
IMAGES = ("team/a", "team/b", "other/c")
LEAVES = [
    *({"control_id": control} for control in CONTROLS),
    *({"class_id": class_id} for class_id in CLASSES),
    *({"device": device} for device in DEVICES),
    *({"container.image": image} for image in IMAGES),
    {"container.image": {"prefix": "team/"}},
    {"container": {"exists": True}},
    {"control": {"glob": "NV2080_*_GET_*"}},
    {"control": {"exists": True}},
    {"class": ["GT200_DEBUGGER", "NV01_DEVICE_0"]},
    {"name": "NV_ESC_RM_FREE"},
    {"name": {"prefix": "UVM_"}},
    {"number": 0x2B},
    {"privilege": "admin"},
    {"privilege": "user"},
    {"wrapped": True},
    {"process.role": "workload"},
    {"process.admin": True},
    {"process.uid": 0},
]


def condition(chance, depth):
    if not depth:
        return chance.choice(LEAVES)
    parts = [condition(chance, chance.randrange(depth)) for _ in range(chance.randint(1, 3))]
    return {chance.choice(["all", "any", "not"]): parts}


def some_call(chance):
    device, how = chance.choice([*DEVICES]), chance.choice(["plain", "xfer"])
    if device == "nvidia-uvm":
        return [DEVICES[device], *ioctls.call(chance.choice([37, 62, 999]), bytes(64))]
    request, argument = chance.choice(
        [
            *[(ioctls.CONTROL, ioctls.control_argument(1, chance.choice(CONTROLS)))] * 3,
            *[(ioctls.ALLOC, ioctls.alloc_argument(1, 2, chance.choice(CLASSES)))] * 2,
            (ioctls.FREE, ioctls.free_argument(2)),
        ]
    )
    return [DEVICES[device], *ioctls.call(request, argument, how=how)]


def test_the_kernels_verdicts_agree_with_the_engine_on_generated_rules_and_calls(tmp_path):
    chance, calls_each = random.Random(6), 150
    rules = [
        rule(
            f"generated-{number}",
            ["driver.ioctl"],
            {"all": [*narrowing, condition(chance, 2), condition(chance, 3)]},
            repeats={"every": "0s"},
        )
        # The first rule that matches is named, so the broad ones come last.
        for number, narrowing in enumerate(
            [[leaf] for leaf in LEAVES[:12] * 3] + [LEAVES[-4:-3]] * 3
        )
    ]

    def calls(sender):
        return "\n".join(shlex.join([sender, *some_call(chance)]) for _ in range(calls_each))

    lines = [calls(str(compiled("sender")))]
    for image in IMAGES:
        # The pause lets the kernel learn the container's labels, as a real program's start does.
        script = f"until [ -e /go ]; do sleep 0.01; done\n{calls('/sender')}"
        container = bundle(tmp_path, image.replace("/", "-"), ["sh", "-c", script])
        container.config["annotations"] = {enforcing.IMAGE: image}
        container.add(compiled("sender"), "/sender")
        described = f"grep -q {container.id} {tmp_path}/capture"
        lines.append(f"(until {described}; do sleep 0.01; done; : > {container.rootfs}/go) &")
        lines.append(shlex.join(container.command()))
    report = cli.run(
        ["sh", "-c", "\n".join([*lines, "true"])],
        *("--enforce", "--rules", write_rules(tmp_path / "rules.yaml", *rules)),
        *("--driver-version", "580.126.20", "--record", tmp_path / "capture"),
        *(f"--device={name}={path}" for name, path in DEVICES.items()),
    )
    by_kernel = {
        event["process"]["pid"]: event["verdict"] and event["verdict"]["rule"]
        for event in report.events("driver.ioctl")
    }
    # Under other ids, so that no finding can come from a verdict.
    alerts = [each | {"id": f"plain-{each['id']}", "action": "alert"} for each in rules]
    replayed = cli.replay(
        tmp_path / "capture", "--rules", write_rules(tmp_path / "a.yaml", *alerts)
    )
    by_engine = dict.fromkeys(by_kernel)
    for finding in reversed(replayed.findings):
        if finding["rule"].startswith("plain-"):
            by_engine[finding["process"]["pid"]] = finding["rule"].removeprefix("plain-")
    assert by_kernel == by_engine
    spread = Counter(by_kernel.values())
    assert spread.total() == calls_each * (1 + len(IMAGES))
    assert len(spread) > 10
    assert spread[None] > 50


def test_a_reload_replaces_the_rules_and_a_bad_one_keeps_them(tmp_path):
    def denying(match):
        return write_rules(tmp_path / "rules.yaml", rule("mine", ["driver.ioctl"], match))

    def blocked():
        for control in (ioctls.GET_NAME_STRING, ioctls.SET_COMPUTE_MODE):
            command = [compiled("sender"), "/dev/full", *ioctls.control(1, control)]
            count = len(events())
            subprocess.run(inside(cgroup, command), check=False)
            yield bool(cli.wait_until(lambda: events()[count:])[0]["verdict"])  # noqa: B023

    def events():
        return cli.Report(output.read_text().rpartition("\n")[0]).events("driver.ioctl")

    def reload():
        process.send_signal(signal.SIGHUP)
        return next(line for line in process.stderr if "eloaded" in line)

    output = tmp_path / "report"
    with own_cgroup() as cgroup:
        words = [
            *("watch", "--enforce", "--cgroup", cgroup, "--store", tmp_path / "store"),
            *("--rules", denying({"control_id": ioctls.GET_NAME_STRING}), *cli.STAND_IN),
            *("--events", "--format", "jsonl", "--output", output),
        ]
        command = [*cli.GPUWARDEN, *map(str, words)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert "enforcing" in process.stderr.readline()
                assert [*blocked()] == [True, False]
                denying({"control_id": ioctls.SET_COMPUTE_MODE})
                assert "Reloaded" in reload()
                assert [*blocked()] == [False, True]
                denying({"status": "NV_OK"})
                assert "the kernel cannot" in reload()
                assert [*blocked()] == [False, True]
            finally:
                process.terminate()


def test_a_rule_that_the_kernel_cannot_decide_kills_and_replays_the_same(tmp_path):
    rules = write_rules(
        tmp_path / "rules.yaml", rule("mine", ["driver.ioctl"], {"error": "ENOTTY"}, "kill")
    )
    program = (
        "import fcntl, os, time\n"
        f"try: fcntl.ioctl(os.open('/dev/full', 0), {ioctls.FREE}, bytes(16))\n"
        "except OSError: time.sleep(60)"
    )
    report = cli.run(
        [sys.executable, "-c", program],
        *("--enforce", "--rules", rules, "--record", tmp_path / "capture", *cli.STAND_IN),
        status=128 + signal.SIGKILL,
    )
    assert [(f["rule"], f["action"]) for f in report.findings] == [("mine", "killed")]
    assert cli.replay(tmp_path / "capture", "--rules", rules).findings == report.findings


def test_a_stalled_monitor_and_an_excepted_filesystem_fail_no_healthy_start(tmp_path):
    hook, data = toolkit.install(tmp_path / "nvidia-hook"), tmp_path / "data"
    data.mkdir()
    made = {name: enforcing.marking(tmp_path, name) for name in ("whole", "part", "root")}
    for container, source in zip(made.values(), (data, data / "models", "/"), strict=True):
        (container.rootfs / "mnt").mkdir()
        container.add_hook("createContainer", hook, "bind", str(source), f"{container.rootfs}/mnt")
    for name, call in (
        ("listed", ioctls.debugger_write()),
        ("unlisted", ioctls.set_compute_mode()),
    ):
        sending = shlex.join(["/sender", "/dev/full", *call])
        made[name] = bundle(tmp_path, name, ["sh", "-c", sending])
        made[name].add(compiled("sender"), "/sender")
        made[name].config["annotations"] = {enforcing.IMAGE: "team/debug"}
    profile = tmp_path / "profile.yaml"
    profile.write_text(
        "{version: 1, profile: p, images: [team/debug], driver: {roles: [debugger]}}"
    )
    exception = {"name": "data", "when": {"source.path": {"prefix": str(data)}}}
    override = {"version": 1, "override": "hook-mounts-unexpected", "exceptions": [exception]}
    starts = [shlex.join(container.command()) for container in made.values()]
    mounting = f'mount -t tmpfs data {data}; mkdir {data}/models; exec "$@"'
    # While gpuwarden is stopped, the kernel gets no container's labels.
    report = cli.run(
        ["sh", "-c", "\n".join(["kill -STOP $PPID", *starts, "kill -CONT $PPID"])],
        *("--enforce", "--rules", write_rules(tmp_path / "rules.yaml", override)),
        *("--profile", profile, "--profile", "default", *cli.STAND_IN),
        prefix=["unshare", "--mount", "sh", "-ec", mounting, "sh"],
    )
    for name, container in made.items():
        is_blocked = any(event["verdict"] for event in report.events("", container.id))
        is_told = any(f["action"] != "alert" for f in report.findings_in(container.id))
        assert is_blocked == is_told == (name in ("root", "unlisted")), name
    assert [enforcing.has_started(made[name]) for name in ("whole", "part")] == [True, True]


def test_programs_that_stop_nothing_are_refused(monkeypatch):
    monkeypatch.setattr(enforcer, "_ways", lambda _: [enforcer.Way("kill", ())])
    with pytest.raises(
        UserError, match=r"Nothing can be enforced here: .* did not stop a test call"
    ):
        enforcer.load_enforcing(Scope.TREE, may_go_deep=False)


def test_a_process_that_began_after_the_event_is_spared():
    before = time.time() - 1
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        assert not kill_if_older(process.pid, before)
    assert process.returncode == 0
