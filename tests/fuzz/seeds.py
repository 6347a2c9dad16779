"""Well-formed input for each parser, for the fuzzer to start from."""

import gzip
import json
import random
import re

import msgspec

from gpuwarden.model import records
from gpuwarden.policy.rules import BUILT_IN
from gpuwarden.profiles.reading import DEFAULT
from gpuwarden.sources import capture
from tests.fuzz import arbitrary
from tests.support import gpu_code, gpu_images, ioctls
from tests.support.analysis import in_container
from tests.support.needs import FIXTURES, ROOT
from tests.unit import calls

STRACE = rb"""1 1700000000.5 openat(AT_FDCWD, "/dev/nvidia0", O_RDWR) = 3</dev/nvidia0<char 195:0>>
[pid  2] 09:00:00.1 ioctl(3, _IOC(_IOC_READ|_IOC_WRITE, 0x46, 0x2a, 0x20) <unfinished ...>
talk[pid  3<a>] ioctl(0x3, 0xc020462a, 0x7ftalk
) = 0 <0.000010>
[pid  2] <... ioctl resumed>, 0x7f) = -1 EINVAL (Invalid argument)
fcntl(3, F_DUPFD_CLOEXEC, 0) = 4
open("\x6e\x76\x69\x64\x69\x61\x2d\x75\x76\x6d", O_RDWR) = 5
ioctl(5, FIBMAP, 0) = ? ERESTARTSYS
write(1, "ioctl(3, 0x1, 0) = 0", 9) = 9
close(4) = 0
"""
GVISOR = b"".join(
    b"I0101 00:00:00.0  1 strace.go:1] [ 1: 2] a %b ioctl(0x3 /dev/nvidiactl, 0xc020462a, 0x7)%b\n"
    % ends
    for ends in ((b"E", b""), (b"X", b" = 0 (0x0) errno=22 (x)"))
)
XID = "NVRM: Xid (PCI:0000:3f:00): 31, pid=7, name=job, Ch 00000008, MMU Fault"
LOG_PREFIXES = (
    *("[   12.345678] ", "<4>[1.0] ", "kern  :warn  : 2026-01-02T03:04:05,000006+00:00 "),
    *("[Fri Jan  2 03:04:05 2026] ", "Jan 02 03:04:05 node kernel: ", "4,1,1000,-;"),
    *("1700000000.5 node kernel: ", "Fri 2026-01-02 03:04:05 UTC node kernel: "),
)
OCI = {
    "ociVersion": "1.0.2",
    "root": {"path": "rootfs"},
    "process": {"env": ["LD_PRELOAD=/a.so", "PATH=/bin"]},
    "annotations": {"io.kubernetes.cri.image-name": "a:1"},
    "mounts": [{"destination": "/etc/hosts", "source": "/x/hosts"}],
    "linux": {"cgroupsPath": "a:b:c"},
    "hooks": {"createContainer": [{"path": "/absent/nvidia-ctk", "args": ["a"], "env": ["A=1"]}]},
}
HOOKS_D = {"version": "1.0.0", "hook": {"path": "/absent"}, "when": {}, "stages": ["prestart"]}
CDI = b"""cdiVersion: 0.5.0
kind: nvidia.com/gpu
containerEdits: &edits
  hooks:
  - {hookName: createContainer, path: /absent/nvidia-cdi-hook, args: [a, enable-cuda-compat]}
devices:
- name: "0"
  containerEdits: {<<: *edits, env: [A=1]}
"""
TOOLKIT_CONFIG = b"""accept-nvidia-visible-devices-envvar-when-unprivileged = true
[features]
allow-cuda-compat-libs-from-container = true
[nvidia-container-cli]
ldconfig = "@/sbin/ldconfig" # a comment
environment = ['A=1', {a = 1.5}]
[[a.b]]
[[a.b]]
[a.b.c]
"""
CONFIG = b"""version = 1
format = "jsonl"
events = true
rules = ["a.yaml"]
store = "findings.db"
store_days = 30
listen = 9477
[[destinations]]
type = "webhook"
url = "https://example.invalid/a"
[[destinations]]
type = "syslog"
address = "udp://example.invalid"
timeout = 1.5
"""
PTX = gpu_code.ptx(
    ".shared .align 4 .b8 s[0x10][2];\nL: xor.b32 %r1, %r2, %r3; /* a */ call f, (a);\n@%p bra L;",
    parameters=".param .u64 a, .param .align 8 .v2 .b8 b[16]",
    before='.file 1 "a" // b\n.func (.param .b32 r) f(.reg .b32 x) { shf.l.wrap.b32 r, x, x, 7; }',
)


