import pytest
from ruamel.yaml import YAML

from gpuwarden.driver.abi import abi_for
from gpuwarden.model.errors import UserError
from gpuwarden.model.events.driver import DriverIoctl
from gpuwarden.model.events.hooks import HookExecuted
from gpuwarden.policy.rules import BUILT_IN, load_rules
from tests.support import cli
from tests.support.needs import FIXTURES

HEAD = "version: 1\nid: mine\nseverity: low\nevents: [{}]\nmessage: hello\n"
IOCTL_RULE = HEAD.format("driver.ioctl")


def load(tmp_path, text):
    (tmp_path / "rule.yaml").write_text(text)
    return load_rules([tmp_path / "rule.yaml"])[-1]


@pytest.mark.parametrize("path", sorted(BUILT_IN.iterdir()), ids=lambda path: path.stem)
def test_a_built_in_rule_is_complete(path):
    # Loading has already run the examples.
    rule = YAML(typ="safe").load(path)
    assert rule["id"] == path.stem
    assert all(rule[key] for key in ("title", "description", "advice"))
    assert all(rule["examples"][group] for group in ("match", "benign"))
    known = {control.name for control in abi_for("580.126.20").table.controls.values()}
    assert set(rule.get("match", {}).get("control", ())) <= known


def test_version_1_rules_work():
    report = cli.replay(FIXTURES / "capture-v1.capture", "--rules", FIXTURES / "rules-v1.yaml")
    assert [f["message"] for f in report.findings if f["rule"].startswith("example")] == [
        "train-0 made /tmp/example/gpu-hook open /etc/ld.so.cache",
        "0x83de0316 at 4096",
    ]


def test_a_users_rule_replaces_the_built_in_one_of_its_id(tmp_path):
    (tmp_path / "a.yml").write_text(IOCTL_RULE.replace("mine", "debugger-writes-gpu-memory"))
    (tmp_path / "notes.txt").write_text("not a rule")
    rules = {rule.id: rule for rule in load_rules([tmp_path])}
    assert (len(rules), rules["debugger-writes-gpu-memory"].severity) == (len(load_rules()), "low")


@pytest.mark.parametrize(
    ("match", "expected"),
    [
        ("{status: NV_OK}", False),
        ("{not: {status: NV_OK}}", True),
        ("{status_id: {at_most: 9}}", False),
        ("{container.id: {prefix: a}}", False),
        ("{container.id: {exists: false}}", True),
        ("{params.a.b: 1}", False),
        ("{params.a: {prefix: x}}", False),
        ("{params.list: 3}", True),
        ("{params.nested: 3}", False),
    ],
)
def test_absent_and_unexpected_values_fail_every_comparison(tmp_path, match, expected):
    event = DriverIoctl(params={"a": 1, "list": [2, 3], "nested": [{"x": 1}]})
    assert load(tmp_path, f"{IOCTL_RULE}match: {match}").matches(event) is expected


def test_a_list_passes_if_one_item_does(tmp_path):
    rule = load(tmp_path, HEAD.format("hook.exec") + "match: {arguments: {prefix: --ld}}")
    assert rule.matches(HookExecuted(arguments=["cli", "--ldconfig=/x"]))
    assert not rule.matches(HookExecuted(arguments=["cli"]))


@pytest.mark.parametrize(
    ("path", "expected"), [("/a/b/libx.so.1", True), ("/libx.so", False), ("/a/LIBX.so", False)]
)
def test_a_glob_spans_folders_and_minds_case(tmp_path, path, expected):
    rule = load(tmp_path, HEAD.format("hook.exec") + 'match: {path: {glob: "/a/*lib?.so*"}}')
    assert rule.matches(HookExecuted(path=path)) is expected


def test_a_value_is_never_expanded_again(tmp_path):
    rule = load(tmp_path, HEAD.format("hook.exec").replace("hello", '"ran {path}"'))
    assert rule.message(HookExecuted(path="{process.pid}")) == "ran {process.pid}"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (IOCTL_RULE + "match:\n  contrl: x", r":7: .*no field 'contrl'; did you mean 'control'\?"),
        (IOCTL_RULE + "match: {privilege: admn}", r":6: .*did you mean 'admin'"),
        (IOCTL_RULE + "match: {control_id: text}", ":6: .*whole number"),
        (IOCTL_RULE + "match: {name: 5}", "put it in quotes"),
        (IOCTL_RULE + "match: {name: null}", "exists: false"),
        (IOCTL_RULE + "match: {number: {prefix: a}}", "applies to text"),
        (IOCTL_RULE + "match: {name: {prefx: a}}", "did you mean 'prefix'"),
        (IOCTL_RULE + "match: {any: []}", "must not be empty"),
        (IOCTL_RULE + "match:", "must be a mapping"),
        (IOCTL_RULE + "match: {process: x}", "has parts"),
        (IOCTL_RULE + "mach: {}", ":6: .*did you mean 'match'"),
        (IOCTL_RULE + "id: again", ":6: .*given twice"),
        (IOCTL_RULE + "---\n" + IOCTL_RULE, ":7: .*already used"),
        (IOCTL_RULE + "examples: {benign: {}}", ":6: .*matches this benign example"),
        (IOCTL_RULE + "examples: {match: {nme: x}}", "not a driver.ioctl event"),
        (IOCTL_RULE.replace("hello", '"{process.__class__}"'), ":5: .*no field"),
        (IOCTL_RULE.replace("low", "severe"), ":3: .*use one of info, low"),
        (IOCTL_RULE.replace("version: 1", "version: 2"), "'version: 1' only"),
        (IOCTL_RULE.replace("severity: low\n", ""), "lacks the key 'severity'"),
        (HEAD.format("driver.ioctl, hook.exec") + "match: {class: x}", "hook.exec events have no"),
        (IOCTL_RULE + "title: !!python/name:os.getcwd ''", "tag .* is not supported"),
        (IOCTL_RULE + "match: &a {not: *a}", "nested more than"),
        ("[" * 5000, "nested more than|not valid YAML"),
        (
            "a: &a [1]\n"
            + "".join(
                f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True)
            ),
            "expands",
        ),
        ("id: [", "not valid YAML"),
        (IOCTL_RULE + r'title: "\UFFFFFFFF"', ":6: .*out of range"),
        (IOCTL_RULE + "escalate: {to: high}", ":6: .*when"),
        (IOCTL_RULE + "escalate: {to: high, when: {nme: x}}", ":6: .*no field 'nme'"),
        ("\0", "not YAML text"),
        ("# nothing", "holds no rule"),
    ],
    ids=range(30),
)
def test_mistakes_are_named(tmp_path, text, complaint):
    with pytest.raises(UserError, match=complaint) as error:
        load(tmp_path, text)
    assert str(error.value).startswith(str(tmp_path / "rule.yaml"))
