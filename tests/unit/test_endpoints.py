"""The HTTP endpoints, on loopback."""

import contextlib
import socket

import pytest

from gpuwarden.daemon import metrics, status
from gpuwarden.daemon.endpoints import CONNECTION_LIMIT, Endpoints, parse_address
from gpuwarden.daemon.service import Service
from gpuwarden.model.errors import UserError
from tests.support.analysis import Analysed
from tests.support.daemon import finding, get, metric
from tests.support.findings import HOSTILE
from tests.support.needs import ROOT
from tests.support.receivers import free_port


@pytest.fixture
def served():
    port = free_port()
    with Service(None, None, str(port), []) as service:
        yield service, f"http://127.0.0.1:{port}", ("127.0.0.1", port)


def tick(service):
    service.tick(Analysed([]).summary, 0, "off", {})


def test_health_follows_the_main_loop(served, monkeypatch):
    service, url, _ = served

    def statuses():
        return [get(url + path)[0] for path in ("/healthz", "/readyz", "/metrics")]

    assert statuses() == [200, 503, 503]
    tick(service)
    service.ready()
    assert statuses() == [200, 200, 200]
    with monkeypatch.context() as patch:
        patch.setattr(status, "STALL_SECONDS", 0)
        assert statuses() == [503, 503, 200]
    service.stopping()
    assert statuses() == [200, 503, 200]


def test_idle_clients_and_bad_requests_do_not_keep_a_probe_out(served):
    _, url, address = served
    requests = {
        b"POST /healthz HTTP/1.1\r\n\r\n": b"HTTP/1.1 405",
        b"GET /<script> HTTP/1.1\r\n\r\n": b"HTTP/1.1 404",
        b"\x16\x03\x01\n\n": b"HTTP/1.1 400",
        b"HEAD /healthz?a=b HTTP/1.0\n\n": b"HTTP/1.1 200",
    }
    with contextlib.ExitStack() as stack:
        for _ in range(2 * CONNECTION_LIMIT):
            stack.enter_context(socket.create_connection(address)).sendall(b"GET /")
        assert get(f"{url}/healthz") == (200, "ok\n")
        for request, start in requests.items():
            client = stack.enter_context(socket.create_connection(address))
            client.sendall(request)
            answer = client.recv(4096)
            assert answer.startswith(start)
            assert b"script" not in answer


def test_a_label_stays_one_label(served):
    service, url, _ = served
    service.finding(finding(0, rule=HOSTILE))
    tick(service)
    assert metric(url, "gpuwarden_rule_findings_total", rule=HOSTILE) == 1


@pytest.mark.parametrize(
    ("text", "host"),
    [("80", "127.0.0.1"), (":80", "127.0.0.1"), ("0.0.0.0:80", "0.0.0.0"), ("[::1]:80", "::1")],
)
def test_an_address_is_loopback_unless_given(text, host):
    assert parse_address(text)[1] == (host, 80)


@pytest.mark.parametrize("text", ["65536", "127.0.0.1", "0:80", "::1:80", "http://[::1]:80", "٨٠"])
def test_a_bad_address_is_refused(text):
    with pytest.raises(UserError, match="listen takes a port"):
        parse_address(text)


def test_a_port_in_use_is_named(served):
    port = served[2][1]
    with pytest.raises(UserError, match=rf"^Cannot listen on {port}: address already in use\.$"):
        Endpoints(str(port), {})


def test_the_metrics_reference_is_current():
    assert (ROOT / "docs/metrics.md").read_text() == metrics.reference()
