"""Runs the targets under libFuzzer, one after another. scripts/fuzz says how."""

import contextlib
import hashlib
import io
import os
import random
import re
import sys
from pathlib import Path

import atheris

# This takes a while, so it is done once and each target gets a fork.
with contextlib.redirect_stderr(io.StringIO()), atheris.instrument_imports(include=["gpuwarden"]):
    from tests.fuzz.targets import TARGETS

FOLDER = Path(".cache/fuzz")


def fuzz(name, seconds):
    """Never returns."""
    target, corpus = TARGETS[name], FOLDER / name
    corpus.mkdir(exist_ok=True)
    seeds = target.seeds()
    for seed in seeds:
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)

    def check(data):
        target.check(data)

    def mutate(data, max_size, seed):
        changed = target.mutate(data if len(data) > 1 else seeds[0], random.Random(seed))
        return changed if len(changed) <= max_size else seeds[0]

    options = {
        "max_total_time": seconds,
        "max_len": 2 * max(map(len, seeds)) + 4096,
        "timeout": 20,
        "rss_limit_mb": 2048,
        "artifact_prefix": f"{FOLDER}/{name}-",
        "print_final_stats": 1,
    }
    arguments = ["fuzz", *(f"-{key}={value}" for key, value in options.items()), str(corpus)]
    atheris.Setup(arguments, check, **({"custom_mutator": mutate} if target.mutate else {}))
    atheris.Fuzz()


def passes(name, seconds):
    log = FOLDER / f"{name}.log"
    if not (child := os.fork()):
        descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        os.dup2(descriptor, 1)
        os.dup2(descriptor, 2)
        fuzz(name, seconds)
    failed = os.waitpid(child, 0)[1]
    runs = re.search(rb"number_of_executed_units: *(\d+)", log.read_bytes())
    outcome = f"FAILED, see {log}" if failed else "passed"
    print(f"{name}: {int(runs[1]) if runs else 0:,} executions, {outcome}", flush=True)
    return not failed


seconds, names = sys.argv[1], sys.argv[2:] or list(TARGETS)
if unknown := set(names) - set(TARGETS):
    sys.exit(f"There is no target '{min(unknown)}'; use {', '.join(TARGETS)}.")
FOLDER.mkdir(parents=True, exist_ok=True)
sys.exit(0 if all([passes(name, seconds) for name in names]) else 1)  # noqa: C419 - run them all
