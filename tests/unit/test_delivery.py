"""From the outbox to receivers on loopback that fail, refuse, hang and come back."""

import itertools
import json
import os
import re
import threading

import pytest

from gpuwarden.daemon import courier, outbox, recorder, report, sieve
from gpuwarden.daemon.service import Service, StoreSettings, open_all
from gpuwarden.destinations import OtlpSettings, WebhookSettings
from gpuwarden.model.findings import Severity
from gpuwarden.outputs.sink import Sink
from tests.support import cli
from tests.support.daemon import finding, ids, received, stored
from tests.support.needs import PATIENCE
from tests.support.receivers import http_server

OK, DOWN, REFUSED = ((status, {}, b"") for status in (200, 503, 400))


@pytest.fixture
def server():
    with http_server() as server:
        yield server


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setattr(courier, "FIRST_PAUSE", 0.01)

    def start(*destinations, size_limit=1 << 24):
        store = StoreSettings(tmp_path / "findings.db", 30, size_limit)
        return Service(store, None, None, open_all(destinations))

    return start


def hook(server, **settings):
    return WebhookSettings(url=server.url, **settings)


def raise_all(service, numbers, **changes):
    for number in numbers:
        service.finding(finding(number, **changes))


def named(*numbers):
    return [f"id-{number}" for number in numbers]


def test_only_the_finding_that_failed_is_sent_again_and_a_refused_one_is_passed(start, server):
    answers = iter([OK, DOWN, DOWN, OK, REFUSED])
    server.answer = lambda _: next(answers, OK)
    with start(hook(server)) as service:
        raise_all(service, range(4))
        cli.wait_until(lambda: len(server.requests) == 6)
    *attempts, notice = received(server)
    assert ids(attempts) == named(0, 1, 1, 1, 2, 3)
    assert service.health.losses() == {"delivery_refused": 1}
    assert notice["rule"] == "gpuwarden-degraded"


@pytest.mark.parametrize("kind", [WebhookSettings, OtlpSettings])
@pytest.mark.parametrize("status", [403, 500])
def test_findings_that_a_firewall_stops_hold_up_no_other(start, server, monkeypatch, kind, status):
    monkeypatch.setattr(sieve, "PATIENCE_SECONDS", 0.1)
    taken = []

    def answer(request):
        if b"<script>" in request.body:
            return status, {}, b""
        taken.append(request.body.decode(errors="replace"))
        return OK

    server.answer = answer
    with start(kind(url=server.url, min_severity=Severity.HIGH)) as service:
        for number, message in enumerate(["plain", "<script>", "<script>", "plain"]):
            raise_all(service, [number], message=message, severity="critical")
        cli.wait_until(lambda: '"id":"id-3"' in "".join(taken))
    assert re.findall(r'"id":"(id-\d)"', "".join(taken)) == named(0, 3)
    assert service.health.losses() == {"delivery_refused": 2}
    for name in named(1, 2):
        assert any(f"finding {name} " in body and "critical" in body for body in taken)


