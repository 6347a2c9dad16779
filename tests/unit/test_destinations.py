"""Each destination against a receiver on loopback, and the settings that are refused."""

import contextlib
import json
import os
import socket
import threading
import time
import tomllib
from pathlib import Path

import msgspec
import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.logs.v1.logs_pb2 import SeverityNumber

from gpuwarden.destinations import DeliveryError, DestinationSettings, open_destination
from gpuwarden.model.errors import UserError
from tests.support import receivers
from tests.support.cli import wait_until
from tests.support.findings import HOSTILE, SHOWN, bare, hostile, ordinary
from tests.support.needs import ROOT

SECRET = "hunter2"
FROM_VARIABLE = {"env": "A_TEST_SECRET"}
URL = "http://127.0.0.1:9"  # for settings that are only checked


def destination(kind, **settings):
    return open_destination(msgspec.convert({"type": kind, **settings}, DestinationSettings))


def failure(target, findings):
    with pytest.raises(DeliveryError) as caught:
        target.send(findings)
    assert SECRET not in str(caught.value)
    assert str(caught.value).isprintable()
    return caught.value


def numbered(count):
    return [bare(id=str(number)) for number in range(count)]


def mutual(keys):
    return {"ca_file": keys.ca, "cert_file": keys.client, "key_file": keys.key}


@pytest.fixture(autouse=True)
def _secret(monkeypatch):
    monkeypatch.setenv(FROM_VARIABLE["env"], SECRET)


@pytest.fixture(scope="module")
def keys(folder):
    return receivers.certificates(folder)


@pytest.fixture(scope="module")
def rsyslog(folder, keys):
    with receivers.rsyslog(folder, keys) as running:
        yield running


@pytest.fixture
def server():
    with receivers.http_server() as running:
        yield running


def through(rsyslog, scheme, findings, **settings):
    """What rsyslog made of the findings. A last one shows that nothing else came of them."""
    before = len(rsyslog.received())
    target = destination("syslog", address=rsyslog.addresses[scheme], **settings)
    target.send([*findings, bare(rule="the-end")])
    wait_until(lambda: any("the-end" in line["message"] for line in rsyslog.received()[before:]))
    return rsyslog.received()[before:-1]


@pytest.mark.parametrize(
    ("scheme", "framing"),
    [("udp", None), ("tcp", None), ("tcp", "octet-counted"), ("tls", None), ("unix", None)],
)
def test_rsyslog_receives_each_finding_whole(rsyslog, keys, scheme, framing):
    findings = [ordinary(), hostile(severity="low"), bare()]
    tls = mutual(keys) if scheme == "tls" else None
    lines = through(rsyslog, scheme, findings, facility="local3", framing=framing, tls=tls)
    assert [json.loads(line["message"]) for line in lines] == findings
    assert [line["priority"] for line in lines] == ["local3.crit", "local3.notice", "local3.info"]
    assert {line["program"] for line in lines} == {"gpuwarden"}
    if scheme != "unix":
        header = [lines[0][key] for key in ("host", "msgid", "time")]
        assert header == ["example", "hook-runs-container-content", findings[0]["time"]]


@pytest.mark.parametrize("name", ["jsonl", "falco", "ocsf"])
@pytest.mark.parametrize("max_bytes", [2048, 8000])
def test_a_long_finding_is_shortened_and_stays_json(rsyslog, name, max_bytes):
    findings = [
        hostile(HOSTILE * 200),
        hostile("\U000e0001" * 4096),
        ordinary(evidence=[{}] * 5000),
    ]
    lines = through(rsyslog, "tcp", findings, format=name, max_bytes=max_bytes)
    assert len(lines) == len(findings)
    for line in lines[: 2 if name == "falco" else 3]:
        assert len(line["message"]) < max_bytes
        assert 'truncated":true' in line["message"]
        assert ordinary()["id"] in json.dumps(json.loads(line["message"]))


def test_rsyslog_and_we_each_refuse_a_stranger(rsyslog, keys):
    address = rsyslog.addresses["tls"]
    assert "not trusted" in str(failure(destination("syslog", address=address), [bare()]))
    without_certificate = destination("syslog", address=address, tls={"ca_file": keys.ca})
    for _ in range(30):  # the refusal races with our goodbye
        assert failure(without_certificate, [bare()]).delivered == 0


