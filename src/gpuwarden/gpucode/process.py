"""Starts the worker, gives it one job at a time, and replaces it when it overruns or dies.

The worker has read hostile bytes, so its replies are bounded and checked like any other input.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

import msgspec

from gpuwarden.gpucode import protocol
from gpuwarden.gpucode.limits import MIB, NAME_BYTES
from gpuwarden.gpucode.protocol import Demangled, Done, Job, Reply, Task
from gpuwarden.host import portable
from gpuwarden.model.errors import reason

EXIT_PATIENCE_SECONDS = 1
NAMES_PER_CPU_SECOND = 5000


class WorkerError(Exception):
    def __init__(self, why: str, lasting: bool = False) -> None:
        super().__init__(why)
        self.lasting = lasting


class WorkerProcess:
    """Blocks. Only `abort` may be called from a second thread."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._aborted = threading.Event()
        self._replies: msgspec.msgpack.Decoder[Reply] = msgspec.msgpack.Decoder(Reply)

    def run(self, job: Job, descriptor: int, seconds: float, reply_bytes: int) -> Iterator[Reply]:
        """Yields the replies before `Done`, and raises WorkerError if the job failed."""
        process, connection = self._ensure_running()
        deadline = time.monotonic() + seconds
        done = None
        try:
            socket.send_fds(connection, [msgspec.msgpack.encode(job)], [descriptor])
            while done is None:
                (size,) = protocol.LENGTH.unpack(
                    _receive(connection, protocol.LENGTH.size, deadline)
                )
                reply_bytes -= protocol.LENGTH.size + size
                if reply_bytes < 0:
                    raise WorkerError("it describes more than a file of its size can", lasting=True)
                reply = self._replies.decode(_receive(connection, size, deadline))
                if isinstance(reply, Done):
                    done = reply
                else:
                    yield reply
        except TimeoutError:
            raise WorkerError(f"the parser gave no answer in {seconds:g} seconds") from None
        except msgspec.DecodeError:
            raise WorkerError("the parser's answer made no sense") from None
        except (OSError, EOFError):
            raise _cause_of_death(process, job) from None
        finally:
            if done is None:
                self.stop()
        if done.failure:
            raise WorkerError(done.failure, done.lasting)

    def demangle(self, names: list[str]) -> dict[str, str]:
        """A job of its own, so that a hostile name costs readable names and no findings."""
        names = [name for name in names if name.startswith("_Z")]
        readable: dict[str, str] = {}
        if not names:
            return readable
        data = msgspec.msgpack.encode(names)
        job = Job(Task.DEMANGLE, len(data), 1 + len(names) // NAMES_PER_CPU_SECOND)
        reply_bytes = min(MIB + 50 * len(data), 2 * NAME_BYTES * len(names))
        waiting = iter(names)
        with contextlib.suppress(WorkerError, OSError), in_memory(data) as descriptor:
            for reply in self.run(job, descriptor, 10 * job.cpu_seconds, reply_bytes):
                name = next(waiting, None)
                if name and isinstance(reply, Demangled) and reply.name:
                    readable[name] = reply.name
        return readable

    def abort(self) -> None:
        """Ends the job in progress, and refuses any more."""
        self._aborted.set()
        if running := self._running:
            with contextlib.suppress(OSError):
                running[1].shutdown(socket.SHUT_RDWR)

    def stop(self) -> None:
        running, self._running = self._running, None
        if running:
            process, connection = running
            connection.close()
            # Without CAP_KILL, root cannot signal nobody. The closed socket then ends it.
            with contextlib.suppress(PermissionError):
                process.kill()
            _wait(process)

    def _ensure_running(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        if self._running and self._running[0].poll() is not None:
            self.stop()
        try:
            self._running = self._running or _start()
        except OSError as error:
            raise WorkerError(f"the parser could not be started ({reason(error)})") from error
        if self._aborted.is_set():
            raise WorkerError("the parser was stopped")
        return self._running


@contextlib.contextmanager
def in_memory(data: bytes) -> Iterator[int]:
    with open(portable.memfd_create("gpu-code"), "wb") as file:
        file.write(data)
        file.flush()
        yield file.fileno()


def _start() -> tuple[subprocess.Popen[bytes], socket.socket]:
    # It finds the modules that we found, and learns nothing else from our environment.
    environment = {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))}
    environment |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    ours, theirs = socket.socketpair()
    with theirs, contextlib.ExitStack() as on_failure:
        on_failure.enter_context(ours)
        process = subprocess.Popen(
            [sys.executable, "-P", "-s", "-X", "utf8", "-m", "gpuwarden.gpucode.worker"],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=None if os.environ.get("GPUWARDEN_DEBUG") else subprocess.DEVNULL,
            cwd="/",
            env=environment,
            start_new_session=True,  # away from the terminal, and from Ctrl-C
        )
        on_failure.pop_all()
    return process, ours


def _receive(connection: socket.socket, size: int, deadline: float) -> bytearray:
    data = bytearray()
    while len(data) < size:
        left = deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        connection.settimeout(left)
        piece = connection.recv(min(size - len(data), MIB))
        if not piece:
            raise EOFError
        data += piece
    return data


def _wait(process: subprocess.Popen[bytes]) -> None:
    # A read from a workload's own file system can hold off even SIGKILL.
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(EXIT_PATIENCE_SECONDS)


def _cause_of_death(process: subprocess.Popen[bytes], job: Job) -> WorkerError:
    _wait(process)
    if process.returncode == -signal.SIGXCPU:
        why = f"parsing it takes more than {job.cpu_seconds:,} s of CPU time"
        return WorkerError(why, lasting=True)
    return WorkerError(f"the parser ended unexpectedly, with status {process.returncode}")