@pytest.mark.parametrize(
    "statuses",
    [[403] * 20, [500, 500, 200, 500, 500], [500, 500, 200, *[500] * 20], [500, 500, 400] * 5],
    ids=["wrong-token", "unsteady", "down-again", "notice-refused"],
)
def test_a_receiver_that_is_out_of_order_loses_nothing(start, server, monkeypatch, statuses):
    monkeypatch.setattr(sieve, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(courier, "LONGEST_PAUSE", 0.01)
    answers, taken = itertools.chain(statuses, itertools.repeat(200)), []

    def answer(request):
        if (status := next(answers)) == 200:
            taken.append(json.loads(request.body)["id"])
        return status, {}, b""

    server.answer = answer
    with start(hook(server)) as service:
        raise_all(service, range(2))
        cli.wait_until(lambda: "id-1" in taken)
    assert [name for name in taken if name.startswith("id-")] == named(0, 1)
    assert not service.health.losses()


def test_pauses_double_up_to_a_limit_and_follow_retry_after(start, server, monkeypatch):
    pauses = []
    wait = threading.Event.wait

    def note(event, timeout=None):
        is_pause = timeout and threading.current_thread().name.startswith("Destination")
        return pauses.append(timeout) if is_pause else wait(event, timeout)

    monkeypatch.setattr(threading.Event, "wait", note)
    monkeypatch.setattr(courier, "FIRST_PAUSE", 4)
    answers = iter([DOWN] * 5 + [(429, {"Retry-After": "77"}, b"")])
    server.answer = lambda _: next(answers, OK)
    with start(hook(server)) as service:
        raise_all(service, [0])
        cli.wait_until(lambda: len(server.requests) == 7)
    assert pauses.pop() == 77
    for pause, longest in zip(pauses, [4, 8, 16, 30, 30], strict=True):
        assert longest / 2 <= pause <= longest


def test_a_restart_resumes_and_a_new_destination_gets_no_history(start, server):
    with start(hook(server)) as service:
        raise_all(service, [0])
    server.answer = lambda _: DOWN
    with start(hook(server)) as service:
        raise_all(service, range(1, 250))
    server.requests, server.answer = [], lambda _: OK
    with http_server() as newcomer, start(hook(server), hook(newcomer, name="new")) as service:
        raise_all(service, [250])
        cli.wait_until(lambda: len(server.requests) >= 250)
    assert ids(received(server)) == named(*range(1, 251))
    assert ids(received(newcomer)) == named(250)


def test_a_receiver_that_hangs_holds_up_neither_the_store_nor_another(start, server, tmp_path):
    released = threading.Event()
    server.answer = lambda _: released.wait(PATIENCE) and OK
    with http_server() as pager:
        grave = hook(pager, name="pager", min_severity=Severity.HIGH)
        with start(hook(server), grave) as service:
            raise_all(service, [0, 1], severity="low")
            raise_all(service, [2])
            cli.wait_until(lambda: pager.requests and len(stored(tmp_path / "findings.db")) == 3)
            assert len(server.requests) <= 1
            released.set()
    assert (ids(received(server)), ids(received(pager))) == (named(0, 1, 2), named(2))


def test_a_lasting_outage_is_one_finding_for_the_others(start, server, monkeypatch):
    monkeypatch.setattr(courier, "PATIENCE_SECONDS", 0)
    server.answer = lambda _: DOWN
    with http_server() as other, start(hook(server), hook(other, name="other")) as service:
        raise_all(service, [0])
        cli.wait_until(lambda: len(server.requests) > 3)
    _, notice = received(other)
    assert notice["message"].startswith("Destination webhook is failing: the receiver answered 503")


def test_a_receiver_that_is_slow_but_never_fails_is_reported(start, server, monkeypatch):
    monkeypatch.setattr(courier, "PATIENCE_SECONDS", 0)
    released = threading.Event()
    server.answer = lambda _: released.wait(PATIENCE) and OK
    with start(hook(server)) as service:
        service.tick(None, 0, "off", {})
        raise_all(service, [0, 1])
        for _ in range(3):
            service.tick(None, 0, "off", {})
        released.set()
        cli.wait_until(
            lambda: service.tick(None, 0, "off", {}) or service.health.is_up("Delivery to webhook")
        )
    assert [finding["message"] for finding in received(server)[2:]] == [
        "Delivery to webhook is failing: its receiver is too slow, and it is 2 behind."
    ]


def test_a_reload_sends_the_backlog_to_a_mended_address(start, server):
    server.answer = lambda _: DOWN
    with http_server() as mended, start(hook(server)) as service:
        raise_all(service, [0])
        cli.wait_until(lambda: server.requests)
        service.deliver_to(open_all([hook(mended)]))
        cli.wait_until(lambda: mended.requests)
    assert ids(received(mended)) == named(0)


def test_what_the_size_limit_takes_before_its_delivery_is_counted(start, server):
    server.answer = lambda _: DOWN
    with start(hook(server), size_limit=200_000) as service:
        raise_all(service, range(300), message="x" * 2000)
    server.requests, server.answer = [], lambda _: OK
    with start(hook(server)) as service:
        cli.wait_until(lambda: "id-299" in ids(received(server)) and service.health.notices)
    *kept, notice = received(server)
    assert 0 < len(kept) == 300 - service.health.losses()["delivery_expired"] < 100
    assert "dropped before it had them" in notice["message"]


def test_memory_is_bounded_while_the_store_fails(start, server, tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "WAITING_BYTES", 5000)
    with start(hook(server)) as service:
        (tmp_path / "findings.db").unlink()
        for number in range(40):
            raise_all(service, [number])
            cli.wait_until(lambda: len(server.requests) > number)  # noqa: B023
    assert ids(received(server))[:40] == named(*range(40))
    assert service.health.losses()["store_full"] > 10


def test_an_output_that_nobody_reads_loses_whole_lines_and_counts_them(start, monkeypatch):
    monkeypatch.setattr(report, "QUEUE_BYTES", 10_000)
    reading, writing = os.pipe()
    lines = []
    with open(reading, "rb") as pipe:
        reader = threading.Thread(target=lines.extend, args=(pipe,))
        with start() as service:
            sink = service.patient(Sink(writing, "a pipe"))
            for _ in range(1000):
                sink.write(b"x" * 999 + b"\n")
                sink.flush()
            reader.start()
        os.close(writing)
        reader.join()
    assert set(lines) == {b"x" * 999 + b"\n"}
    assert len(lines) == 1000 - service.health.losses()["output_full"] < 1000


def test_a_recording_that_is_too_slow_ends_without_a_hole(start, monkeypatch):
    monkeypatch.setattr(recorder, "QUEUE_BYTES", 10_000)
    reading, writing = os.pipe()
    written, lines = [b"%999d\n" % number for number in range(2000)], []
    with open(reading, "rb") as pipe:
        reader = threading.Thread(target=lines.extend, args=(pipe,))
        with start() as service:
            sink = service.recording(Sink(writing, "a pipe"))
            for line in written:
                if line is written[1000]:
                    reader.start()
                sink.write(line)
                sink.flush()
        os.close(writing)
        reader.join()
    assert 0 < len(lines) == 2000 - service.health.losses()["record_full"] < 1000
    assert lines == written[: len(lines)]


def test_a_test_alert_goes_to_each_destination_and_a_failure_is_named(server, tmp_path):
    server.answer = lambda _: (401, {}, b"")
    (tmp_path / "config.toml").write_text(
        f"""store = "findings.db"
        node = "gpu-7"
        [[destinations]]
        type = "webhook"
        url = "{server.url}"
        [[destinations]]
        type = "file"
        path = "{tmp_path}/alerts"
        min_severity = "high"
        """
    )
    process = cli.gpuwarden("test-alert", "--config", tmp_path / "config.toml")
    cli.assert_refused(process, "did not reach webhook.")
    alert = json.loads((tmp_path / "alerts").read_text())
    assert (alert["rule"], alert["node"]) == ("gpuwarden-test-alert", "gpu-7")
    assert process.stdout.splitlines() == [
        "failed  webhook: the receiver answered 401 Unauthorized",
        f"sent    file: id {alert['id']}, severity high",
    ]
    assert not (tmp_path / "findings.db").exists()
