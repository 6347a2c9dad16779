"""The reader of UVM's event queues against the stand-in driver, with no sensor around it."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from gpuwarden.model.records import Gap, Loss, UvmActivity, UvmFatalFault
from gpuwarden.sensor.uvm import UvmConsumer
from tests.support import nvidia, puppets
from tests.support.cli import wait_until
from tests.support.nvidia import uvm_count
from tests.support.programs import compiled
from tests.support.puppets import CPU_FAULT, FATAL_FAULT, GPU_FAULT, MIGRATION, Client

pytestmark = [pytest.mark.kernel, pytest.mark.whole_node]
# The four forms, and both sides of the change within branch 550.
VERSIONS = ("550.40.07", "550.40.53", "560.35.03", "595.45.04")
ENTRIES, GPU, PROCESSOR = 64, 1, 2
UUID = f"GPU-{nvidia.gpu_uuid(GPU)}"


class Reader:
    def __init__(self, consumer):
        self.consumer, self.records = consumer, []

    def of(self, kind):
        self.records += self.consumer.read()
        return [record for record in self.records if isinstance(record, kind)]

    def total(self, field):
        return sum(getattr(record, field) for record in self.of(UvmActivity))

    def follow(self, puppet):
        before = uvm_count("listening")
        self.consumer.follow(puppet.pid)
        wait_until(lambda: uvm_count("listening") > before or self.of(Gap))
        assert self.of(Gap) == []

    def catch_up(self, client):
        """A fatal fault is reported as soon as it is read, and so marks a place in the queue."""
        before = len(self.of(UvmFatalFault))
        client.emit(FATAL_FAULT, processor=PROCESSOR)
        wait_until(lambda: len(self.of(UvmFatalFault)) > before)


@contextlib.contextmanager
def reading():
    with contextlib.closing(UvmConsumer(ENTRIES)) as consumer:
        yield Reader(consumer)


@pytest.mark.parametrize("version", VERSIONS)
def test_queue_wraps_overflows_and_ends_with_its_process(version):
    with nvidia.stand_in(version, minors=(0, 1)), reading() as reader:
        with puppets.started([compiled("puppet")], -signal.SIGKILL) as puppet:
            puppet.open("nvidia-uvm")  # like libcuda's second file, which is no address space
            client = Client(puppet, GPU)
            reader.follow(puppet)
            for _ in range(3):  # twice round the queue
                client.emit(GPU_FAULT, 30, processor=PROCESSOR)
                client.emit(MIGRATION, 10, size=4096, kind=2, processor=0, other=PROCESSOR)
                client.emit(MIGRATION, 2, size=1 << 33, kind=4, processor=PROCESSOR, other=0)
                reader.catch_up(client)
            assert reader.total("dropped") == 0

            client.emit(CPU_FAULT, 100_000)
            wait_until(lambda: reader.total("cpu_faults") + reader.total("dropped") == 100_000)

            client.emit(puppets.THRASHING, 3)
            client.emit(puppets.THROTTLING, 4)
            client.emit(FATAL_FAULT, 1, 0x7F00DEAD0000, kind=8, access=2, processor=2, other=3)
            os.kill(puppet.pid, signal.SIGKILL)
        wait_until(lambda: uvm_count("va_spaces") == uvm_count("listening") == 0)

    expected = {"gpu_faults": 90, "migrations": 36, "evictions": 6, "thrashing": 3, "throttles": 4}
    expected |= {"bytes_to_gpu": 30 * 4096, "bytes_to_cpu": 6 << 33, "bytes_between_gpus": 0}
    assert {field: reader.total(field) for field in expected} == expected
    assert reader.of(UvmActivity)[0].uuid == UUID
    assert {loss.cause for loss in reader.of(Loss)} == {"uvm_events"}
    assert sum(loss.count for loss in reader.of(Loss)) == reader.total("dropped") > 0
    last = reader.of(UvmFatalFault)[-1]
    assert (last.pid, last.address, last.uuid) == (puppet.pid, 0x7F00DEAD0000, UUID)
    assert (last.fault_type, last.access, last.reason, last.on_gpu) == (8, 2, 3, True)


@pytest.fixture
def driver():
    with nvidia.stand_in("580.126.20"):
        yield


@pytest.mark.usefixtures("driver")
def test_a_shared_address_space_is_followed_once_and_a_closed_one_is_let_go():
    with reading() as reader, puppets.started([compiled("puppet")]) as first:
        with puppets.started([compiled("puppet")]) as second:
            client = Client(first)
            second.take(first, client.uvm)
            reader.follow(first)
            reader.consumer.follow(first.pid)
            Client(second)
            reader.follow(second)
            assert uvm_count("listening") == uvm_count("va_spaces") == 2
        first.close(client.uvm)
        wait_until(lambda: uvm_count("va_spaces") == 0)


@pytest.mark.usefixtures("driver")
def test_a_missing_tools_node_is_named_and_nothing_is_held():
    with reading() as reader, puppets.started([compiled("puppet")]) as puppet:
        client = Client(puppet)
        os.rename("/dev/nvidia-uvm-tools", "/dev/elsewhere")
        try:
            reader.consumer.follow(puppet.pid)
            (gap,) = wait_until(lambda: reader.of(Gap))
        finally:
            os.rename("/dev/elsewhere", "/dev/nvidia-uvm-tools")
        puppet.close(client.uvm)
        assert uvm_count("va_spaces") == 0
    assert "/dev/nvidia-uvm-tools is missing" in gap.note


@pytest.mark.usefixtures("driver")
def test_a_killed_reader_holds_nothing():
    code = (
        "import sys, gpuwarden.sensor.uvm as u; u.UvmConsumer().follow(int(sys.argv[1])); input()"
    )
    with puppets.started([compiled("puppet")]) as puppet:
        Client(puppet)
        command = [sys.executable, "-c", code, str(puppet.pid)]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as reader:
            wait_until(lambda: uvm_count("listening") == 1)
            reader.kill()
    wait_until(lambda: uvm_count("va_spaces") == uvm_count("listening") == 0)
