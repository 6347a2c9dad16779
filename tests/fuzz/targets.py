"""Each parser, with what must hold whatever its input. scripts/fuzz and the tests share these.

A check returns whether the input was accepted. It may raise nothing.
"""

import contextlib
import io
import os
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import msgspec

from gpuwarden.audit.auditor import audit_files
from gpuwarden.audit.installed import given_runtimes
from gpuwarden.gpucode import finder
from gpuwarden.gpucode.limits import BadImageError, Budget, OverBudgetError
from gpuwarden.gpucode.results import Image
from gpuwarden.gpucode.summary import summarise
from gpuwarden.host import bundles, gpu_images
from gpuwarden.model.errors import UserError
from gpuwarden.model.records import Record
from gpuwarden.outputs.alerts import Alerts
from gpuwarden.outputs.jsonl import JsonLines
from gpuwarden.outputs.sink import Sink
from gpuwarden.outputs.text import Text
from gpuwarden.pipeline import Pipeline
from gpuwarden.policy.rules import BUILT_IN, load_rules
from gpuwarden.profiles.learner import Learner
from gpuwarden.profiles.reading import DEFAULT, load_profiles, read_profiles
from gpuwarden.profiles.writing import to_yaml
from gpuwarden.session import config
from gpuwarden.sources.detect import open_records
from tests.fuzz import arbitrary, seeds
from tests.support.analysis import BUILT_IN_RULES, Analysed, in_container
from tests.support.profiles import parsed

ONE_RULE = BUILT_IN / "debugger-writes-gpu-memory.yaml"
PROFILES = load_profiles([DEFAULT])
decode_records = msgspec.msgpack.Decoder(list[Record]).decode


class Target(NamedTuple):
    check: Callable[[bytes], bool]
    seeds: Callable[[], list[bytes]]
    mutate: Callable | None = None  # (data, rng) -> data, where bytes alone would get nowhere


@cache
def _descriptor():
    return os.memfd_create("input")


def _file(data):
    os.ftruncate(_descriptor(), 0)
    os.pwrite(_descriptor(), data, 0)
    return Path(f"/proc/self/fd/{_descriptor()}")


def _refusing(check):
    def checked(data):
        try:
            check(data)
        except UserError as error:
            complaint = str(error)
        else:
            return True
        assert complaint.endswith((".", "?")), complaint
        return False

    return checked


class _Terminal(Sink):
    """Holds text output to its promise that input cannot act on a terminal."""

    is_terminal = False

    def write(self, data):
        assert data.decode().replace("\n", "").isprintable(), data


class _Nowhere(_Terminal):
    def write(self, data):
        pass


class _EveryOutput:
    def __init__(self):
        self.learner, nowhere = Learner(), _Nowhere(-1, "")
        self._all = [Text(_Terminal(-1, ""), True), JsonLines(nowhere), self.learner]
        self._all += [Alerts(nowhere, name) for name in ("falco", "ocsf")]

    def __getattr__(self, method):
        return lambda value: [getattr(output, method)(value) for output in self._all]


def analyse(stream):
    output = _EveryOutput()
    pipeline = Pipeline(BUILT_IN_RULES, output, True, None)
    pipeline.use_profiles(PROFILES)
    try:
        for record in stream:
            pipeline.feed(record)
    finally:
        pipeline.finish()
        output.summary(pipeline.summary())
    return output.learner


@_refusing
def replay(data):
    analyse(open_records(_file(data)))


def records(data):
    try:
        stream = decode_records(data)
    except (ValueError, RecursionError):
        return False
    learner = analyse(stream)
    text = to_yaml(learner.profiles(), learner.remarks())
    assert len(_reads_back(text)) == len(learner.profiles())
    return True


_reads_back = lru_cache(maxsize=256)(parsed)


def mutate_records(data, rng):
    stream = decode_records(data)[:40]
    for _ in range(rng.randint(1, 3)):
        at, choice = rng.randint(0, len(stream)), rng.random()
        if at == len(stream) or choice < 0.2:
            stream.insert(at, arbitrary.record(rng))
        elif choice < 0.3:
            stream.insert(rng.randint(0, len(stream)), stream[at])
        elif choice < 0.4:
            del stream[at]
        else:
            stream[at] = arbitrary.changed(stream[at], rng)
    return msgspec.msgpack.encode(stream)


def loaded_image(data):
    """As the monitor meets it: measured in the process's memory, and then parsed."""
    with contextlib.suppress(OSError):
        assert gpu_images.digest_image(lambda at, size: data[at : at + size]).size <= len(data)
    code = summarise("", finder.find_in_load(data, Budget(len(data))))
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(code), type=type(code)) == code
    return code.reason is None


def inspected_file(data):
    try:
        found = list(finder.find_in_file(io.BytesIO(data), Budget(len(data))))
    except (BadImageError, OverBudgetError):
        return False
    msgspec.msgpack.encode(found)
    return any(isinstance(each, Image) for each in found)


def gpu_code(data):
    return inspected_file(data) & loaded_image(data)


@_refusing
def rules(data):
    # One built-in rule is enough to override, and all of them would take most of the time.
    with mock.patch("gpuwarden.policy.rules.BUILT_IN", ONE_RULE):
        loaded = load_rules([_file(data)])
    Analysed([*in_container(), *seeds.driver_calls()], loaded)


@_refusing
def profiles(data):
    read = read_profiles(_file(data))
    written = to_yaml(read, {})
    assert to_yaml(parsed(written), {}) == written


@_refusing
def daemon_config(data):
    config.load(_file(data), {}, {})


def bundle(data):
    try:
        described = bundles.parse_config(data, "/bundle")
    except OSError:
        return False
    msgspec.msgpack.encode(described)
    return True


def audited(data):
    return not audit_files([str(_file(data))], given_runtimes(["runc=1.1.5"])).problems


TARGETS = {
    "capture": Target(replay, seeds.captures),
    "records": Target(records, seeds.record_lists, mutate_records),
    "strace": Target(replay, seeds.strace_logs),
    "ioctl-log": Target(replay, seeds.ioctl_logs),
    "kernel-log": Target(replay, seeds.kernel_logs),
    "fatbin": Target(gpu_code, seeds.fatbins),
    "cubin": Target(gpu_code, seeds.cubins),
    "ptx": Target(gpu_code, seeds.ptx),
    "archive": Target(inspected_file, seeds.archives),
    "rules": Target(rules, seeds.rules),
    "profile": Target(profiles, seeds.profiles),
    "config": Target(daemon_config, seeds.configs),
    "bundle": Target(bundle, seeds.bundles),
    "audit": Target(audited, seeds.audited_files),
}
