"""The real daemon, on a cgroup of its own, with /dev/full as a stand-in for the driver."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
import urllib.parse
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuwarden.daemon.metrics import METRICS
from gpuwarden.sources.detect import open_records
from tests.support import cli, daemon, debian, ioctls
from tests.support.containers import inside, own_cgroup
from tests.support.daemon import ids, metric, received, stored
from tests.support.needs import PATIENCE, ROOT, program
from tests.support.programs import compiled
from tests.support.receivers import free_port, http_server, is_listening

pytestmark = [pytest.mark.kernel, pytest.mark.host_only]

UNIT = ROOT / "deploy/gpuwarden.service"
CONFIG = """
store = "state/findings.db"
capture_dir = "state/captures"
rules = ["rules.yaml"]
listen = 0
node = "gpu-7"
[[destinations]]
type = "webhook"
url = "{url}"
"""
RULE = """
version: 1
id: {id}
title: A control that the test sends
severity: low
events: driver.ioctl
match: {{control_id: 0x12345678}}
message: "{{process.comm}} sent it."
repeats: {{every: 0s}}
"""
OK, DOWN = ((status, {}, b"") for status in (200, 503))


def configure(folder, server, more=""):
    (folder / "rules.yaml").write_text(RULE.format(id="first"))
    (folder / "config.toml").write_text(more + CONFIG.format(url=server.url))
    return folder / "config.toml"


def sending(cgroup, count=1, sender=None):
    calls = [ioctls.control(ioctls.DEVICE, 0x12345678, n.to_bytes(4)) for n in range(count)]
    return inside(cgroup, [sender or compiled("sender"), "/dev/full", *sum(calls, [])])  # noqa: RUF017


def with_the_capabilities_of_the_unit():
    names = re.search(r"^CapabilityBoundingSet=(.*)$", UNIT.read_text(), re.MULTILINE)[1]
    bounds = "".join(f",+{name[4:].lower()}" for name in names.split())
    return ["setpriv", "--no-new-privs", "--inh-caps=-all", f"--bounding-set=-all{bounds}"]


def prometheus_program(name):
    folder = debian.cached("prometheus", lambda target: debian.unpack(["prometheus"], target))
    return folder / "usr/bin" / name


@contextlib.contextmanager
def prometheus(folder, url):
    """Yields a function that asks it a query."""
    job = {"job_name": "gpuwarden", "static_configs": [{"targets": [url.partition("//")[2]]}]}
    settings = {"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    port = free_port()

    def ask(query):
        address = f"http://127.0.0.1:{port}/api/v1/query?query={urllib.parse.quote(query)}"
        status, body = daemon.get(address) if is_listening(port) else (0, "")
        return json.loads(body)["data"]["result"] if status == 200 else []

    options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb"]
    options += [f"--web.listen-address=127.0.0.1:{port}", "--log.level=error"]
    with subprocess.Popen([prometheus_program("prometheus"), *options]) as process:
        try:
            yield ask
        finally:
            process.kill()


@pytest.fixture(scope="module")
def life(folder):
    """A start, a finding, a scrape, a bad reload, a good one, and a stop with records unread."""
    seen = SimpleNamespace(store=folder / "state/findings.db")
    sender = shutil.copy(compiled("sender"), folder / "\x1b[2J\n<b>\udcff")
    (folder / "report").write_text("from before\n")
    environment = os.environ | {"NOTIFY_SOCKET": f"{folder}/notify", "WATCHDOG_USEC": "30000000"}
    messages = []

    def reload(outcome):
        running.process.send_signal(signal.SIGHUP)
        cli.wait_until(lambda: outcome in running.log())

    def send(**how):
        before = len(server.requests)
        subprocess.run(sending(cgroup, **how), check=True)
        cli.wait_until(lambda: len(server.requests) > before)

    def listen():
        while message := manager.recv(4096).decode():
            messages.append(message)

    with contextlib.ExitStack() as stack:
        manager = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        manager.bind(environment["NOTIFY_SOCKET"])
        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        stack.callback(listener.join, PATIENCE)
        stack.callback(manager.sendto, b"", environment["NOTIFY_SOCKET"])
        server, cgroup = stack.enter_context(http_server()), stack.enter_context(own_cgroup())
        config = configure(folder, server, 'output = "report"\nrecord = "record"')
        prefix = with_the_capabilities_of_the_unit()
        running = stack.enter_context(daemon.running(config, cgroup, prefix, env=environment))
        ask = stack.enter_context(prometheus(folder, running.url))
        send(sender=sender)
        seen.modes = {path.stat().st_mode & 0o777 for path in seen.store.parent.glob("findings*")}

        (folder / "rules.yaml").write_text(RULE.format(id="second"))
        config.write_text("")
        reload("may be cut short")
        config.write_text(CONFIG.format(url="no address"))
        reload("must look like")
        send()
        cli.wait_until(lambda: ask("gpuwarden_last_reload_successful == 0"))
        cli.wait_until(lambda: ask('gpuwarden_delivered_total{destination="webhook"} == 2'))
        seen.series = ask('{job="gpuwarden"}')
        seen.exposition = daemon.get(f"{running.url}/metrics")[1]

        changed = 'store_days = 1\noutput = "report"\nrecord = "record"'
        config.write_text(changed + CONFIG.format(url=server.url))
        reload("Reloaded")
        running.process.send_signal(signal.SIGSTOP)
        subprocess.run(sending(cgroup, 50), check=True)
        running.process.terminate()
        running.process.send_signal(signal.SIGCONT)
        running.stop()
    seen.received, seen.log, seen.messages = received(server), running.log(), messages
    seen.report = (folder / "report").read_text()
    return seen


def test_a_bad_reload_changes_nothing_and_a_stop_delivers_what_was_unread(life):
    assert [finding["rule"] for finding in life.received] == ["first"] * 2 + ["second"] * 50
    assert ids(life.received) == ids(stored(life.store))
    assert {finding["node"] for finding in life.received} == {"gpu-7"}
    assert "Not reloaded, so nothing has changed: Destination webhook:" in life.log
    assert "1 destination. The change of store_days takes a restart." in life.log
    assert life.modes == {0o600}


def test_prometheus_scrapes_every_metric_and_promtool_finds_no_fault(life):
    def values(name, label):
        found = [series for series in life.series if series["metric"]["__name__"] == name]
        return {series["metric"][label]: float(series["value"][1]) for series in found}

    assert values("up", "job") == {"gpuwarden": 1}
    others = dict.fromkeys(("info", "medium", "high", "critical"), 0)
    assert values("gpuwarden_findings_total", "severity") == others | {"low": 2}
    assert values("gpuwarden_events_total", "kind") == {"driver.open": 2, "driver.ioctl": 2}
    assert values("gpuwarden_enforcement_info", "mode") == {"off": 1}
    assert {"hooks", "driver"} <= set(values("gpuwarden_attach_info", "layer"))
    assert "identities.processes" in values("gpuwarden_cache_entries", "cache")
    names = {series["metric"]["__name__"] for series in life.series}
    assert {each.name for each in METRICS} - names == {"gpuwarden_losses_total"}
    check = [prometheus_program("promtool"), "check", "metrics"]
    subprocess.run(check, input=life.exposition, text=True, check=True)


def test_the_service_manager_hears_of_each_phase(life):
    first_lines = [message.split("\n")[0] for message in life.messages]
    phases = [line.removesuffix("=1") for line in first_lines if line != "WATCHDOG=1"]
    assert phases == ["READY", *["RELOADING", "READY"] * 3, "STOPPING"]
    assert "WATCHDOG=1" in first_lines[2:]


def test_a_hostile_name_stays_text_and_the_report_is_appended_to(life):
    assert life.received[0]["process"]["comm"] == "\x1b[2J\n<b>\\xff"
    assert life.report.startswith("from before\n")
    for text in (life.report, cli.gpuwarden("findings", "--store", life.store).stdout):
        assert r"\x1b[2J\n<b>\xff sent it." in text
        assert all(line.isprintable() for line in text.split("\n"))


def test_the_piece_that_a_finding_names_replays_to_its_id(life, folder):
    last = stored(life.store)[-1]
    report = cli.replay(
        folder / "state/captures" / last["capture"], "--rules", folder / "rules.yaml"
    )
    assert last["id"] in ids(report.findings)


def test_its_recording_is_whole_after_a_stop(life, folder):
    report = cli.replay(folder / "record", "--rules", folder / "rules.yaml")
    assert ids(report.findings)[2:] == ids(life.received)[2:]


def test_after_a_kill_in_a_burst_with_the_receiver_down_every_stored_finding_arrives(tmp_path):
    store = tmp_path / "state/findings.db"
    with http_server() as server, own_cgroup() as cgroup:
        server.answer = lambda _: DOWN
        config = configure(tmp_path, server)
        endless = ["sh", "-c", 'while [ ! -e "$0" ]; do "$@"; sleep .05; done', tmp_path / "over"]
        with (
            daemon.running(config, cgroup) as running,
            subprocess.Popen([*endless, *sending(cgroup, 25)]),
        ):
            try:
                cli.wait_until(lambda: server.requests and stored(store, after=300, limit=1))
                running.process.kill()
                running.process.wait()
            finally:
                (tmp_path / "over").touch()
        survivors = stored(store)
        server.requests, server.answer = [], lambda _: OK
        with daemon.running(config, cgroup) as running:
            cli.wait_until(lambda: len(server.requests) >= len(survivors))
            running.stop()
    assert len(set(ids(survivors))) == len(survivors) > 300
    assert [finding | {"capture": None} for finding in received(server)] == [
        finding | {"capture": None} for finding in survivors
    ]


def test_on_a_full_disk_it_starts_alerts_says_so_and_catches_up(tmp_path):
    disk = tmp_path / "state"
    disk.mkdir()

    def fill():
        with contextlib.suppress(OSError), open(disk / "filler", "ab") as filler:
            filler.write(bytes(2 << 20))

    def components_up(count):
        return lambda: metric(running.url, "gpuwarden_component_up") == count

    def send():
        subprocess.run(sending(cgroup), check=True)
        sent.append(None)
        return True

    def alerts(findings):
        return ids(finding for finding in findings if finding["rule"] == "first")

    sent = []
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "test", disk], check=True)
    try:
        with http_server() as server, own_cgroup() as cgroup:
            fill()
            more = 'output = "state/report"\nformat = "jsonl"\nrecord = "state/record"'
            config = configure(tmp_path, server, more)
            with daemon.running(config, cgroup) as running:
                for _ in range(2):  # from the start, and then in mid-run
                    fill()
                    cli.wait_until(lambda: send() and components_up(0)())
                    cli.wait_until(lambda: len(alerts(received(server))) == len(sent))
                    (disk / "filler").unlink()
                    cli.wait_until(lambda: send() and components_up(3)())
                running.stop()
        assert alerts(stored(disk / "findings.db")) == alerts(received(server))
        assert alerts(cli.Report((disk / "report").read_text()).findings) == alerts(
            received(server)
        )
        assert len(alerts(received(server))) == len(sent)
        for piece in disk.glob("captures/*.capture"):
            assert len(list(open_records(piece))) > 1
    finally:
        subprocess.run(["umount", disk], check=True)
    assert {f["message"] for f in received(server) if f["rule"] == "gpuwarden-degraded"} == {
        "The store is failing: database or disk is full.",
        "The rolling capture is failing: no space left on device.",
        "The output is failing: no space left on device.",
        "The recording is failing: no space left on device, so it ends here.",
    }


def test_without_a_config_watch_holds_no_socket_and_ends_on_sighup():
    with own_cgroup() as cgroup, cli.watching("--cgroup", cgroup, *cli.STAND_IN) as report:
        held = [os.readlink(path) for path in Path(f"/proc/{report.process.pid}/fd").iterdir()]
        report.process.send_signal(signal.SIGHUP)
        report.process.wait(PATIENCE)
    assert [target for target in held if target.startswith("socket:")] == []


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/usr/local/bin/gpuwarden", "/bin/true"))
    verdict = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True)
    assert verdict.returncode == 0
    assert "RestartPreventExitStatus" not in unit.read_text()  # 2 is also a cause that passes
    assert UNIT.name.encode() not in verdict.stderr
    # Under systemd 252 this outranks ReadWritePaths=/sys/fs/bpf, and `pin` fails.
    assert "\nProtectKernelTunables" not in UNIT.read_text()
