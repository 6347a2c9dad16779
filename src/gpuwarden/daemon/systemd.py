"""Tells systemd how the daemon is, by the protocol of sd_notify(3)."""

import contextlib
import os
import socket
import time


class Notifier:
    """Does nothing unless a service manager has named its socket."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        own = str(os.getpid())
        self._feeds_watchdog = (
            "WATCHDOG_USEC" in os.environ and os.environ.get("WATCHDOG_PID", own) == own
        )

    def ready(self, status: str) -> None:
        self._send("READY=1", f"STATUS={status}")

    def reloading(self) -> None:
        self._send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def progressed(self) -> None:
        if self._feeds_watchdog:
            self._send("WATCHDOG=1")

    def _send(self, *lines: str) -> None:
        if self._address:
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as s,
            ):
                s.settimeout(0.1)
                s.sendto("\n".join(lines).encode(), self._address)
