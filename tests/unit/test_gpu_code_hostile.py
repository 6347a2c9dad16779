"""Damaged and hostile GPU code, and the worker that contains it."""

import os
import random
import struct
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest
import zstandard

from gpuwarden.gpucode.limits import MIB, BadImageError, OverBudgetError
from gpuwarden.gpucode.process import WorkerError, WorkerProcess, in_memory
from gpuwarden.gpucode.protocol import Job, Task
from tests.support.cli import assert_refused
from tests.support.gpu_code import (
    CUBIN,
    compress,
    entry,
    inspect,
    kernels_of,
    packed,
    parse,
    ptx,
    sample,
    wheel,
)
from tests.support.gpu_images import fatbin

# The worker inherits this. A bomb that was unpacked would fail with another message.
SMALL_MEMORY = ("prlimit", f"--as={200 * MIB}")
SEEDS = {
    "cubin": CUBIN,
    "lz4": packed(CUBIN, "cubin", "lz4"),
    "zstd": sample("relocatable"),
    "embedded": b"host" + CUBIN + packed(ptx(), "ptx"),
    "ptx": ptx(".shared .u32 a[4]; call f;", "k", ".param .u64 p", ".func f() { ret; }"),
    "wheel": wheel({"é.ptx": ptx(), "b.so": packed(ptx(), "ptx")}),
}


