"""The parser, index and engine against the plain reference, on generated rules and events."""

import json
from fnmatch import fnmatchcase
from itertools import accumulate
from random import Random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from gpuwarden.model.events import EVENT_TYPES
from gpuwarden.model.events.hooks import HookExecuted
from gpuwarden.policy.document import Node
from gpuwarden.policy.engine import Engine
from gpuwarden.policy.json_schema import json_schema
from gpuwarden.policy.parser import parse_rule
from gpuwarden.policy.printer import as_yaml
from tests.support import reference_rules as reference
from tests.support.rules import at, rule_of

TEXTS = ["", "a", "b", "ab", "ba", "a/b", "aab", "a\nb", "é", "1", "null", "a: [b]"]
GLOBS = ["*", "a*", "*b", "?", "a?b", "*a*b*", "", "??*", "a: *"]
NUMBERS = [-2, 0, 1, 2, 3, 6, 7, 2**64 - 1]
MASKS = [1, 2, 6, 2**63]
SHARED = {
    "process.comm": str,
    "process.pid": int,
    "process.admin": bool,
    "container": object,
    "container.pod": str,
    "count": int,
}
FIELDS = {
    "driver.ioctl": {
        "name": str,
        "class": str,
        "control_id": int,
        "wrapped": bool,
        "changed_inputs": str,
        "target": object,
        "target.process.comm": str,
        "params": object,
        **dict.fromkeys(["params.x", "params.y", "params.block.x", "params.block.ops.x"]),
    },
    "hook.exec": {"path": str, "arguments": str, "inode": int, "variables.LD_AUDIT": str},
    "gpu.module_load": {"kernels": str, "suspects.kernel": str, "suspects.demangled": str},
}


class Generator(Random):
    def maybe(self, value):
        return value if self.random() < 0.75 else None

    def some(self, make, most=3):
        return [make() for _ in range(self.randint(0, most))]

    def operand(self, values):
        return self.choice(values) if self.random() < 0.6 else self.sample(values, 2)

    def text(self):
        return self.choice(TEXTS)

    def anything(self):
        return self.choice([self.text(), self.choice(NUMBERS), self.sample(NUMBERS, 2), {"x": 1}])

    def test(self, field_type):
        field_type = field_type or self.choice([str, int])
        if field_type is object or self.random() < 0.1:
            return {"exists": self.random() < 0.5}
        if field_type is bool:
            return self.random() < 0.5
        values = TEXTS if field_type is str else NUMBERS
        if self.random() < 0.4:
            return self.operand(values)
        if field_type is int and self.random() < 0.2:
            return {"mask": 6, "equals": self.operand([0, 2, 4, 6])}
        names = [name for name, (of, _) in reference.COMPARISONS.items() if of is field_type]
        return {
            name: self.operand(GLOBS if name == "glob" else MASKS if "bits" in name else values)
            for name in self.sample([*names, "equals"], self.choice([1, 1, 2]))
        }

    def condition(self, fields, depth=2):
        entries = {}
        for _ in range(self.choice([1, 1, 2])):
            if depth and self.random() < 0.4:
                parts = [self.condition(fields, depth - 1) for _ in range(self.randint(1, 3))]
                entries[self.choice(["all", "any", "not"])] = parts
            else:
                name = self.choice(list(fields))
                entries[name] = self.test(fields[name])
        return entries

    def step(self):
        kinds = self.sample(list(FIELDS), self.choice([1, 1, 2]))
        fields = SHARED if kinds[1:] else SHARED | FIELDS[kinds[0]]
        return {"events": kinds, "match": self.condition(fields)}

    def counted_step(self):
        step = self.step() if self.random() < 0.5 else {"events": self.sample(list(FIELDS), 2)}
        if self.random() < 0.6:
            step["count"] = self.randint(1, 3)
            if self.random() < 0.5:
                step["distinct"] = self.choice(["process.comm", "process.pid"])
        return step

    def rule(self, number, has_window):
        rule = {"version": 1, "id": f"r{number}", "severity": "low", "message": "m"}
        rule["repeats"] = {"every": "0s"}
        if self.random() < 0.3:
            rule["exceptions"] = [{"name": "e", "when": self.condition(SHARED, 1)}]
        if not has_window:
            return rule | self.step()
        rule["within"] = f"{self.randint(1, 6)}s"
        rule["per"] = self.choice(["process", "container", "pod", "node"])
        if self.random() < 0.2:
            rule["same"] = "process.admin"
        if self.random() < 0.4:
            return rule | {"count": 2} | self.counted_step()
        return rule | {"sequence": [self.counted_step() for _ in range(self.randint(2, 3))]}

    def process(self):
        pid, admin = self.randint(1, 3), self.random() < 0.5
        values = {"pid": pid, "comm": self.text(), "admin": admin}
        return {name: self.maybe(value) for name, value in values.items()}

    def event(self, second):
        container_id, pod_uid = self.choice([("a", "pod"), ("b", "pod"), ("c", None)])
        container = {"id": container_id, "pod": self.maybe(self.text()), "pod_uid": pod_uid}
        block = {"x": self.anything(), "ops": self.some(lambda: {"x": self.anything()})}
        params = {self.choice("xy"): self.anything(), "block": self.maybe(block)}
        own = {
            "driver.ioctl": {
                "name": self.maybe(self.text()),
                "class": self.maybe(self.text()),
                "control_id": self.maybe(self.choice(NUMBERS)),
                "wrapped": self.random() < 0.5,
                "changed_inputs": self.some(self.text),
                "target": self.maybe({"process": self.maybe(self.process())}),
                "params": self.maybe(params),
            },
            "hook.exec": {
                "path": self.text(),
                "arguments": self.some(self.text),
                "inode": self.maybe(self.choice(NUMBERS)),
                "variables": {self.choice(["LD_AUDIT", "LD_PRELOAD"]): self.text()},
            },
            "gpu.module_load": {
                "kernels": self.maybe(self.some(self.text)),
                "suspects": self.some(lambda: {"kernel": "a", "demangled": self.maybe("ab")}),
            },
        }
        kind = self.choice(list(own))
        shared = {"process": self.process(), "container": self.maybe(container)}
        count = self.choice([1, 1, 1, 2])
        return {"kind": kind, "time": at(second), "count": count, **shared, **own[kind]}


