"""Records of calls that the driver answered, packed by hand from NVIDIA's layouts for 580."""

import struct
from itertools import count

from gpuwarden.driver.layer import DriverLayer
from gpuwarden.model import devices
from gpuwarden.model.identity import Actor, Container, Process
from gpuwarden.model.records import DriverClose, Ioctl, ProcessExit
from gpuwarden.policy.engine import Engine
from tests.support.analysis import BUILT_IN_RULES

DEVICE, SUBDEVICE, GROUP, CHANNEL, COMPUTE, MEMORY, NEW = range(0x5C000001, 0x5C000008)
MIB = 1 << 20
REFUSED, INVALID_CLIENT = 0x1B, 0x23


def words(*values):
    return struct.pack(f"<{len(values)}I", *values)


def filled(size, values):
    data = bytearray(size)
    for offset, value in values.items():
        struct.pack_into("<I", data, offset, value)
    return bytes(data)


def record(request, before, after=None, device="nvidiactl", block=None, answer=None, **more):
    """Cuts the payload as the sensor does."""
    number, size = devices.number_and_size(device, request)
    after, answer = after or before, answer or block
    if len(before) > 256:
        before, after, block, answer = before[:256], after[:256], before[-32:], after[-32:]
    blocks = (block and block[:512], answer and answer[:512])
    time, result = more.pop("time", 0), more.pop("result", 0)
    return Ioctl(time, 1, device, request, number, size, result, before, after, *blocks, **more)


def escape(number, argument, status_at, status=0, **more):
    after = argument[:status_at] + words(status) + argument[status_at + 4 :]
    return record(0xC0004600 | len(argument) << 16 | number, argument, after, **more)


def new_client(handle, **more):
    return record(0xC020462B, bytes(32), filled(32, {8: handle, 12: 0x41}), **more)


def alloc(client, parent, handle, class_id, block=None, **more):
    argument = struct.pack("<4IQ24x", client, parent, handle, class_id, 0x1000 if block else 0)
    return escape(0x2B, argument, 40, block=block, **more)


def alloc_object(client, parent, handle, class_id, **more):
    return escape(0x28, words(client, parent, handle, class_id, 0), 16, **more)


def alloc_memory(client, parent, handle, class_id, size=4096, device="nvidia0", **more):
    argument = struct.pack("<4I16xQ16x", client, parent, handle, class_id, size - 1)
    return escape(0x27, argument, 40, device=device, **more)


def memory(client, handle, size, class_id=0x40):
    return alloc(client, DEVICE, handle, class_id, filled(128, {64: size}))


def heap(client, parent, function, values):
    return escape(0x4A, filled(184, {0: client, 4: parent, 8: function} | values), 20)


def control(client, handle, command, block=b"", **more):
    argument = struct.pack("<4IQ2I", client, handle, command, 0, bool(block), len(block), 0)
    return escape(0x2A, argument, 28, block=block or None, **more)


def free(client, handle, **more):
    return escape(0x29, words(client, 0, handle, 0), 12, **more)


def duplicate(client, source_client, source=MEMORY, **more):
    return escape(0x34, words(client, DEVICE, NEW, source_client, source, 0, 0), 24, **more)


def policy(kind, mask, target=0, action=0):
    return struct.pack("<IIHBx", target, mask, kind, action)


def share(client, share_policy, handle=MEMORY):
    return escape(0x35, words(client, handle) + share_policy + bytes(4), 20)


def export(client, file, many=False, handle=MEMORY):
    if many:
        block = filled(2128, {0: 5, 4: DEVICE, 76: handle})
        return control(client, client, 0x3D0B, block, named_file=file)
    block = words(1, DEVICE, DEVICE, handle, 5, 0)
    return control(client, client, 0x3D05, block, named_file=file)


def import_(client, file, many=False):
    if many:
        block = filled(652, {0: 5, 4: DEVICE, 8: NEW})
        return control(client, client, 0x3D0C, block, named_file=file)
    return control(client, client, 0x3D06, words(5, 1, DEVICE, DEVICE, NEW), named_file=file)


def map_memory(client, handle, **more):
    return escape(0x4E, filled(56, {0: client, 4: DEVICE, 8: handle, 24: 4096}), 40, **more)


def uvm(command, argument, **more):
    return record(command, argument, device="nvidia-uvm", **more)


def uvm_map(client, handle, **more):
    return uvm(33, filled(9264, {9252: client, 9256: handle}), **more)


class Node:
    """The driver layer and the built-in rules, with processes whose identity a test chooses."""

    def __init__(self, version="580.126.20"):
        self.layer = DriverLayer(version)
        self.events, self.findings = [], []
        self._engine = Engine(BUILT_IN_RULES)
        self._pids = count(100)

    def process(self, container=None, pod_uid=None, admin=False, **labels):
        """Its client is 0xc1d00000 plus its pid, and the id of its control file is its pid."""
        role = "workload" if container else "host"
        process = Process(next(self._pids), f"{container or 'host'}-job", role=role, admin=admin)
        return Actor(process, container and Container(container, pod_uid=pod_uid, **labels))

    def start(self, actor):
        """A client with a device, a context and 2 MiB of memory."""
        client = client_of(actor)
        self.send(
            actor,
            new_client(client, file=actor.process.pid),
            alloc(client, client, DEVICE, 0x80, bytes(56)),
            alloc(client, DEVICE, SUBDEVICE, 0x2080),
            alloc(client, DEVICE, GROUP, 0xA06C),
            alloc(client, GROUP, CHANNEL, 0xC86F),
            alloc(client, CHANNEL, COMPUTE, 0xCBC0, libcuda=True),
            memory(client, MEMORY, 2 * MIB),
        )
        return actor

    def send(self, actor, *records):
        """Returns the last call's event."""
        for entry in records:
            events = self._judge(self.layer.called(entry, actor))
        return events[0]

    def exit(self, actor):
        self._judge(self.layer.process_exited(ProcessExit(0, actor.process.pid)))

    def close(self, actor, file):
        self._judge(self.layer.closed(DriverClose(0, actor.process.pid, file)))

    def of(self, kind):
        return [event for event in self.events if event.kind == kind]

    def verdicts(self):
        return [(finding.rule, str(finding.severity)) for finding in self.findings]

    def _judge(self, events):
        events = list(events)
        self.events += events
        for event in events:
            self.findings += self._engine.judge(event, None)
        return events


def client_of(actor):
    return 0xC1D00000 + actor.process.pid
