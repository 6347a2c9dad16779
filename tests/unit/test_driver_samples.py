"""From samples, packed as bpf/records.h lays them out, to events.

Kernel copies and closes need a driver to probe, so live they are seen only in the guests.
"""

import struct

import pytest

from gpuwarden.sensor import driver_samples
from tests.support import ioctls
from tests.support.analysis import Analysed, in_container
from tests.unit import calls

CONTROL_NODE, UVM_NODE = 1, 3
ARGUMENT, BLOCK, RETURNED, KERNEL_COPY, COPIES_DIFFER = 1 | 4, 2 | 8, 16, 128, 256
READ = ARGUMENT | BLOCK | RETURNED


def sample(request, argument, block=b"", flags=READ, node=CONTROL_NODE):
    number = request & 0xFF
    fields = (0, 1, 0, node, 0, 7, 0, request, number, len(argument), 0, len(argument), len(block))
    packed = struct.pack("QII8xIIQQIIIiHHI16x", *fields, flags) + 2 * (argument + block)
    return driver_samples.ioctl(packed, 0)


def control(command, block, flags=READ):
    argument = ioctls.control_argument(1, command, len(block), pointer=8)
    return sample(ioctls.CONTROL, argument, block, flags)


def test_the_drivers_own_copy_gives_the_same_event():
    plain, copied = (
        Analysed([control(0x83DE0309, calls.words(0x3A), READ | more)]).events
        for more in (0, KERNEL_COPY)
    )
    assert plain == copied
    assert copied[0].params["block"] == {"exceptionMask": 0x3A}


def test_a_block_that_differs_from_the_drivers_copy_is_judged_by_that_copy():
    analysed = Analysed([control(0xD04, calls.policy(1, 1), READ | KERNEL_COPY | COPIES_DIFFER)])
    rules = [finding.rule for finding in analysed.findings]
    assert rules == ["driver-input-changed", "gpu-shared-with-everyone"]
    assert "changed block during" in analysed.findings[0].message


@pytest.mark.parametrize("command", [0xC56F010B, 0xC56F010C])
def test_a_channels_keys_reach_no_record(command):
    record = control(command, b"\xab" * 144)
    assert (record.block_before, record.block_after) == (b"", b"")
    assert Analysed([record]).findings == []


def test_what_the_sensor_knew_no_size_for_is_not_called_unreadable():
    """As in the moment between a driver's load and the reading of its version."""
    allocation = struct.pack("<4IQ24x", 1, 1, 2, 0xC56F, 8)
    stream = [
        sample(ioctls.ALLOC, allocation, flags=ARGUMENT | RETURNED),
        sample(33, b"", flags=RETURNED, node=UVM_NODE),
    ]
    analysed = Analysed(stream)
    assert [(e.name, e.payload, e.anomalies) for e in analysed.events] == [
        ("NV_ESC_RM_ALLOC", "partial", []),
        ("UVM_MAP_EXTERNAL_ALLOCATION", "partial", []),
    ]
    assert analysed.findings == []


def test_a_close_ends_the_contexts_of_its_file_whoever_makes_it():
    close = driver_samples.driver_close(struct.pack("QII8xIIQ8x", 0, 2, 0, 0, 0, 7), 5)
    context = [calls.alloc(9, 9, 1, 0xC56F), calls.alloc(9, 1, 2, 0xC6C0)]
    analysed = Analysed([*in_container(), calls.new_client(9, file=7), *context, close])
    (ended,) = analysed.of("gpu.context_destroy")
    assert (ended.cause, ended.process.pid, ended.container.id) == ("closed", 1, "tenant")