def as_node(value):
    if isinstance(value, dict):
        return Node({key: as_node(child) for key, child in value.items()}, "generated")
    return Node(list(map(as_node, value)) if isinstance(value, list) else value, "generated")


@pytest.mark.parametrize(
    ("has_window", "rule_count", "rounds"), [(False, 3, 60), (False, 100, 10), (True, 20, 15)]
)
def test_the_engine_agrees_with_the_reference(has_window, rule_count, rounds):
    firings = 0
    for seed in range(rounds):
        generate = Generator(seed)
        rules = [generate.rule(number, has_window) for number in range(rule_count)]
        seconds = list(accumulate(generate.choice([0, 0, 1, 1, 3]) for _ in range(100)))
        events = [generate.event(second) for second in seconds]
        engine = Engine([parse_rule(as_node(rule)) for rule in rules])
        fired = {rule["id"]: [] for rule in rules}
        for position, event in enumerate(events):
            for finding in engine.judge(msgspec.convert(event, EVENT_TYPES[event["kind"]]), None):
                fired[finding.rule].append(position)
        for rule in rules:
            assert fired[rule["id"]] == reference.firings(rule, events, seconds), (seed, rule)
        firings += sum(map(len, fired.values()))
    assert 0.02 < firings / (rounds * rule_count * 100) < 0.5


@given(
    st.lists(st.text("ab*?[]!-^\\", max_size=6), min_size=3, max_size=3),
    st.text("ab[]!-^\\", max_size=3),
)
def test_the_index_hides_no_match_of_a_glob_with_sets(globs, path):
    rule = {"version": 1, "id": "r", "severity": "low", "message": "m", "events": "hook.exec"}
    rule["repeats"] = {"every": "0s"}
    for glob in globs:
        engine = Engine([parse_rule(as_node(rule | {"match": {"path": {"glob": glob}}}))])
        for text in (path, glob, glob.strip("[]")[:1]):
            assert bool(engine.judge(HookExecuted(path=text), None)) == fnmatchcase(text, glob)


def test_generated_rules_fit_the_schema_and_are_shown_as_they_are():
    generate, validator = Generator(1), Draft202012Validator(json_schema())
    for number in range(60):
        written = generate.rule(number, has_window=number % 2)
        validator.validate(written)
        rule = rule_of(json.dumps(written))
        assert rule == parse_rule(as_node(written))
        assert rule_of(as_yaml(rule)) == rule