def driver_calls():
    client, other = 0xC1D00001, 0xC1D00002
    made = [
        calls.new_client(client, file=1),
        calls.alloc(client, client, calls.DEVICE, 0x80, bytes(56)),
        calls.alloc(client, calls.DEVICE, calls.GROUP, 0xA06C),
        calls.alloc(client, calls.GROUP, calls.CHANNEL, 0xC86F),
        calls.alloc(client, calls.CHANNEL, calls.COMPUTE, 0xCBC0, libcuda=True),
        calls.memory(client, calls.MEMORY, 4096),
        calls.control(client, calls.NEW, ioctls.DEBUG_WRITE, bytes(24)),
        calls.new_client(other, file=2),
        calls.duplicate(other, client),
        calls.export(client, 3),
        calls.import_(other, 3),
        calls.map_memory(client, calls.MEMORY),
        calls.uvm_map(client, calls.MEMORY),
        calls.free(client, calls.DEVICE),
    ]
    return [msgspec.structs.replace(call, pid=1) for call in made]


def record_lists():
    rng = random.Random(1)
    start = [records.SourceInfo("sensor", "full"), *in_container()]
    streams = [[*start, *driver_calls()]]
    streams += [[*start, *(arbitrary.record(rng, k) for _ in range(3))] for k in arbitrary.TYPES]
    return [msgspec.msgpack.encode(stream) for stream in streams]


def captures():
    whole = capture.HEADER + b"".join(map(capture.frame, [*driver_calls(), records.End()]))
    return [whole, gzip.compress(whole, mtime=0), (FIXTURES / "capture-v1.capture").read_bytes()]


def strace_logs():
    return [STRACE, GVISOR, STRACE.decode().encode("utf-16")]


def ioctl_logs():
    entries = [{"type": "open", "path": "/dev/nvidiactl", "ret": 3}]
    entries += [
        {"type": "ioctl", "dev": f"/dev/{call.device}", "req": hex(call.request), "ret": 0}
        | {"before": call.before.hex(), "after": call.after.hex()}
        for call in driver_calls()
    ]
    lines = [json.dumps(entry).encode() + b"\n" for entry in entries]
    return [b"".join(lines), *lines]


def kernel_logs():
    naming = "NVRM: GPU at PCI:0000:3f:00: GPU-aaaaaaaa-bbbb-cccc-dddd-000000000000"
    entry = {"MESSAGE": XID, "__REALTIME_TIMESTAMP": "1700000000000000", "_TRANSPORT": "kernel"}
    logs = [f"{prefix}{naming}\n{prefix}{XID}\n{prefix}{XID}\n" for prefix in LOG_PREFIXES]
    return [text.encode() for text in (*logs, json.dumps(entry) + "\n")]


def fatbins():
    packed = [gpu_code.packed(PTX, "ptx", how) for how in (None, "lz4", "zstd")]
    return [*packed, gpu_code.sample("relocatable"), gpu_code.packed(b"ir", "ir")]


def cubins():
    return [gpu_code.CUBIN, gpu_images.cubin(b"code"), gpu_images.cubin(b"code", False)]


def archives():
    member = gpu_code.packed(PTX, "ptx")
    return [
        *(gpu_code.wheel({"a.so": member, "b.ptx": PTX}, method) for method in (0, 8)),
        b"!<arch>\n" + member + gpu_images.cubin(b"code"),
    ]


def ptx():
    return [PTX, gpu_images.PTX]


def rules():
    files = [FIXTURES / "rules-v1.yaml", *sorted(BUILT_IN.glob("*.yaml"))]
    manual = re.findall(rb"(?s)```yaml\n(.*?)```", (ROOT / "docs/rules.md").read_bytes())
    return [*(file.read_bytes() for file in files), *manual]


def profiles():
    return [(FIXTURES / "profile-v1.yaml").read_bytes(), DEFAULT.read_bytes()]


def configs():
    return [CONFIG]


def bundles():
    return [json.dumps(OCI).encode()]


def audited_files():
    return [*bundles(), json.dumps(HOOKS_D, indent=1).encode(), CDI, TOOLKIT_CONFIG]
