"""Made-up records of a node with several tenants, for the views. No machine produced them."""

import hashlib
import json
from itertools import count

import msgspec

from gpuwarden.model import records
from gpuwarden.model.text import as_text
from gpuwarden.sources import capture
from gpuwarden.store.schema import Row
from gpuwarden.store.writer import StoreWriter
from tests.unit import calls

START = 1_750_000_000 * 10**9  # 2025-06-15 15:06:40 UTC
MILLISECOND, SECOND = 10**6, 10**9
GIB = 1 << 30
NAMES = {
    "container": "train",
    "image": "team/train:1",
    "pod": "train-0",
    "comm": "python",
    "kernel": "gemm_f16",
    "node": "gpu-7",
    "path": "/libevil.so",
}

# As the sensor hands it over, which spells a byte that is not UTF-8 as \xNN.
HOSTILE = as_text(b"\x1b]0;t\x07\x1b[5m\r\n[blink]</td>\"'><img src=x>{{7*7}}\xff\xe2\x80\xae")
HOSTILE_AS_SHOWN = r"""\x1b]0;t\x07\x1b[5m\r\n[blink]</td>"'><img src=x>{{7*7}}\xff\u202e"""
HOSTILE_NAMES = {field: f"{field}={HOSTILE}" for field in NAMES}


class Scene:
    """Each method returns records, a millisecond after the last."""

    def __init__(self, node=NAMES["node"]):
        self.now = START
        self._pids = count(100)
        self.opening = [
            records.SourceInfo("sensor", "full", node, "node"),
            records.DriverVersion("580.126.20"),
        ]

    def tick(self, step=MILLISECOND):
        self.now += step
        return self.now

    def container(self, name, image=None, pod=None):
        start_id = next(self._pids)
        labels = {"image": image, "pod": pod, "namespace": pod and "research", "pod_uid": pod}
        return start_id, [records.RuntimeStart(start_id, "create", name, **labels)]

    def process(self, start_id, comm, role="workload", ppid=1):
        pid = next(self._pids)
        exe = f"/usr/bin/{comm}"
        return pid, [records.ProcessInfo(pid, comm, exe, ppid, 0, None, role, start_id, False)]

    def hook(self, start_id, *command, parent=None, hook_pid=None, variables=None):
        pid, seen = self.process(start_id, command[0], "hook", parent or 1)
        file = records.FileObject(f"/usr/bin/{command[0]}", "host")
        how = (
            file,
            file.path,
            list(command),
            variables or {},
            not parent,
            False,
            "createContainer",
        )
        return pid, [*seen, records.HookExec(self.tick(), pid, hook_pid or parent or pid, *how)]

    def hook_loads(self, pid, path, from_container=False):
        file = records.FileObject(path, "host")
        if from_container:
            file = records.FileObject(f"/rootfs{path}", "container", path)
        return [records.HookMap(self.tick(), pid, pid, file)]

    def calls(self, pid, *made):
        return [msgspec.structs.replace(call, pid=pid, time=self.tick()) for call in made]

    def context(self, pid, size=2 * GIB, gpu=0):
        client = client_of(pid)
        return self.calls(
            pid,
            calls.new_client(client, file=pid),
            calls.alloc(client, client, calls.DEVICE, 0x80, calls.filled(56, {0: gpu})),
            calls.alloc(client, calls.DEVICE, calls.SUBDEVICE, 0x2080),
            calls.alloc_memory(client, calls.DEVICE, 0x77, 0x3E, device=f"nvidia{gpu}"),
            calls.alloc(client, calls.DEVICE, calls.GROUP, 0xA06C),
            calls.alloc(client, calls.GROUP, calls.CHANNEL, 0xC86F),
            calls.alloc(client, calls.CHANNEL, calls.COMPUTE, 0xCBC0, libcuda=True),
            calls.memory(client, calls.MEMORY, size),
        )

    def asks(self, pid, times=1):
        name = calls.control(client_of(pid), calls.SUBDEVICE, 0x20800110, bytes(68))
        return self.calls(pid, *[name] * times)

    def takes_memory(self, pid, owner):
        return self.calls(pid, calls.duplicate(client_of(pid), client_of(owner)))

    def loads(self, pid, *kernels, source=None, signal=None):
        digest = hashlib.sha256(repr(kernels).encode()).hexdigest()
        signals = (records.Suspicion(signal, kernels[0]),) if signal else ()
        code = records.GpuCode(digest, ("sm_90",), kernels, len(kernels), signals, True)
        how = {"provenance": "file" if source else "anonymous", "source": source, "code": code}
        called = ("cuLibraryLoadData", "/usr/lib/libcuda.so.1", digest, 48_000, "fatbin")
        return [records.ModuleLoad(self.tick(), pid, *called, **how)]

    def launches(self, pid, kernel, times):
        return [records.KernelLaunches(self.tick(), pid, kernel, times)]


