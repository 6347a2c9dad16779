"""Runs a command on a pseudo-terminal."""

import contextlib
import os
import pty
import re
import select
import subprocess
import termios
import time

from tests.support.needs import PATIENCE

SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Foregrounds and backgrounds, other than the terminal's own.
COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:[34][0-8]|9[0-7]|10[0-7])(?:;\d+)*m")


class Terminal:
    def __init__(self, descriptor, process):
        self._descriptor = descriptor
        self.process = process
        self._received = b""

    @property
    def raw(self):
        return self._received.decode(errors="replace")

    @property
    def text(self):
        return SEQUENCE.sub("", self.raw)

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def wait_for(self, phrase):
        give_up = time.monotonic() + PATIENCE / 5
        while phrase not in self.text:
            assert self._read(give_up), f"{phrase!r} is not in:\n{self.text[-3000:]}"

    def finish(self):
        give_up = time.monotonic() + PATIENCE / 5
        while self._read(give_up):
            pass
        return self.process.wait(PATIENCE / 5)

    def _read(self, give_up):
        left = give_up - time.monotonic()
        if left <= 0 or not select.select([self._descriptor], [], [], left)[0]:
            return False
        try:
            self._received += os.read(self._descriptor, 1 << 16)
        except OSError:  # the command has ended
            return False
        return True


@contextlib.contextmanager
def terminal(*command, cwd=None, stdout=None, **variables):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 200))
    unwanted = ("NO_COLOR", "COLUMNS", "LINES")
    inherited = {name: value for name, value in os.environ.items() if name not in unwanted}
    environment = inherited | {"TERM": "xterm-256color"} | variables
    streams = {"stdin": theirs, "stdout": stdout or theirs, "stderr": theirs}
    with subprocess.Popen(list(map(str, command)), cwd=cwd, env=environment, **streams) as process:
        os.close(theirs)
        try:
            yield Terminal(ours, process)
        finally:
            process.kill()
            os.close(ours)
