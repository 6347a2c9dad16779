"""Runs one target under libFuzzer: python -m tests.fuzz TARGET FOLDER [LIBFUZZER OPTIONS]."""

import hashlib
import random
import sys
from pathlib import Path

import atheris

name, folder, options = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
with atheris.instrument_imports(include=["gpuwarden"]):
    from tests.fuzz.targets import TARGETS

if name not in TARGETS:
    sys.exit(f"There is no target '{name}'; use one of {', '.join(TARGETS)}.")
target, corpus = TARGETS[name], folder / name
corpus.mkdir(parents=True, exist_ok=True)
seeds = target.seeds()
for seed in seeds:
    (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


def check(data):
    target.check(data)


def mutate(data, max_size, seed):
    changed = target.mutate(data if len(data) > 1 else seeds[0], random.Random(seed))
    return changed if len(changed) <= max_size else seeds[0]


limits = [f"-max_len={2 * max(map(len, seeds)) + 4096}", "-timeout=20", "-rss_limit_mb=2048"]
files = [f"-artifact_prefix={folder}/{name}-", "-print_final_stats=1"]
# With a file among the options, libFuzzer runs only that: it repeats a fault.
inputs = [] if any(not option.startswith("-") for option in options) else [str(corpus)]
mutators = {"custom_mutator": mutate} if target.mutate else {}
atheris.Setup([sys.argv[0], *limits, *files, *options, *inputs], check, **mutators)
atheris.Fuzz()
