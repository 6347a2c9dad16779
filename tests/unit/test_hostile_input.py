"""Seeded property tests: whatever the bytes, the answer is a report or a UserError."""

import contextlib
import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwarden.driver import abi
from gpuwarden.host import gpu_images
from gpuwarden.model.errors import UserError
from gpuwarden.outputs.describe import describe_event
from gpuwarden.policy.rules import load_rules
from gpuwarden.sources.detect import open_records
from tests.support import gpu_images as samples
from tests.support import ioctls
from tests.support.analysis import Analysed, ioctl
from tests.support.needs import FIXTURES

TABLE = abi.abi_for("580.126.20").table
LOGS = [
    b'1 1700000000.5 openat(AT_FDCWD, "/dev/nvidia0", O_RDWR) = 3\n'
    b"1 ioctl(3, _IOC(_IOC_READ|_IOC_WRITE, 0x46, 0x2a, 0x20), 0x7f <unfinished ...>\n"
    b"1 <... ioctl resumed>) = -1 EINVAL (Invalid argument)\n",
    b'{"type":"ioctl","dev":"/dev/nvidiactl","req":"0xC020462A","before":"%b","after":"","ret":0}\n'
    % (b"01" * 32),
    (FIXTURES / "capture-v1.capture").read_bytes(),
]


@st.composite
def mutated(draw, originals):
    data = draw(st.sampled_from(originals))
    pieces = st.binary(max_size=4) | st.sampled_from(
        [b"9" * 30, b"-", b"[", b"{", b": ", b"\n", b"*"]
    )
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(pieces) + data[at + draw(st.integers(0, 4)) :]
    return data


@pytest.fixture(scope="module")
def file(folder):
    return folder / "input"


@settings(max_examples=400)
@given(mutated(LOGS))
def test_damaged_logs(file, content):
    file.write_bytes(content)
    with contextlib.suppress(UserError):
        analysed = Analysed(open_records(file))
        assert sum(analysed.summary.events.values()) == len(analysed.events)


@given(mutated([(FIXTURES / "rules-v1.yaml").read_bytes()]))
def test_damaged_rules(file, content):
    file.write_bytes(content)
    with contextlib.suppress(UserError):
        assert load_rules([file])


@given(mutated([samples.cubin(b"code"), samples.fatbin(b"12345678"), samples.PTX + b"\0"]))
def test_damaged_images(memory):
    with contextlib.suppress(OSError):
        assert gpu_images.digest_image(lambda at, size: memory[at : at + size]).size <= len(memory)


@settings(max_examples=400)
@given(st.sampled_from(sorted(TABLE.escapes)), st.binary(max_size=80), st.binary(max_size=80))
def test_any_escape_with_any_bytes(number, before, after):
    size = next(iter(TABLE.escapes[number].layouts), 0) & 0x3FFF
    analysed = Analysed([ioctl(size << 16 | number, before, after, block_before=after)])
    assert analysed.events[0].name == TABLE.escapes[number].name


def test_every_control_decodes_random_bytes():
    calls = [
        ioctl(
            ioctls.CONTROL,
            ioctls.control_argument(1, command, size, pointer=8),
            block_before=random.Random(command).randbytes(min(size, 512)),
        )
        for command, control in TABLE.controls.items()
        for size in control.layouts
    ]
    events = Analysed(calls).of("driver.ioctl")
    assert len(events) > 1000
    assert all("block" in e.params and describe_event(e) and msgspec.json.encode(e) for e in events)
