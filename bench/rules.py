"""Measures what 200 more rules that match nothing cost a replay, as a ratio of CPU times.

Usage: .venv/bin/python bench/rules.py [CAPTURE_OR_LOG]...

The files' records are written as one capture, again and again up to 50,000 records, and that is
replayed in this process. Every tenth record is a hook's open of a path that never comes again. The
default file is a real CUDA program's log in GPUWARDEN_TEST_DATA. The status is 1 if any sort of
rule costs more than 20%.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

from gpuwarden.model import records
from gpuwarden.model.findings import Summary
from gpuwarden.outputs.jsonl import JsonLines
from gpuwarden.outputs.sink import Sink
from gpuwarden.pipeline import Pipeline
from gpuwarden.policy.rules import Rule, load_rules
from gpuwarden.sources import capture
from gpuwarden.sources.detect import open_records

RULES = 200
RECORDS = 50_000
TURN = 1000  # records
MOST_RATIO = 1.2

CALL, FILES = ["driver.ioctl"], ["hook.file_open", "hook.library_load", "hook.exec"]
SORTS: dict[str, Callable[[int], dict[str, object]]] = {
    "control": lambda n: {
        "events": CALL,
        "match": {"name": "NV_ESC_RM_CONTROL", "outcome": "succeeded", "control_id": 0x7F0000 + n},
    },
    "glob": lambda n: {"events": CALL + FILES, "match": {"process.exe": {"glob": f"*/mine{n}*"}}},
    "path": lambda n: {"events": FILES, "match": {"path": {"glob": f"*/lib/*mine{n}*.so"}}},
    "either": lambda n: {
        "events": CALL,
        "match": {"any": [{"control": {"prefix": f"X{n}"}}, {"class": {"contains": f"X{n}"}}]},
    },
    "parameter": lambda n: {"events": CALL, "match": {f"params.block.flag{n}": {"any_bits": 4}}},
    "range": lambda n: {
        "events": CALL,
        "match": {"request": {"at_least": 2**40 + n, "at_most": 2**41 + n}},
    },
    "threshold": lambda n: {
        "events": CALL,
        "match": {"status_id": 0x7000 + n},
        "count": 5,
        "within": "10s",
        "per": "container",
    },
}


def rules_of(sorts: list[str], folder: Path) -> list[Rule]:
    documents = (
        {"version": 1, "id": f"extra-{n}", "severity": "low", "message": "m", **SORTS[sort](n)}
        for n, sort in zip(range(RULES), cycle(sorts))
    )
    (folder / "extra.yaml").write_text("\n---\n".join(map(json.dumps, documents)))
    return load_rules([folder / "extra.yaml"])


def hook_open(number: int) -> records.HookOpen:
    path = f"/var/lib/containers/storage/overlay/{number:064x}/merged/usr/lib/libexample.so"
    return records.HookOpen(0, 1, 1, records.FileObject(path, "container"), None, os.O_RDONLY)


def write_capture(sources: list[Path], path: Path) -> None:
    source = records.SourceInfo("sensor", "full")
    # Logs name no process, and rules on an unknown one would have nothing to do.
    process = records.ProcessInfo(1, "python", "/usr/bin/python3", role="workload", start_id=1)
    found = [r for file in sources for r in open_records(file) if type(r) is not type(source)]
    for record in found:
        if getattr(record, "pid", 0) is None:
            record.pid = process.pid
    opening = [source, records.RuntimeStart(1, "create", "tenant"), process]
    repeated = cycle(found)
    body = (next(repeated) if number % 10 else hook_open(number) for number in range(RECORDS))
    stream = [*opening, *body, records.End()]
    path.write_bytes(capture.HEADER + b"".join(map(capture.frame, stream)))


def replay_in_turns(path: Path, rule_sets: list[list[Rule]]) -> list[tuple[float, Summary]]:
    """The replays take short turns, so that a busy machine slows them alike."""
    output = JsonLines(Sink.create(Path(os.devnull)))
    replays = [(Pipeline(rules, output, False, None), open_records(path)) for rules in rule_sets]
    seconds = [0.0] * len(replays)
    for _ in range(RECORDS // TURN + 1):
        for index, (pipeline, stream) in enumerate(replays):
            began = time.process_time()
            for record in islice(stream, TURN):
                pipeline.feed(record)
            seconds[index] += time.process_time() - began
    return [
        (took, pipeline.summary()) for took, (pipeline, _) in zip(seconds, replays, strict=True)
    ]


def main(sources: list[Path]) -> int:
    began = time.process_time()
    built_in = load_rules()
    print(f"Loading {len(built_in)} built-in rules: {time.process_time() - began:.3f} s")
    with tempfile.TemporaryDirectory() as name:
        path = Path(name) / "bench.capture"
        write_capture(sources, path)
        mixes = {sort: [sort] for sort in SORTS} | {"mixed": list(SORTS)}
        rule_sets = [rules_of(sorts, Path(name)) for sorts in mixes.values()]
        replay_in_turns(path, [[]])  # reads the driver's table, which all then share
        (base, expected), *results = replay_in_turns(path, [built_in, *rule_sets])
    print(f"Built-in rules: {RECORDS / base:,.0f} records a second, {expected.dropped} lost")
    for mix, (seconds, summary) in zip(mixes, results, strict=True):
        if summary != expected:
            sys.exit(f"The '{mix}' rules changed the report.")
        print(f"{RULES} more rules, {mix}: {seconds / base:.2f} times as long")
    return int(any(seconds / base > MOST_RATIO for seconds, _ in results))


if __name__ == "__main__":
    data = os.environ.get("GPUWARDEN_TEST_DATA")
    files = sys.argv[1:] or ([f"{data}/recordings/ioctl-payload/matmul.jsonl.gz"] if data else [])
    sys.exit(main(list(map(Path, files))) if files else __doc__)
