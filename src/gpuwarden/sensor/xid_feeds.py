"""The two sources of Xids beside the kernel log. Neither names a process."""

import contextlib
import errno
import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpuwarden.host import procfs
from gpuwarden.host.xid_lines import PCI_ADDRESS, TEXT_LIMIT
from gpuwarden.model.errors import UserError
from gpuwarden.model.records import Gap, Record, Xid
from gpuwarden.model.text import as_text
from gpuwarden.sensor.fault_losses import lost

TRACE_EVENT = "events/nvidia/nvidia_dev_xid"
TRACE_BUFFER_KB = 32
TRACE_READS = 64
TRACE_READ_SIZE = 8192
NVML_WAIT_MS = 200
NVML_QUEUE_LIMIT = 4096
NO_INSTANCE = 0xFFFFFFFF

_TRACED = re.compile(rf"nvidia_dev_xid: Xid \(PCI:({PCI_ADDRESS})\.\d\): (\d{{1,9}}), (.*)")
_TRACE_LOSS = re.compile(r"CPU:\d+ \[LOST (\d+)? ?EVENTS\]")


class Tracepoint:
    """Read through a trace instance, since a BPF program on it would pin the driver."""

    def __init__(self) -> None:
        roots = [Path(mount.point) for mount in procfs.mounts() if mount.type == "tracefs"]
        root = next((root for root in roots if (root / TRACE_EVENT).is_dir()), None)
        if root is None:
            raise OSError(errno.ENOENT, "There is no such tracepoint")
        # One that is in use cannot be removed, so this takes only those of killed monitors.
        for stale in root.glob("instances/gpuwarden-*"):
            with contextlib.suppress(OSError):
                stale.rmdir()
        self._folder = root / f"instances/gpuwarden-{os.getpid()}"
        self._rest = b""
        self._folder.mkdir()
        with contextlib.ExitStack() as undo:
            undo.callback(self._folder.rmdir)
            self._pipe = os.open(self._folder / "trace_pipe", os.O_RDONLY | os.O_NONBLOCK)
            undo.callback(os.close, self._pipe)
            (self._folder / "buffer_size_kb").write_text(str(TRACE_BUFFER_KB))
            # Or each line would begin with the name of whichever process was running.
            (self._folder / "options/context-info").write_text("0")
            (self._folder / TRACE_EVENT / "enable").write_text("1")
            undo.pop_all()

    def read(self) -> Iterator[Record]:
        with contextlib.suppress(OSError):
            for _ in range(TRACE_READS):
                self._rest += os.read(self._pipe, TRACE_READ_SIZE)
        *lines, self._rest = self._rest.split(b"\n")
        for line in map(as_text, lines):
            if traced := _TRACED.match(line):
                pci, xid, text = traced[1], int(traced[2]), traced[3][:TEXT_LIMIT].rstrip()
                yield Xid(
                    time.time_ns(), None, "tracepoint", xid, pci, text, clock=time.monotonic_ns()
                )
            elif gap := _TRACE_LOSS.match(line):
                yield lost("xids", int(gap[1] or 1))

    def close(self) -> None:
        os.close(self._pipe)
        with contextlib.suppress(OSError):
            self._folder.rmdir()


class Nvml:
    """Waits in a thread, since NVML can stall for as long as the GPU does."""

    def __init__(self) -> None:
        import pynvml

        self._nvml: Any = pynvml
        self._found: deque[Record] = deque()
        self._lost = self._lost_reported = 0
        self._stopping = threading.Event()
        self._gpus: dict[bytes, tuple[str, str]] = {}  # by NVML's handle
        try:
            pynvml.nvmlInit()
            self._events = pynvml.nvmlEventSetCreate()
            for index in range(pynvml.nvmlDeviceGetCount()):
                self._subscribe(index)
        except pynvml.NVMLError as error:
            raise UserError(
                f"--nvml needs NVIDIA's driver and its libnvidia-ml.so.1, and NVML says: {error}."
            ) from error
        self._thread = threading.Thread(target=self._wait, name="nvml", daemon=True)
        self._thread.start()

    def read(self) -> Iterator[Record]:
        for _ in range(len(self._found)):
            yield self._found.popleft()
        if count := self._lost - self._lost_reported:
            self._lost_reported += count
            yield lost("xids", count)

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(NVML_WAIT_MS / 100)

    def _subscribe(self, index: int) -> None:
        nvml = self._nvml
        try:
            gpu = nvml.nvmlDeviceGetHandleByIndex(index)
            info = nvml.nvmlDeviceGetPciInfo(gpu)
            pci = f"{info.domain:04x}:{info.bus:02x}:{info.device:02x}"
            self._gpus[bytes(gpu)] = (pci, nvml.nvmlDeviceGetUUID(gpu))
            nvml.nvmlDeviceRegisterEvents(gpu, nvml.nvmlEventTypeXidCriticalError, self._events)
        except nvml.NVMLError as error:
            self._found.append(Gap(f"NVML gives no Xids for GPU {index}: {error}."))

    def _wait(self) -> None:
        nvml, is_told = self._nvml, False
        while not self._stopping.is_set():
            try:
                event = nvml.nvmlEventSetWait_v2(self._events, NVML_WAIT_MS)
            except nvml.NVMLError as error:
                if error.value != nvml.NVML_ERROR_TIMEOUT:
                    if not is_told:
                        self._found.append(Gap(f"NVML failed, so it may miss Xids: {error}."))
                    is_told = True
                    self._stopping.wait(1)
                continue
            if len(self._found) >= NVML_QUEUE_LIMIT:
                self._lost += 1
            elif event.eventType == nvml.nvmlEventTypeXidCriticalError:
                self._found.append(self._xid(event))
        with contextlib.suppress(nvml.NVMLError):
            nvml.nvmlEventSetFree(self._events)
            nvml.nvmlShutdown()

    def _xid(self, event: Any) -> Xid:
        pci, uuid = self._gpus.get(bytes(event.device), (None, None))
        xid = Xid(time.time_ns(), None, "nvml", event.eventData, pci, uuid=uuid)
        xid.clock = time.monotonic_ns()
        xid.gpu_instance, xid.compute_instance = (
            None if number == NO_INSTANCE else number
            for number in (event.gpuInstanceId, event.computeInstanceId)
        )
        return xid