def zeros(size, declared):
    compressor = zstandard.ZstdCompressor(level=1).compressobj(size if declared else -1)
    frame = b"".join(compressor.compress(bytes(MIB)) for _ in range(size // MIB))
    return frame + compressor.flush()


def zstd_bomb(claimed, declared):
    return fatbin(entry(zeros(512 * MIB, declared), "cubin", "zstd", claimed))


def lz4_bomb():
    # One literal, and a match whose length grows by 255 with each byte.
    block = b"\x1f\0\1\0" + b"\xff" * (2 * MIB) + b"\0\x50" + bytes(5)
    return fatbin(entry(block, "cubin", "lz4", 4096))


def patched(data, offset, layout, value):
    data = bytearray(data)
    struct.pack_into(layout, data, offset, value)
    return bytes(data)


def overlapping_cubin():
    """Every section but the tables of names and symbols covers the whole file."""
    data = bytearray(CUBIN)
    table, count = struct.unpack_from("<40xQ12xH", data)
    for at in range(table, table + 64 * count, 64):
        if struct.unpack_from("<I", data, at + 4)[0] not in (2, 3):
            struct.pack_into("<QQ", data, at + 24, 0, len(data))
    return bytes(data)


REFUSED = {
    "cut-off fatbin": (lambda: packed(CUBIN)[:-100], "a fatbin is cut off"),
    "cut-off cubin": (lambda: CUBIN[:30_000], "a cubin is cut off"),
    "cut-off PTX": (lambda: ptx()[:-3], "the PTX is cut off"),
    "cut-off wheel": (lambda: wheel({"a": CUBIN})[:-30], "zip file is cut off"),
    "cut-off library": (lambda: Path(sys.executable).read_bytes()[:2000], "ELF file is cut off"),
    "oversized entry": (lambda: patched(SEEDS["lz4"], 24, "<Q", 1 << 62), "limit of 256 MiB"),
    "honest bomb": (lambda: zstd_bomb(512 * MIB, True), "limit of 256 MiB"),
    "bomb under the image limit": (lambda: zstd_bomb(250 * MIB, False), "the limit for its size"),
    "bomb with a lying entry": (lambda: zstd_bomb(4096, True), "more than it claims"),
    "bomb with no size": (lambda: zstd_bomb(4096, False), "more than it claims"),
    "bomb that claims nothing": (lambda: zstd_bomb(0, False), "more than it claims"),
    "lz4 bomb": (lz4_bomb, "more than it claims"),
    "zip bomb": (lambda: wheel({"a": bytes(100 * MIB)}), "the limit for its size"),
    "bzip2 member": (lambda: wheel({"a": CUBIN}, zipfile.ZIP_BZIP2), "other than deflate"),
    "overlapping sections": (overlapping_cubin, "sections overlap"),
    "too many kernels": (lambda: ptx(before=".entry a(){}" * 70_000), "65,536 functions"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused_in_little_memory(tmp_path, name):
    make, why = REFUSED[name]
    process = inspect(tmp_path, make(), prefix=SMALL_MEMORY)
    assert_refused(process, "Cannot inspect", why)
    assert process.stdout == ""


def test_small_bombs_share_one_budget():
    with pytest.raises(OverBudgetError):
        parse(fatbin(entry(zeros(8 * MIB, True), "cubin", "zstd", 8 * MIB)) * 20)


def test_running_out_of_memory_is_a_refusal(tmp_path):
    # The padding buys a budget that allows it.
    data = fatbin(entry(zeros(250 * MIB, True), "cubin", "zstd", 250 * MIB)) + bytes(2 * MIB)
    assert_refused(inspect(tmp_path, data, prefix=SMALL_MEMORY), "needs more memory")


def test_a_bad_image_does_not_hide_its_neighbours():
    bad = entry(compress(CUBIN, "zstd")[:-50], "cubin", "zstd", len(CUBIN))
    images, problems = parse(fatbin(entry(ptx(), "ptx") + bad + entry(CUBIN)))
    assert ([image.kind for image in images], len(problems)) == (["ptx", "cubin"], 1)


def test_problems_are_bounded(tmp_path):
    process = inspect(tmp_path, packed(ptx(), "ptx") + packed(b"junk") * 5000)
    assert_refused(process, "Only part")
    assert process.stdout.count("Not read") == 101
    assert "left out after 100 problems" in process.stdout


def test_a_name_that_demangles_without_end_costs_no_findings(tmp_path):
    # Each template takes the one before it twice, so the readable name doubles 34 times.
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    name = "_Z1f1AIiiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in digits[:34])
    process = inspect(tmp_path, ptx("ld.local.u32 %r1, [a];", name), "--format", "json")
    (kernel,) = kernels_of(process)
    assert (kernel["name"], kernel["demangled"]) == (name, None)
    assert (process.returncode, kernel["signals"]) == (0, ["unwritten-local-read"])


def mutated(data, generator):
    data = bytearray(data)
    for _ in range(generator.randint(1, 6)):
        # Headers come first and tables last.
        near = generator.randrange(min(len(data), generator.choice([128, 6000, len(data)])))
        at = generator.choice([near, len(data) - 1 - near])
        size = generator.choice([1, 1, 2, 4, 8])
        piece = generator.choice([bytes(size), b"\xff" * size, generator.randbytes(size)])
        data[at : at + size] = piece
    return bytes(data[: generator.randrange(len(data))] if generator.random() < 0.1 else data)


@pytest.mark.parametrize("name", SEEDS)
def test_mutations_are_read_or_refused(name):
    generator = random.Random(name)
    outcomes = Counter()
    for _ in range(300):
        try:
            _, problems = parse(mutated(SEEDS[name], generator))
            outcomes["refused" if problems else "read"] += 1
        except (BadImageError, OverBudgetError):
            outcomes["refused"] += 1
    assert outcomes.keys() == {"read", "refused"}


@pytest.fixture
def worker():
    process = WorkerProcess()
    yield process
    process.stop()


def run(worker, data, cpu_seconds=10, seconds=60, reply_bytes=MIB):
    with in_memory(data) as descriptor:
        os.lseek(descriptor, 0, os.SEEK_SET)
        job = Job(Task.INSPECT, len(data), cpu_seconds)
        return list(worker.run(job, descriptor, seconds, reply_bytes))


def slow_ptx():
    """Each of many kernels reaches each of many functions."""
    chain = "".join(f".func f{number}() {{ call f{number + 1}; }}" for number in range(20_000))
    return ptx(before=chain + "".join(f".entry k{n}() {{ call f0; }}" for n in range(5000)))


@pytest.mark.parametrize(
    ("make", "limit", "why"),
    [
        (slow_ptx, {"cpu_seconds": 1}, "more than 1 s of CPU time"),
        (slow_ptx, {"seconds": 0.3}, "no answer in 0.3 seconds"),
        (lambda: CUBIN, {"reply_bytes": 100}, "describes more than"),
    ],
    ids=["cpu", "clock", "reply"],
)
def test_a_worker_that_overruns_is_replaced(worker, make, limit, why):
    with pytest.raises(WorkerError, match=why):
        run(worker, make(), **limit)
    (found,) = run(worker, ptx(name="next"))
    assert found.image.kernels[0].name == "next"


def test_the_worker_is_confined(worker):
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    before = set(children.read_text().split())
    run(worker, ptx())
    (pid,) = set(children.read_text().split()) - before
    status, limits = (
        " ".join(Path(f"/proc/{pid}/{name}").read_text().split()) for name in ("status", "limits")
    )
    user = os.getuid() or 65534
    assert f"Uid: {user} {user} {user} {user}" in status
    assert "CapPrm: 0000000000000000 CapEff: 0000000000000000" in status
    assert "NoNewPrivs: 1" in status
    assert f"address space {1536 * MIB} {1536 * MIB}" in limits
    assert "Max processes 0 0" in limits
    assert "Max file size 0 0" in limits
