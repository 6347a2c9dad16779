"""A small HTTP server for metrics and health, which idle or slow clients cannot tie up."""

import contextlib
import re
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple

from gpuwarden.model.errors import UserError, reason

CONNECTION_LIMIT = 32
REQUEST_BYTES = 16384
TIMEOUT_SECONDS = 10
_ADDRESS = re.compile(
    r"(?:(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<host>[0-9a-z.]*)):)?(?P<port>[0-9]{1,5})"
)
_REQUEST = re.compile(rb"([A-Z]+) (/[^ ?]*)\S* HTTP/1\.[01]\r?\n")
_END_OF_HEAD = re.compile(rb"\n\r?\n")


class Response(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


def parse_address(text: str) -> tuple[socket.AddressFamily, tuple[str, int]]:
    """A port alone is on loopback. Names are not looked up."""
    if match := _ADDRESS.fullmatch(text):
        family = socket.AF_INET6 if match["v6"] else socket.AF_INET
        host = match["v6"] or match["host"] or "localhost"
        host = "127.0.0.1" if host == "localhost" else host
        with contextlib.suppress(OSError):
            socket.inet_pton(family, host)
            if int(match["port"]) < 1 << 16:
                return family, (host, int(match["port"]))
    raise UserError(
        f"listen takes a port, or an address such as 0.0.0.0:9477 or [::]:9477, not '{text}'."
    )


class Endpoints:
    def __init__(self, listen: str, routes: Mapping[str, Callable[[], Response]]) -> None:
        self._routes = routes
        family, address = parse_address(listen)
        try:
            both = address[0] == "::" and socket.has_dualstack_ipv6()
            self._listener = socket.create_server(address, family=family, dualstack_ipv6=both)
        except OSError as error:
            cause = reason(error).partition(" (while")[0]
            raise UserError(f"Cannot listen on {listen}: {cause}.") from error
        host, port = self._listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._is_open = True
        threading.Thread(target=self._accept, name="endpoints", daemon=True).start()

    def close(self) -> None:
        self._is_open = False
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self) -> None:
        clients = deque[socket.socket]()
        while self._is_open:
            try:
                client, _ = self._listener.accept()
                clients = deque(other for other in clients if other.fileno() >= 0)
                if len(clients) >= CONNECTION_LIMIT:
                    # Refusing the newest would let a tenant fail the probes, and so stop the pod.
                    _hang_up(clients.popleft())
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()
                clients.append(client)
            except (OSError, RuntimeError):  # out of descriptors or threads, or closed
                time.sleep(0.1)

    def _serve(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError):
            client.settimeout(TIMEOUT_SECONDS)
            head = b""
            while not _END_OF_HEAD.search(head):
                if len(head) >= REQUEST_BYTES or not (more := client.recv(REQUEST_BYTES)):
                    return
                head += more
            status, body, content_type = self._answer(head)
            answer = (
                f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {content_type}\r\n"
                f"Content-Length: {len(body)}\r\nAllow: GET, HEAD\r\n"
                "X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n"
            )
            client.sendall(answer.encode() + (b"" if head.startswith(b"HEAD ") else body))

    def _answer(self, head: bytes) -> Response:
        request = _REQUEST.match(head)
        if request is None:
            return Response(HTTPStatus.BAD_REQUEST, b"This is not an HTTP request.\n")
        if request[1] not in (b"GET", b"HEAD"):
            return Response(HTTPStatus.METHOD_NOT_ALLOWED, b"Use GET.\n")
        if route := self._routes.get(request[2].decode("latin-1")):
            return route()
        return Response(HTTPStatus.NOT_FOUND, f"Try {', '.join(self._routes)}.\n".encode())


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
