"""Drives programs/puppet.c as a client of the driver. The layouts are NVIDIA's, written by hand."""

import contextlib
import itertools
import os
import socket
import struct
import subprocess

from tests.support import ioctls, nvidia
from tests.support.needs import PATIENCE

OPEN, CALL, CALL_NOT_RESIDENT, GIVE, TAKE, CLOSE = range(6)
HEADER = struct.Struct("<iiIII4x")
DUP_OBJECT, SHARE = 0xC01C4634, 0xC0184635
UVM_INITIALIZE, UVM_MAP_EXTERNAL, UVM_REGISTER_GPU, UVM_READ_MEMORY = 0x30000001, 33, 37, 62
UVM_EMIT = 0x7E57  # the stand-in's own
CPU_FAULT, MIGRATION, GPU_FAULT, FATAL_FAULT, THRASHING, THROTTLING = 1, 2, 3, 6, 10, 11
RIGHT_TO_DUPLICATE, RIGHT_TO_DEBUG = 1, 4
WITH_ALL, WITH_CLIENT = 1, 3
COMPOSE = 4
MEMORY_SIZE = 2 << 20


@contextlib.contextmanager
def started(command, status=0):
    """The command must run the puppet, and pass descriptor 3 on to it."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.settimeout(PATIENCE)
    with theirs:
        wrapper = ["sh", "-c", 'exec "$@" 3<&0 </dev/null', "sh"]
        process = subprocess.Popen([*wrapper, *command], stdin=theirs)
    with process, ours:
        yield Puppet(ours, process.pid)
    assert process.returncode == status


class Puppet:
    def __init__(self, channel, pid=None):
        self._channel = channel
        self.pid = pid  # of the command, which need not be the puppet itself

    def _tell(self, verb, fd=0, request=0, argument=b"", block=b"", passed=()):
        header = HEADER.pack(verb, fd, request, len(argument), len(block))
        socket.send_fds(self._channel, [header + argument + block], passed)
        reply, received, _, _ = socket.recv_fds(self._channel, 1 << 16, 1)
        result = HEADER.unpack_from(reply)[1]
        if result < 0:
            raise OSError(-result, os.strerror(-result))
        return result, reply[HEADER.size :], received

    def open(self, name):
        return self._tell(OPEN, argument=f"/dev/{name}\0".encode())[0]

    def close(self, fd):
        self._tell(CLOSE, fd)

    def call(self, fd, request, argument, block=b"", resident=True):
        """Returns the argument as the driver left it."""
        verb = CALL if resident else CALL_NOT_RESIDENT
        return self._tell(verb, fd, request, argument, block)[1][: len(argument)]

    def take(self, giver, fd):
        """Returns this puppet's descriptor for another's open file."""
        (passing,) = giver._tell(GIVE, fd)[2]
        try:
            return self._tell(TAKE, passed=[passing])[0]
        finally:
            os.close(passing)


def word(data, offset):
    return struct.unpack_from("<I", data, offset)[0]


class Client:
    """A client with a device, a subdevice and a UVM address space. Calls return their status."""

    def __init__(self, puppet, gpu=0, with_uvm=True):
        self.puppet = puppet
        self.fd = puppet.open("nvidiactl")
        self.handle = word(puppet.call(self.fd, ioctls.ALLOC, ioctls.alloc_argument(0, 0, 0, 0)), 8)
        self._handles = itertools.count(0x5C000001)
        self.device = self.make(self.handle, 0x80, struct.pack("<I52x", gpu))
        self.subdevice = self.make(self.device, 0x2080, bytes(4))
        assert self.control(self.subdevice, 0x2080014A, struct.pack("<III256x", 0, 2, 0)) == 0
        if with_uvm:
            self.uvm = puppet.open("nvidia-uvm")
            assert self.call_uvm(UVM_INITIALIZE, bytes(16), status_at=8) == 0
            registration = struct.pack("<16s8xiII4x", nvidia.gpu_uuid(gpu).bytes, -1, 0, 0)
            assert self.call_uvm(UVM_REGISTER_GPU, registration) == 0

    def new_handle(self):
        self.latest = next(self._handles)
        return self.latest

    def allocate(self, parent, class_id, block=b""):
        argument = ioctls.alloc_argument(parent, self.new_handle(), class_id, self.handle)
        return word(self.puppet.call(self.fd, ioctls.ALLOC, argument, block), 40)

    def make(self, parent, class_id, block=b""):
        assert self.allocate(parent, class_id, block) == 0
        return self.latest

    def make_memory(self, class_id=0x40):
        return self.make(self.device, class_id, struct.pack("<64xQ56x", MEMORY_SIZE))

    def make_context(self):
        self.group = self.make(self.device, 0xA06C, struct.pack("<12xI4x", 1))
        self.channel = self.make(self.group, 0xC46F)
        self.compute = self.make(self.channel, 0xC5C0)
        self.memory = self.make_memory()

    def control(self, target, command, block=b"", client=None, fd=None, **options):
        argument = ioctls.control_argument(target, command, len(block), client or self.handle)
        return word(self.puppet.call(fd or self.fd, ioctls.CONTROL, argument, block, **options), 28)

    def share(self, target, rights, audience, grantee=0):
        argument = struct.pack("<4IHBx4x", self.handle, target, grantee, rights, audience, COMPOSE)
        return word(self.puppet.call(self.fd, SHARE, argument), 20)

    def duplicate(self, client, source):
        argument = struct.pack("<5I8x", self.handle, self.device, self.new_handle(), client, source)
        return word(self.puppet.call(self.fd, DUP_OBJECT, argument), 24)

    def export(self, memory):
        """Returns the descriptor that carries it."""
        fd = self.puppet.open("nvidiactl")
        block = struct.pack("<4IiI", 1, self.device, self.device, memory, fd, 0)
        assert self.control(self.handle, 0x3D05, block) == 0
        return fd

    def import_from(self, fd):
        block = struct.pack("<i4I", fd, 1, self.device, self.device, self.new_handle())
        return self.control(self.handle, 0x3D06, block)

    def call_uvm(self, command, argument, status_at=-4, fd=None, **options):
        return word(self.puppet.call(fd or self.uvm, command, argument, **options), status_at)

    def map_external(self, client, memory, size):
        """`size` is that of the argument, which depends on the driver's version."""
        start = struct.pack("<QQ", 1 << 32, MEMORY_SIZE).ljust(size - 16, b"\0")
        return self.call_uvm(
            UVM_MAP_EXTERNAL, start + struct.pack("<iII4x", self.fd, client, memory)
        )

    def emit(self, event, count=1, address=1 << 32, size=0, kind=1, access=1, processor=1, other=1):
        """Has the stand-in queue UVM events, a page apart, as a GPU's work would.

        `kind` is a fault's type or a migration's cause, and `other` its reason or destination.
        """
        numbers = (address, 4096, size, count, event, kind, access, processor, other)
        assert self.call_uvm(UVM_EMIT, struct.pack("<3QI5B7x", *numbers), status_at=36) == 0

    def read_managed_memory(self, **options):
        argument = struct.pack("<QQQ16x", 0, 64, 1 << 32)
        return self.call_uvm(UVM_READ_MEMORY, argument, status_at=32, **options)
