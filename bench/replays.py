"""How fast a capture replays, and how that grows with its size."""

import json
import os
import re
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from bench.harness import GPUWARDEN, MB, ROOT, Row, Shell, calling, start_up_recording
from gpuwarden.driver.numbers import Escape
from gpuwarden.model import records
from gpuwarden.sources import capture
from gpuwarden.sources.detect import open_records

RECORDED_DRIVER = "555.42.02"
SHORT_LIFE = 5  # calls
CEILING_RECORDS = 200_000
HANDLE_PREFIXES = (0xC1, 0x5C, 0xCA)  # the top byte of a client's handle, and of an object's
USER_ADDRESSES = range(0x5500_0000_0000, 0x8000_0000_0000)


class Bare(msgspec.Struct):
    time: int
    pid: int
    kind: int
    node: int
    request: int
    number: int
    size: int
    result: int


class Replay(NamedTuple):
    seconds: float  # of CPU
    resident: int
    summary: dict


def ceiling() -> float:
    """Records a second, if each were only unpacked, made a struct and encoded."""
    unpack, encode = struct.Struct("QIIIIIIi").unpack_from, msgspec.json.Encoder().encode
    samples, seconds = [bytes(range(36))] * CEILING_RECORDS, []
    for _ in range(5):
        began = time.process_time()
        for sample in samples:
            encode(Bare(*unpack(sample)))
        seconds.append(time.process_time() - began)
    return CEILING_RECORDS / min(seconds)


def start_up(folder: Path) -> list[records.Record]:
    """The calls of a real CUDA program if there is a recording, or else controls on a stand-in."""
    source = start_up_recording()
    if source is None:
        source = folder / "stand-in.capture"
        with Shell("--record", str(source)) as shell:
            shell.run(calling("distinct", 781))
    return [r for r in open_records(source) if isinstance(r, records.Ioctl | records.DriverOpen)]


def relocated(data: bytes | None, container: int) -> bytes | None:
    """As another process would have sent it: with handles and pointers of its own."""
    if not data:
        return data
    moved = bytearray(data)
    words = memoryview(moved)[: len(data) // 4 * 4].cast("I")
    for at, word in enumerate(words):
        if at % 2 and word << 32 in USER_ADDRESSES:
            words[at - 1] ^= container << 12
        elif word >> 24 in HANDLE_PREFIXES:
            words[at] ^= container
    return bytes(moved)


def made_in(container: int, call: records.Record, now: int) -> records.Record:
    call = msgspec.structs.replace(call, pid=7, time=now)
    if isinstance(call, records.Ioctl):
        for part in ("before", "after", "block_before", "block_after"):
            setattr(call, part, relocated(getattr(call, part), container))
    return call


def write_capture(path: Path, calls: list[records.Record], containers: int) -> int:
    """Each container makes the calls and ends. All have one pid, but their own handles."""
    now = time.time_ns()
    with path.open("wb") as file:
        file.write(capture.HEADER + capture.frame(records.SourceInfo("sensor", "envelopes")))
        file.write(capture.frame(records.DriverVersion(RECORDED_DRIVER)))
        for number in range(1, containers + 1):
            life = [
                records.RuntimeStart(number, "create", f"{number:064x}"),
                records.ProcessInfo(
                    7, "python", "/usr/bin/python3", role="workload", start_id=number
                ),
                *(made_in(number, call, now := now + 20_000) for call in calls),
                records.ProcessExit(now, 7),
            ]
            file.writelines(map(capture.frame, life))
        file.write(capture.frame(records.End()))
    return containers * len(life)


def replay(path: Path, rounds: int) -> Replay:
    results = []
    for _ in range(rounds):
        with tempfile.TemporaryFile() as report:
            child = subprocess.Popen([*GPUWARDEN, "replay", "--format=jsonl", path], stdout=report)
            peak = 0  # its ru_maxrss would begin at this process's size
            while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
                time.sleep(0.05)
                if size := re.search(
                    r"VmHWM:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text()
                ):
                    peak = int(size[1]) * 1024
            _, child.returncode, usage = ended
            report.seek(0)
            summary = json.loads(report.readlines()[-1])
        results.append(Replay(usage.ru_utime + usage.ru_stime, peak, summary))
    return min(results, key=lambda result: result.seconds)


def replay_speed(quick: bool) -> Iterator[Row]:
    rounds = 1 if quick else 3
    with tempfile.TemporaryDirectory() as name:
        path, calls = Path(name, "capture"), start_up(Path(name))
        few, short = write_capture(path, calls, 1), replay(path, rounds)
        many, long = write_capture(path, calls, 100 if quick else 300), replay(path, rounds)
    rate, most = (many - few) / (long.seconds - short.seconds), ceiling()
    what = "recorded CUDA programs" if start_up_recording() else "controls on a stand-in"
    lost = long.summary["dropped"]
    result = f"{rate:,.0f} records a second: {rate / most:.3f} of {most:,.0f}, {lost} lost"
    yield Row(
        f"Replay of {what}, all built-in rules", "0.2 of the ceiling", result, rate >= most / 5
    )


def more_rules(quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "capture")
        write_capture(path, start_up(Path(name)), 1)
        sources = [path, ROOT / "tests/fixtures/capture-v1.capture"]
        command = [sys.executable, ROOT / "bench/rules.py", *sources]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    ratios = dict(re.findall(r"more rules, (\w+): (\S+) times", done.stdout))
    worst = max(ratios, key=lambda sort: float(ratios[sort]))
    result = f"{ratios['mixed']} times as long; {ratios[worst]} for the worst sort ({worst})"
    yield Row("200 more rules that do not match", "1.2 times", result, done.returncode == 0)


def scaling(quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        path, calls = Path(name, "capture"), start_up(Path(name))
        # The list of cards takes as long to decode as all the rest of so short a life.
        short = [call for call in calls if getattr(call, "number", 0) != Escape.CARD_INFO][
            :SHORT_LIFE
        ]
        write_capture(path, short, 1)
        start = replay(path, 3).seconds
        for what, life, containers in (
            ("events and capture size", calls, 30 if quick else 100),
            ("containers", short, 1000 if quick else 10_000),
        ):
            write_capture(path, life, containers)
            small = replay(path, 2)
            count = write_capture(path, life, 10 * containers)
            large = replay(path, 1)
            ratio = (large.seconds - start) / (small.seconds - start)
            result = (
                f"{ratio:.1f} times; {small.resident / MB:.0f} MB, then {large.resident / MB:.0f}; "
                f"{large.summary['dropped']} lost"
            )
            work = f"Ten times the {what}, to {10 * containers:,} containers and {count:,} records"
            is_met = ratio <= 11 and large.resident <= 1.1 * small.resident
            yield Row(work, "11 times; memory flat", result, is_met)