def test_a_syslog_receiver_that_hangs_up_at_once_has_got_nothing():
    """As a load balancer with nothing behind it does."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        target = destination("syslog", address=f"tcp://127.0.0.1:{listener.getsockname()[1]}")
        for _ in range(30):
            threading.Thread(target=lambda: listener.accept()[0].close()).start()
            assert failure(target, [bare()]).delivered == 0


def test_a_syslog_receiver_that_dies_with_findings_unread_has_not_got_them():
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def die():
            with listener.accept()[0] as connection:
                connection.recv(1)

        threading.Thread(target=die).start()
        target = destination("syslog", address=f"tcp://127.0.0.1:{listener.getsockname()[1]}")
        assert failure(target, [bare()]).delivered == 0


@pytest.mark.parametrize(
    ("kind", "key", "scheme"),
    [("syslog", "address", "tcp"), ("webhook", "url", "http"), ("otlp", "url", "http")],
)
def test_a_receiver_that_is_down_or_stuck(kind, key, scheme):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        where = {key: f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"}
        target = destination(kind, **where, timeout=0.1)
        for cause in ("connection refused", "no answer in time"):
            error = failure(target, [bare()])
            assert (error.retryable, error.delivered) == (True, 0)
            assert str(error) == f"cannot reach the receiver: {cause}"
            listener.listen()


def test_a_webhook_over_mutual_tls_with_a_token_that_is_rotated(keys, tmp_path):
    token = tmp_path / "token"
    token.write_text("\ufefffirst\r\n")
    headers = {"X-Team": "gpu", "X-Key": FROM_VARIABLE}
    with receivers.http_server(keys) as server:
        settings = {"token": {"file": str(token)}, "headers": headers, "tls": mutual(keys)}
        target = destination("webhook", url=f"{server.url}/in?a=b", **settings)
        target.send([hostile()])
        token.write_text("second")
        target.send([bare(id=HOSTILE)])
        assert "not trusted" in str(failure(destination("webhook", url=server.url), [bare()]))
        other_name = server.url.replace("127.0.0.1", "localhost")
        target = destination("webhook", url=other_name, tls=mutual(keys))
        assert "mismatch" in str(failure(target, [bare()]))
    first, second = server.requests
    assert (first.path, json.loads(first.body)) == ("/in?a=b", hostile())
    names = ("Authorization", "X-Team", "X-Key", "Content-Type", "Idempotency-Key")
    expected = ["Bearer first", "gpu", SECRET, "application/json", hostile()["id"]]
    assert [first.headers[name] for name in names] == expected
    assert second.headers["Authorization"] == "Bearer second"
    assert second.headers.keys() == first.headers.keys()


def test_basic_authentication_as_in_rfc_7617(server, monkeypatch):
    monkeypatch.setenv(FROM_VARIABLE["env"], "open sesame")
    settings = {"username": "Aladdin", "password": FROM_VARIABLE, "format": "falco"}
    destination("webhook", url=server.url, **settings).send([ordinary()])
    (request,) = server.requests
    assert request.headers["Authorization"] == "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="
    assert json.loads(request.body)["priority"] == "Critical"


@pytest.mark.parametrize(
    ("status", "refused"), [(307, 0), (400, 1), (401, 0), (404, 0), (413, 1), (429, 0), (599, 0)]
)
def test_a_failure_says_how_far_it_got_and_holds_no_secret(server, monkeypatch, status, refused):
    bad = (status, {"Retry-After": "7", "Location": f"{server.url}/else"}, SECRET.encode())
    server.answer = lambda _: bad if len(server.requests) == 3 else (204, {}, b"")
    monkeypatch.setenv(FROM_VARIABLE["env"], f"{server.url}/{SECRET}")
    error = failure(destination("webhook", url=FROM_VARIABLE), numbered(5))
    assert (error.delivered, error.refused, error.retry_after) == (2, refused, 7)
    assert error.retryable == (not refused)
    assert str(status) in str(error)
    assert len(server.requests) == 3


def test_a_pause_may_be_given_as_a_date(server):
    moment = time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(time.time() + 200))
    server.answer = lambda _: (503, {"Retry-After": moment}, b"")
    assert 100 < failure(destination("webhook", url=server.url), [bare()]).retry_after <= 200


@pytest.mark.parametrize(
    "headers", [{"Location": "https:nowhere"}, {"Retry-After": "1 Jan 99999999999 00:00"}]
)
def test_headers_that_make_no_sense_leave_the_status_to_speak(server, headers):
    server.answer = lambda _: (302, headers, b"")
    assert "302" in str(failure(destination("webhook", url=server.url), [bare()]))


@pytest.mark.parametrize("pieces", [1, 10_000], ids=["cut-short", "endless"])
def test_a_success_is_one_whatever_becomes_of_its_body(pieces):
    def answer():
        with listener.accept()[0] as connection, contextlib.suppress(OSError):
            while not connection.recv(1 << 16).endswith(b"}"):
                pass
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 20000\r\n\r\n")
            for _ in range(pieces):
                connection.sendall(b" ")
                time.sleep(0.01)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        began, url = time.monotonic(), f"http://127.0.0.1:{listener.getsockname()[1]}"
        destination("webhook", url=url, timeout=1).send([bare()])
    assert time.monotonic() - began < 50


def test_a_proxy_behind_tls_is_checked_against_the_systems_authorities(keys, server, monkeypatch):
    with receivers.http_server(keys, wants_certificate=False) as proxy:
        target = destination("webhook", url=server.url, proxy=proxy.url)
        assert "not trusted" in str(failure(target, [bare()]))
        # This one serves no tunnels, so its refusal shows that it was trusted.
        settings = {"url": "https://127.0.0.1:9", "proxy": proxy.url, "tls": {"ca_file": keys.ca}}
        assert "proxy refused" in str(failure(destination("webhook", **settings), [bare()]))
        monkeypatch.setenv("SSL_CERT_FILE", keys.ca)
        target.send([bare()])
    assert len(proxy.requests) == 1


def test_a_password_in_the_url_does_not_silently_replace_a_token(monkeypatch):
    monkeypatch.setenv("A_TEST_URL", f"http://a:{SECRET}@127.0.0.1:9")
    with pytest.raises(UserError, match="holds a password"):
        destination("webhook", url={"env": "A_TEST_URL"}, token=FROM_VARIABLE)


def test_a_local_socket_says_how_far_it_got(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as log:
        log.bind(f"{tmp_path}/log")
        log.setblocking(False)
        target = destination(
            "syslog", address=f"unix://{tmp_path}/log", timeout=0.1, max_bytes=1 << 24
        )
        too_long = failure(target, [bare(), bare(message="x" * (15 << 20))])
        assert (too_long.delivered, too_long.refused) == (1, 1)
        log.recv(1)
        unread = failure(target, numbered(5000))
        assert unread.retryable
        for _ in range(unread.delivered):
            log.recv(1)
        with pytest.raises(BlockingIOError):
            log.recv(1)


def test_only_a_configured_proxy_is_used(server, monkeypatch):
    with receivers.http_server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        destination("webhook", url=server.url).send([bare()])
        destination("webhook", url=f"{server.url}/far", proxy=proxy.url).send([bare()])
    assert [request.path for request in server.requests] == ["/"]
    assert [request.path for request in proxy.requests] == [f"{server.url}/far"]


def attributes(message):
    return {
        pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in message.attributes
    }


def ids_in(request):
    (logs,) = ExportLogsServiceRequest.FromString(request.body).resource_logs
    return [attributes(record)["log.record.uid"] for record in logs.scope_logs[0].log_records]


def test_otlp_decodes_with_opentelemetrys_definitions(server):
    findings = [ordinary(time="2001-09-09T01:46:40.000001Z"), hostile(severity="medium"), bare()]
    destination("otlp", url=server.url, resource={"k8s.cluster.name": "lab"}).send(findings)
    (request,) = server.requests
    assert (request.path, request.headers["Content-Type"]) == ("/v1/logs", "application/x-protobuf")
    message = ExportLogsServiceRequest.FromString(request.body)
    message.DiscardUnknownFields()
    assert message.ByteSize() == len(request.body)

    resource = {"service.name": "gpuwarden", "host.name": "example", "k8s.cluster.name": "lab"}
    assert resource.items() <= attributes(message.resource_logs[0].resource).items()
    records = [logs.scope_logs[0].log_records[0] for logs in message.resource_logs]
    assert [json.loads(attributes(one)["gpuwarden.finding"]) for one in records] == findings
    severities = [SeverityNumber.Name(one.severity_number).split("_")[-1] for one in records]
    assert severities == ["FATAL", "WARN", "INFO"]
    assert (records[0].time_unix_nano, records[2].time_unix_nano) == (10**18 + 1000, 0)
    assert all(one.observed_time_unix_nano for one in records)
    expected = {"process.pid": 5453, "process.user.id": 0, "k8s.pod.name": "train-0"}
    assert expected.items() <= attributes(records[0]).items()
    assert records[1].body.string_value == attributes(records[1])["container.id"] == SHOWN


def test_otlp_finds_the_one_finding_that_is_refused(server):
    server.answer = lambda request: (400 if "5" in ids_in(request) else 200, {}, b"")
    error = failure(destination("otlp", url=server.url), numbered(8))
    assert (error.delivered, error.refused) == (5, 1)
    taken = [ids for ids in map(ids_in, server.requests) if "5" not in ids]
    assert "".join(map("".join, taken)) == "01234"


def test_otlp_counts_a_partial_success(server):
    answer = ExportLogsServiceResponse(partial_success={"rejected_log_records": 200})
    server.answer = lambda _: (200, {}, answer.SerializeToString())
    error = failure(destination("otlp", url=server.url), numbered(203))
    assert (error.delivered, error.refused, error.retryable) == (3, 200, False)


@pytest.mark.parametrize("answer", [b"{}", b"OK", b"\n\x7f", b"\xff" * 200_000], ids=len)
def test_otlp_takes_any_other_answer_for_success(server, answer):
    server.answer = lambda _: (200, {}, answer)
    destination("otlp", url=f"{server.url}/own/path").send(numbered(2))
    assert [request.path for request in server.requests] == ["/own/path"]


def test_a_file_is_appended_to_mended_and_rotated(tmp_path):
    path = tmp_path / "findings"
    target = destination("file", path=str(path))
    target.send([hostile()])
    assert path.stat().st_mode & 0o777 == 0o600
    with path.open("a") as file:
        file.write('{"cut sho')
    target.send([bare()])
    first, cut, last = path.read_text().splitlines()
    assert (json.loads(first), cut, json.loads(last)) == (hostile(), '{"cut sho', bare())
    path.rename(tmp_path / "old")
    target.send([ordinary()])
    assert json.loads(path.read_text()) == ordinary()


def test_a_files_folder_is_made(tmp_path):
    """A test alert comes before the first start, at which systemd would make it."""
    destination("file", path=f"{tmp_path}/log/findings").send([bare()])
    assert (tmp_path / "log").stat().st_mode & 0o777 == 0o700
    assert json.loads((tmp_path / "log/findings").read_text()) == bare()


def test_a_file_that_cannot_be_written(tmp_path):
    os.mkfifo(tmp_path / "unread")
    for path in ("/dev/full", tmp_path / "unread/file", tmp_path / "unread"):
        assert failure(destination("file", path=str(path)), [bare()]).retryable


@pytest.mark.parametrize(
    ("kind", "settings", "phrase"),
    [
        ("webhook", {}, "url"),
        ("otlp", {}, "url"),
        ("syslog", {}, "address"),
        ("file", {"path": "relative"}, "absolute"),
        ("file", {"path": "/"}, "folder"),
        ("file", {"path": "/a", "name": 'a"b'}, "name"),
        ("webhook", {"url": URL, "tokn": FROM_VARIABLE}, "tokn"),
        ("webhook", {"url": URL, "token": SECRET}, "token"),
        ("webhook", {"url": URL, "token": {}}, "either"),
        ("webhook", {"url": URL, "token": {"env": SECRET}}, "not set"),
        ("webhook", {"url": URL, "token": {"file": f"/{SECRET}"}}, "no such file"),
        ("webhook", {"url": URL, "token": {"file": "/dev/zero"}}, "regular"),
        ("webhook", {"url": URL, "token": {"file": __file__}}, "`token`"),
        ("webhook", {"url": URL, "username": "a"}, "together"),
        ("webhook", {"url": URL, "headers": {"a": f"{SECRET}\r\nb: c"}}, "one line"),
        ("webhook", {"url": URL, "headers": {f"a: {SECRET}": ""}}, "header's name"),
        ("webhook", {"url": URL, "headers": {"Content-Length": "1"}}, "cannot be set"),
        ("webhook", {"url": URL, "tls": {}}, "not https"),
        ("webhook", {"url": URL, "proxy": URL, "token": FROM_VARIABLE}, "in the clear"),
        ("webhook", {"url": "http://receiver.invalid", "token": FROM_VARIABLE}, "in the clear"),
        ("webhook", {"url": f"https://a:{SECRET}@127.0.0.1"}, "holds a password"),
        ("webhook", {"url": "https://127.0.0.1", "tls": {"ca_file": __file__}}, "ca_file"),
        ("webhook", {"url": "https://127.0.0.1", "tls": {"cert_file": __file__}}, "cert_file"),
        *(
            ("otlp", {"url": url}, "must look like")
            for url in ("", "localhost:4318", "http://", "http://a:70000", "http://a..b", "ftp://a")
        ),
        *(
            ("syslog", {"address": address}, "must be")
            for address in ("", "localhost:514", "tcp://a:b", "tcp://a/b", "udp://a..b", "unix://a")
        ),
        ("syslog", {"address": "tcp://127.0.0.1", "tls": {}}, "tls://"),
    ],
)
def test_bad_settings_are_refused_without_showing_a_secret(kind, settings, phrase):
    with pytest.raises((UserError, msgspec.ValidationError), match=phrase) as caught:
        destination(kind, **settings)
    assert SECRET not in str(caught.value)


def test_the_manual_has_every_key_and_its_examples_are_valid():
    manual = Path(ROOT, "docs/destinations.md").read_text()
    examples = [block.partition("```")[0] for block in manual.split("```toml\n")[1:]]
    tables = [table for text in examples for table in tomllib.loads(text)["destinations"]]
    settings = msgspec.convert(tables, list[DestinationSettings])
    assert {one.type for one in settings} == {"file", "syslog", "webhook", "otlp"}
    assert [
        key for one in settings for key in one.__struct_fields__ if f"`{key}`" not in manual
    ] == []
