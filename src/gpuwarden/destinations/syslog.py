"""Syslog over UDP, TCP, TLS or a local socket. The message is the finding as one line of JSON."""

import contextlib
import errno
import os
import re
import socket
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from gpuwarden.destinations.credentials import cause, tls_context
from gpuwarden.destinations.delivery import DeliveryError
from gpuwarden.destinations.settings import SyslogSettings
from gpuwarden.destinations.stream import send_plain, send_tls
from gpuwarden.outputs.alerts import render
from gpuwarden.outputs.finding_lines import FindingLine, moment_of

FACILITIES = {"user": 1, "daemon": 3, "auth": 4, "authpriv": 10} | {
    f"local{number}": 16 + number for number in range(8)
}
SEVERITIES = {"critical": 2, "high": 3, "medium": 4, "low": 5, "info": 6}
USUAL_PORTS = {"udp": 514, "tcp": 514, "tls": 6514}
MAX_UDP_BYTES = 65507
# What a finding keeps when its evidence alone is not what makes it too long.
ESSENTIALS = ("schema_version", "type", "id", "rule", "severity", "action", "time", "count")
SHORTENED = ("node", "message", "process", "container")


class Syslog:
    def __init__(self, settings: SyslogSettings) -> None:
        self._settings = settings
        self._scheme, self._host, self._port = _parse(settings.address)
        if self._scheme == "tls":
            tls_context(settings.tls)
        elif settings.tls:
            raise DeliveryError("`tls` is set, but `address` does not begin with tls://")
        if self._scheme == "udp" and settings.max_bytes > MAX_UDP_BYTES:
            raise DeliveryError(f"`max_bytes` is at most {MAX_UDP_BYTES} over UDP")

    def send(self, findings: Sequence[FindingLine]) -> None:
        messages = [self._message(finding) for finding in findings]
        try:
            if self._scheme in ("tcp", "tls"):
                self._send_stream(messages)
            else:
                self._send_datagrams(messages)
        except OSError as error:
            raise DeliveryError(f"cannot reach the receiver: {cause(error)}") from None

    def close(self) -> None:
        """Nothing is held between batches."""

    def _message(self, finding: FindingLine) -> bytes:
        priority = FACILITIES[self._settings.facility] * 8 + SEVERITIES[finding["severity"]]
        if self._scheme == "unix":  # local daemons add the time and host, and misread RFC 5424
            header = f"<{priority}>gpuwarden: "
        else:
            time = f"{moment_of(finding):%Y-%m-%dT%H:%M:%S.%fZ}" if finding.get("time") else "-"
            node, rule = _word(finding.get("node"), 255), _word(finding["rule"], 32)
            header = f"<{priority}>1 {time} {node} gpuwarden - {rule} - "
        return header.encode() + self._fit(finding, self._settings.max_bytes - len(header))

    def _fit(self, finding: FindingLine, room: int) -> bytes:
        """A receiver would cut the JSON, or take its rest for a message that a workload wrote."""
        body = render(finding, self._settings.format)
        if len(body) > room:
            body = render({**finding, "evidence": [], "truncated": True}, self._settings.format)
        essentials = {key: finding[key] for key in ESSENTIALS if key in finding}
        limit = 1024
        while len(body) > room:
            if limit == 1:
                essentials = _shorten(essentials, 64)
            rest = {key: _shorten(finding.get(key), limit) for key in SHORTENED}
            short = essentials | rest | {"evidence": [], "truncated": True}
            body = render(short, self._settings.format)
            if limit == 1:
                break
            limit //= 2
        return body

    def _send_datagrams(self, messages: list[bytes]) -> None:
        family: socket.AddressFamily = socket.AF_UNIX
        address: Any = self._host
        if self._scheme == "udp":
            family, *_, address = socket.getaddrinfo(self._host, self._port, 0, socket.SOCK_DGRAM)[
                0
            ]
        with socket.socket(family, socket.SOCK_DGRAM) as connection:
            connection.settimeout(self._settings.timeout)
            connection.connect(address)
            for index, message in enumerate(messages):
                try:
                    connection.send(message)
                except OSError as error:
                    is_too_long = error.errno == errno.EMSGSIZE
                    if self._scheme == "udp" and not is_too_long:
                        raise  # it may be the answer to an earlier message
                    raise DeliveryError(
                        f"cannot reach the receiver: {cause(error)}",
                        delivered=index,
                        refused=int(is_too_long),
                    ) from None
            # A closed UDP port shows only now, if the refusal has come back already.
            if failure := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(failure, os.strerror(failure))

    def _send_stream(self, messages: list[bytes]) -> None:
        framing = self._settings.framing or (
            "octet-counted" if self._scheme == "tls" else "newline"
        )
        data = b"".join(
            message + b"\n" if framing == "newline" else b"%d %b" % (len(message), message)
            for message in messages
        )
        context = tls_context(self._settings.tls) if self._scheme == "tls" else None
        with socket.create_connection((self._host, self._port), self._settings.timeout) as peer:
            if context:
                send_tls(peer, data, context, self._host)
            else:
                send_plain(peer, data)


def _parse(address: str) -> tuple[str, str, int]:
    with contextlib.suppress(ValueError):
        if address.startswith("unix:///") and address.isprintable():
            return "unix", address.removeprefix("unix://"), 0
        url = urlsplit(address)
        bare = address.removesuffix("/") == f"{url.scheme}://{url.netloc}" and "@" not in address
        if url.scheme in USUAL_PORTS and url.hostname and bare and url.port != 0:
            url.hostname.encode("idna")
            return url.scheme, url.hostname, url.port or USUAL_PORTS[url.scheme]
    raise DeliveryError("`address` must be udp://, tcp:// or tls://HOST[:PORT], or unix:///PATH")


def _word(text: str | None, limit: int) -> str:
    """Receivers build file names from these fields, so only the mildest characters pass."""
    return re.sub(r"[^A-Za-z0-9_.-]|^\.", "_", text or "-")[:limit]


def _shorten(value: Any, limit: int) -> Any:
    if isinstance(value, dict):
        return {key: _shorten(item, limit) for key, item in value.items()}
    return value[:limit] if isinstance(value, str) else value
