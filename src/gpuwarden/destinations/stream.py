"""Sends bytes over TCP or TLS to a peer that never answers, and finds out whether it took them.

A peer that has read everything closes after we do. One that closes for its own reasons sends a
reset or a TLS alert, or leaves some of our bytes unacknowledged.
"""

import contextlib
import errno
import fcntl
import socket
import ssl
import termios

CHUNK = 1 << 16


def send_plain(connection: socket.socket, data: bytes) -> None:
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)
    if connection.recv(1):
        raise OSError(errno.EPROTO, "It answered, so it does not speak plain syslog")
    _require_acknowledged(connection)


def send_tls(connection: socket.socket, data: bytes, context: ssl.SSLContext, host: str) -> None:
    """Through memory, since SSLSocket.unwrap takes a fatal alert for a goodbye.

    In TLS 1.3 that alert is the only sign that a client's certificate was refused.
    """
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = context.wrap_bio(incoming, outgoing, server_hostname=host)

    def exchange() -> bool:
        """False once the peer has closed."""
        connection.sendall(outgoing.read())
        return incoming.write(connection.recv(CHUNK)) > 0

    while not _has_shaken_hands(tls):
        if not exchange():
            raise OSError(errno.ECONNABORTED, "It closed the connection during the TLS handshake")
    early = incoming.read()  # kept from unwrap
    tls.write(data)
    with contextlib.suppress(ssl.SSLWantReadError):
        tls.unwrap()
    connection.sendall(outgoing.read())
    incoming.write(early)
    while not _has_said_goodbye(tls) and exchange():
        pass
    _require_acknowledged(connection)


def _has_shaken_hands(tls: ssl.SSLObject) -> bool:
    try:
        tls.do_handshake()
    except ssl.SSLWantReadError:
        return False
    return True


def _has_said_goodbye(tls: ssl.SSLObject) -> bool:
    try:
        if tls.read(1):
            raise OSError(errno.EPROTO, "It answered, so it does not speak syslog")
    except ssl.SSLWantReadError:
        return False
    except ssl.SSLZeroReturnError:
        pass
    return True


def _require_acknowledged(connection: socket.socket) -> None:
    if any(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4))):
        raise OSError(errno.ECONNABORTED, "It closed the connection early")