def client_of(pid):
    return 0xC1D00000 + pid


def incident(**replaced):
    """A subverted hook starts `train`, and `thief` takes its memory. `helper` shares its pod.

    Pids: the hook 101, its child 102 and grandchild 103, train 104, helper 106, thief 108.
    """
    names = NAMES | replaced
    scene = Scene(names["node"])
    yield from scene.opening
    train, start = scene.container(names["container"], names["image"], names["pod"])
    preload = {"LD_PRELOAD": names["path"]}
    hook, started = scene.hook(train, "nvidia-ctk", "hook", names["comm"], variables=preload)
    yield from start + started + scene.hook_loads(hook, "/usr/lib/libc.so.6")
    yield from scene.hook_loads(hook, names["path"], from_container=True)
    child, started = scene.hook(train, "sh", "-c", "ldconfig", parent=hook)
    yield from started + scene.hook(train, "ldconfig", parent=child, hook_pid=hook)[1]

    scene.tick(4 * SECOND)
    trainer, seen = scene.process(train, names["comm"])
    yield from seen + scene.context(trainer)
    kernels = (names["kernel"], "softmax", "layer_norm", "adam_step", "all_reduce")
    yield from scene.loads(trainer, *kernels, source=f"/opt{names['path']}")

    start_id, start = scene.container("helper", "team/loader:3", names["pod"])
    helper, seen = scene.process(start_id, "loader")
    yield from start + seen + scene.context(helper, GIB // 4) + scene.loads(helper, "decode_jpeg")
    yield from scene.takes_memory(helper, trainer)

    start_id, start = scene.container("thief", "unknown/notebook:latest", "notebook-9")
    thief, seen = scene.process(start_id, "probe")
    yield from start + seen + scene.context(thief, GIB // 16)
    yield from scene.loads(thief, "dump_shared", signal="unwritten-shared-read")
    for second in range(60):
        scene.tick(SECOND)
        yield from scene.asks(trainer, 1 + second % 7)
        if second % 5 == 0:
            yield from scene.launches(trainer, names["kernel"], 1000)
        if second == 40:
            yield from scene.takes_memory(thief, trainer)
    text = f"MMU Fault: {names['comm']}"
    yield records.Xid(scene.tick(), trainer, "tracepoint", 31, "0000:3b:00", text)
    yield records.ProcessExit(scene.tick(), helper)


def crowd(containers, events, hostile_every=0):
    """Containers that work side by side, each loading ever new code, for about so many events."""
    scene = Scene()
    yield from scene.opening
    pids = []
    for number in range(containers):
        start_id, start = scene.container(f"job-{number}", "team/job:1", f"job-{number}")
        hook, started = scene.hook(start_id, "nvidia-ctk", "hook")
        is_hostile = bool(hostile_every) and number % hostile_every == 0
        pid, seen = scene.process(start_id, "python")
        yield from start + started + scene.hook_loads(hook, "/lib.so", is_hostile)
        yield from seen + scene.context(pid) + scene.loads(pid, "first")
        pids.append(pid)
    for turn in range(max(0, events - containers * 14) // 20):
        pid = pids[turn % containers]
        yield from scene.asks(pid, 18) + scene.loads(pid, f"kernel_{turn}")
        yield from scene.launches(pid, f"kernel_{turn}", 1)


def save(path, stream):
    with open(path, "wb") as file:
        file.write(capture.HEADER)
        file.writelines(map(capture.frame, stream))
        file.write(capture.frame(records.End()))
    return path


def store(path, lines, first_seq=1):
    """Adds findings, as the JSON lines have them, to a store."""
    rows = []
    for seq, line in enumerate(lines, first_seq):
        labels = [(line["container"] or {}).get(key) for key in ("id", "image", "pod", "namespace")]
        rows.append(Row(seq, 0, 0, line["rule"], *labels, "piece-1.capture", json.dumps(line)))
    writer = StoreWriter(path)
    writer.save(rows, {})
    writer.close()
    return path
