"""What the sensor adds to a call, beside other observers, and whether it keeps count."""

import contextlib
import ctypes
import os
import re
import shlex
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.harness import (
    Row,
    Shell,
    UnavailableError,
    calling,
    need,
    need_root,
    start_up_recording,
)
from gpuwarden.model.records import Ioctl
from gpuwarden.sources.detect import open_records
from tests.support.containers import inside, own_cgroup

CALLS = 50_000
PROCESSES, START_UP_CALLS = 64, 781
PRINT_32_BYTES = (
    "tracepoint:syscalls:sys_enter_ioctl /pid == cpid/ "
    '{ printf("%r\\n", buf(uptr(args->arg), 32)); }'
)
RAW_TRACEPOINT = 17
RETURN_ZERO = struct.pack("<BBhiBBhi", 0xB7, 0, 0, 0, 0x95, 0, 0, 0)


def unwatched(command: list[str]) -> str:
    return subprocess.check_output(command, text=True)


def best(run: Callable[[list[str]], str], how: str, rounds: int, calls: int = CALLS) -> float:
    return min(float(run(calling(how, calls)).split()[1]) for _ in range(rounds))


def under_bpftrace(rounds: int) -> tuple[float, float]:
    """The time of a call, and the share of them that it did not print."""
    # It needs tracefs, which is mounted for it alone.
    script = 'mountpoint -q "$0" || mount -t tracefs none "$0"; exec "$@"'
    words = ["unshare", "--mount", "sh", "-c", script, "/sys/kernel/tracing", need("bpftrace")]
    results = []
    for _ in range(rounds):
        with tempfile.NamedTemporaryFile("r", errors="replace") as printed:
            options = ["-o", printed.name, "-c", shlex.join(calling("distinct", CALLS))]
            done = subprocess.run(
                [*words, *options, "-e", PRINT_32_BYTES], capture_output=True, text=True
            )
            if not (time := re.search(rf"^{CALLS} (\S+)", done.stdout, re.MULTILINE)):
                raise UnavailableError(f"bpftrace failed: {done.stderr.strip()}")
            results.append((float(time[1]), 1 - sum("\\x" in line for line in printed) / CALLS))
    return min(results)


def under_strace(command: list[str]) -> str:
    return unwatched([need("strace"), "-e", "trace=ioctl", "-o", os.devnull, *command])


@contextlib.contextmanager
def empty_programs() -> Iterator[None]:
    libbpf = ctypes.CDLL("libbpf.so.1")
    program = libbpf.bpf_prog_load(
        RAW_TRACEPOINT, None, b"GPL", RETURN_ZERO, ctypes.c_size_t(2), None
    )
    links = [libbpf.bpf_raw_tracepoint_open(name, program) for name in (b"sys_enter", b"sys_exit")]
    try:
        if min(links) < 0:
            raise UnavailableError("the kernel refused an empty program")
        yield
    finally:
        for descriptor in (*links, program):
            if descriptor >= 0:
                os.close(descriptor)


def ioctl_cost(quick: bool) -> Iterator[Row]:
    need_root()
    rounds = 3 if quick else 9
    bare = best(unwatched, "distinct", rounds)
    with own_cgroup() as cgroup, Shell() as shell:
        names = iter(range(rounds))  # each round has a budget of its own
        distinct = best(
            lambda c: shell.run(inside(cgroup / str(next(names)), c)), "distinct", rounds
        )
        folded = best(shell.run, "same", rounds)
    bare = min(bare, best(unwatched, "distinct", rounds))
    added, lost = distinct - bare, f"{shell.lost} lost"
    yield Row("Time added to a folded ioctl", "", f"{folded - bare:,.0f} ns, on top of {bare:,.0f}")
    strace = best(under_strace, "distinct", 2, CALLS // 10) - bare
    result = f"{added:,.0f} ns, {lost}: {added / strace:.2f} of strace's {strace:,.0f}"
    yield Row("Time added to a decoded ioctl", "0.1 of strace's", result, added <= strace / 10)
    time, share_lost = under_bpftrace(2 if quick else 5)
    result = (
        f"{added / (time - bare):.2f} of bpftrace's {time - bare:,.0f} ns; it lost {share_lost:.0%}"
    )
    yield Row("The same", "bpftrace's, then half", result, added <= time - bare)


def other_calls(quick: bool) -> Iterator[Row]:
    need_root()
    bare = empty = watched = float("inf")
    for _ in range(1 if quick else 3):
        bare = min(bare, best(unwatched, "other", 9))
        with empty_programs():
            empty = min(empty, best(unwatched, "other", 9))
        with Shell() as shell:
            watched = min(watched, best(shell.run, "other", 9))
    ratio = (watched - bare) / (empty - bare)
    result = f"{watched - bare:.0f} ns: {ratio:.2f} times an empty program's {empty - bare:.0f}"
    yield Row("Time added to other syscalls, on tracepoints", "1.15 times", result, ratio <= 1.15)


def flat_out(quick: bool) -> Iterator[Row]:
    seconds = 2 if quick else 10
    for how, what in (("same", "one ioctl"), ("cycle", "ten ioctls in turn")):
        with Shell() as shell:
            sent = int(shell.run(calling(how, f"{seconds}s")).split()[0])
        result = f"{sent:,} sent, {shell.calls:,} counted, {shell.lost} lost"
        is_met = (shell.calls, shell.lost) == (sent, 0)
        yield Row(f"One thread repeats {what} for {seconds} s", "0 lost, exact", result, is_met)


def start_ups(quick: bool) -> Iterator[Row]:
    recording = start_up_recording()
    with tempfile.TemporaryDirectory() as folder, Shell() as shell:
        listed = Path(folder, "calls")
        listed.write_bytes(b"".join(map(_listed, open_records(recording))) if recording else b"")
        command = calling("listed" if recording else "distinct", START_UP_CALLS, 512)
        shell.run(f"for _ in $(seq {PROCESSES}); do {shlex.join(command)} <{listed} & done; wait")
    sent = PROCESSES * START_UP_CALLS
    what = "a recorded CUDA start-up's" if recording else "(no recording was given)"
    result = f"{sent:,} sent, {shell.calls:,} counted, {shell.lost} lost"
    work = f"{PROCESSES} processes make {what} {START_UP_CALLS} calls at once"
    yield Row(work, "0 lost", result, (shell.calls, shell.lost) == (sent, 0))


def _listed(record: object) -> bytes:
    if not isinstance(record, Ioctl):
        return b""
    argument = record.before or b""
    return struct.pack("II", record.request, len(argument)) + argument


def burst(quick: bool) -> Iterator[Row]:
    sent = 100_000
    with Shell() as shell:
        shell.run(calling("distinct", sent, 128))
    result = f"{shell.calls:,} counted, {shell.lost} lost"
    is_met = (shell.calls, shell.lost) == (sent, 0)
    yield Row(f"{sent:,} distinct ioctls with 128-byte blocks, flat out", "0 lost", result, is_met)
