import pytest

from gpuwarden.model.errors import UserError
from gpuwarden.model.events.hooks import Hook, HookWrote
from gpuwarden.model.identity import Container
from gpuwarden.policy.engine import Engine
from gpuwarden.policy.rules import load_rules
from tests.support.rules import HEAD, ON_CALLS, event, judged

WRITES = "hook-writes-host-file"
OVERRIDE = f"version: 1\noverride: {WRITES}\n"
SEQUENCE = "version: 1\noverride: gpu-fault-after-driver-probing\n"


@pytest.fixture
def load(tmp_path):
    def load(*documents):
        (tmp_path / "site.yaml").write_text("\n---\n".join(documents))
        return {rule.id: rule for rule in load_rules([tmp_path / "site.yaml"])}

    return load


def host_write(path, namespace=None):
    container = Container("a", namespace=namespace)
    return HookWrote(path=path, origin="host", hook=Hook(vendor="nvidia"), container=container)


def test_exceptions_add_up_and_an_unknown_value_exempts_nothing(load):
    rule = load(
        OVERRIDE + "exceptions: {name: state, when: {path: {prefix: /var/lib/site/}}}",
        OVERRIDE + "exceptions: {name: lab, when: {container.namespace: lab}}",
    )[WRITES]
    assert not rule.matches(host_write("/var/lib/site/x"))
    assert not rule.matches(host_write("/etc/x", "lab"))
    assert rule.matches(host_write("/etc/x"))


def test_the_last_severity_wins_and_ends_the_rules_escalation(load):
    rule = load(OVERRIDE + "severity: critical", OVERRIDE + "severity: info")[WRITES]
    assert rule.severity_of(host_write("/etc/x")) == "info"


def test_a_glob_turns_many_rules_off_and_an_id_one_on_again(load):
    rules = load("version: 1\noverride: 'hook-*'\nenabled: false", OVERRIDE + "enabled: true")
    assert [rule_id for rule_id in rules if rule_id.startswith("hook-")] == [WRITES]


def test_an_override_may_come_before_its_rule_and_add_a_threshold(load):
    rules = load("version: 1\noverride: mine\ncount: 2\nwithin: 1s\nper: container", ON_CALLS)
    engine = Engine([rules["mine"]])
    assert [len(judged(engine, event(0))) for _ in range(2)] == [0, 1]


def test_an_exception_applies_to_each_step_or_to_one(load):
    rule = load(
        SEQUENCE + "exceptions:\n- {name: a, when: {container.id: x}}\n"
        "- {name: b, step: 2, when: {xid: 13}}"
    )["gpu-fault-after-driver-probing"]
    assert [[e.name for e in step.exceptions] for step in rule.steps] == [["a"], ["a", "b"]]


def test_every_rule_that_matches_gives_a_finding(load):
    rules = load(ON_CALLS, ON_CALLS.replace("mine", "also"))
    assert [f.rule for f in judged(Engine(list(rules.values())), event(0))] == ["mine", "also"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (OVERRIDE.replace("file", "files"), f":2: there is no rule .*did you mean '{WRITES}'"),
        (OVERRIDE + "exceptions: {name: a, when: {pth: x}}", f"'{WRITES}'.*:3: .*mean 'path'"),
        (OVERRIDE + "exceptions: {when: {path: x}}", ":3: .*lacks the key 'name'"),
        (OVERRIDE + "exceptions: [&e {name: a, when: {path: x}}, *e]", "already given"),
        (OVERRIDE + "events: [hook.exec]", ":3: an override has no key 'events'"),
        (OVERRIDE + "enabled: no", ":3: 'enabled' takes true or false"),
        (OVERRIDE + "examples: {benign: {origin: host}}", ":3: .*matches this benign example"),
        (SEQUENCE + "match: {xid: 1}", ":3: a sequence has no single 'match'"),
        (SEQUENCE + "exceptions: {name: a, when: {xid: 1}}", "driver.burst events have no field"),
        (SEQUENCE + "action: deny", ":3: .*cannot deny"),
        ("version: 1\noverride: gpu-code-like-mining\naction: kill", ":3: .*static signals"),
        (
            HEAD + "events: gpu.module_load\nmatch: {suspects.signal: x}\naction: deny",
            ":7: .*static signals",
        ),
    ],
    ids=range(12),
)
def test_mistakes_are_named(load, text, complaint):
    with pytest.raises(UserError, match=complaint):
        load(text)


@pytest.mark.parametrize(
    ("limit", "text", "complaint"),
    [
        ("document.SIZE_LIMIT", ON_CALLS + "#" * 200, "larger than"),
        ("document.VALUE_LIMIT", ON_CALLS + f"references: [{'a,' * 200}]", "more than 200 values"),
        ("rules.RULE_LIMIT", "---\n".join([OVERRIDE] * 201), ":601: there may be 200 rules"),
        ("rules.OVERRIDDEN_VALUE_LIMIT", "version: 1\noverride: '*'\nreferences: [a, b]", "expand"),
        (
            "parser.EXCEPTION_LIMIT",
            OVERRIDE
            + "exceptions:"
            + "".join(f"\n- {{name: n{n}, when: {{log: true}}}}" for n in range(201)),
            ":204: a rule may have 200 exceptions",
        ),
    ],
    ids=range(5),
)
def test_limits_refuse(load, monkeypatch, limit, text, complaint):
    load(ON_CALLS)  # the built-in rules are read once, and under the real limits
    monkeypatch.setattr(f"gpuwarden.policy.{limit}", 200)
    with pytest.raises(UserError, match=complaint):
        load(text)
