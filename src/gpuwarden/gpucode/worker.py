"""The unprivileged process that parses. Its standard input is a socket to its caller."""

import encodings.cp437  # noqa: F401  # zipfile needs it, and nothing can be imported later
import hashlib
import io
import os
import socket
from collections.abc import Callable

import msgspec

from gpuwarden.gpucode import confine, finder, limits, protocol
from gpuwarden.gpucode.demangle import Demangler
from gpuwarden.gpucode.limits import MIB, BadImageError, Budget, OverBudgetError
from gpuwarden.gpucode.protocol import Done, Job, Reply, Task
from gpuwarden.gpucode.results import Image
from gpuwarden.gpucode.summary import summarise
from gpuwarden.model.errors import reason


class _ReportingFile(io.FileIO):
    """Tells the caller how far reading has come."""

    def __init__(self, descriptor: int, send: Callable[[Reply], None]) -> None:
        super().__init__(descriptor, closefd=False)
        self._send = send
        self._read = 0

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        before, self._read = self._read, self._read + len(data)
        if before // MIB != self._read // MIB:
            self._send(protocol.Progress(self._read))
        return data


class Worker:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._jobs = msgspec.msgpack.Decoder(Job)
        self._names = msgspec.msgpack.Decoder(list[str])
        self._demangler = Demangler()

    def serve(self) -> None:
        try:
            confine.confine()
            refusal = None
        except OSError as error:
            refusal = Done(
                f"the parser may not run as root, and cannot become nobody ({reason(error)})"
            )
        while True:
            message, descriptors, _, _ = socket.recv_fds(self._connection, protocol.JOB_BYTES, 1)
            if not descriptors:
                return
            done = refusal or self._attempt(self._jobs.decode(message), descriptors[0])
            os.close(descriptors[0])
            self._send(done)

    def _attempt(self, job: Job, descriptor: int) -> Done:
        confine.allow_cpu_seconds(job.cpu_seconds)
        tasks = {
            Task.SUMMARISE: self._summarise,
            Task.INSPECT: self._inspect,
            Task.DEMANGLE: self._demangle,
        }
        try:
            return tasks[job.task](job, descriptor)
        except (BadImageError, OverBudgetError) as error:
            return Done(str(error), lasting=True)
        except MemoryError:
            return Done("parsing it needs more memory than the parser may use", lasting=True)
        except OSError as error:
            return Done(f"it could not be read ({reason(error)})")

    def _summarise(self, job: Job, descriptor: int) -> Done:
        data = _read(job, descriptor)
        # Otherwise a workload could have harmless code cached under the hash of other code.
        if hashlib.sha256(data).hexdigest() != job.sha256:
            return Done("the image changed before it could be parsed")
        found = finder.find_in_load(data, Budget(job.size))
        self._send(protocol.Summarised(summarise(job.sha256, found)))
        return Done()

    def _inspect(self, job: Job, descriptor: int) -> Done:
        problems = 0
        for found in finder.find_in_file(_ReportingFile(descriptor, self._send), Budget(job.size)):
            if isinstance(found, Image):
                self._send(protocol.Found(found))
                continue
            self._send(protocol.Unreadable(found))
            if (problems := problems + 1) == limits.PROBLEMS:
                return Done(f"the rest was left out after {problems} problems")
        return Done()

    def _demangle(self, job: Job, descriptor: int) -> Done:
        for name in self._names.decode(_read(job, descriptor)):
            self._send(protocol.Demangled(self._demangler.demangle(name)))
        return Done()

    def _send(self, reply: Reply) -> None:
        message = msgspec.msgpack.encode(reply)
        self._connection.sendall(protocol.LENGTH.pack(len(message)) + message)


def _read(job: Job, descriptor: int) -> bytes:
    """A copy, not a mapping, so that it cannot change between the hash and the parse."""
    return os.pread(descriptor, job.size, 0)


if __name__ == "__main__":
    Worker(socket.socket(fileno=0)).serve()
