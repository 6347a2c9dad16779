import pytest

from gpuwarden.model.errors import UserError
from gpuwarden.model.events.driver import DriverIoctl
from gpuwarden.model.events.hooks import HookExecuted, HookMounted
from gpuwarden.policy.document import read_documents, read_own_documents
from gpuwarden.policy.examples import run_examples
from gpuwarden.policy.parser import parse_rule
from gpuwarden.policy.rules import BUILT_IN, load_rules
from gpuwarden.session.rule_names import unknown_names
from tests.support import cli
from tests.support.needs import FIXTURES

HEAD = "version: 1\nid: mine\nseverity: low\nevents: [{}]\nmessage: hello\n"
IOCTL_RULE = HEAD.format("driver.ioctl")


def load(tmp_path, text):
    (tmp_path / "rule.yaml").write_text(text)
    return load_rules([tmp_path / "rule.yaml"])[-1]


@pytest.mark.parametrize("path", sorted(BUILT_IN.iterdir()), ids=lambda path: path.stem)
def test_a_built_in_rule_is_complete(path):
    (document,) = read_documents(path)
    assert read_own_documents(path) == [document]
    rule = document.plain()
    results = list(run_examples(parse_rule(document), document.value["examples"]))
    assert [result for result in results if result.problem] == []
    assert list(unknown_names(parse_rule(document))) == []
    assert rule["id"] == path.stem
    assert all(rule[key] for key in ("title", "description", "advice"))
    assert all(rule["examples"][group] for group in ("match", "benign"))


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
        ("{params.nested.x: 1}", True),
        ("{status_id: {no_bits: 1}}", False),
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


def test_a_glob_of_many_stars_comes_to_an_end(tmp_path):
    """A matcher that backtracks would try every way to place 400 letters among 4,096."""
    rule = load(tmp_path, HEAD.format("hook.exec") + f'match: {{path: {{glob: "{"*a" * 400}*b"}}}}')
    assert not rule.matches(HookExecuted(path="a" * 4096))


def test_a_choice_of_any_listed_kind_is_taken(tmp_path):
    rule = load(tmp_path, HEAD.format("hook.write, hook.mount") + "match: {operation: bind}")
    assert rule.matches(HookMounted(operation="bind"))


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
        (IOCTL_RULE + "match: {request: {mask: 0xf0}}", ":6: 'mask' needs 'equals'"),
        (IOCTL_RULE + "match: {request: {mask: 0xf0, equals: 1}}", "outside the mask"),
        (IOCTL_RULE + "match: {request: {any_bits: 0}}", "at least one bit"),
        (IOCTL_RULE + "match: {request: 0x" + "f" * 5000 + "}", "too large"),
        (IOCTL_RULE + "match: {name: {glob: " + "a" * 1025 + "}}", "1,024 characters"),
        (IOCTL_RULE + "count: 3", "needs 'within'"),
        (IOCTL_RULE + "within: 3s", ":6: .*only with 'count' or 'sequence'"),
        (IOCTL_RULE + "distinct: name", ":6: 'distinct' needs 'count'"),
        (IOCTL_RULE + "count: 3\nper: pod\nwithin: 30", ":8: .*with a unit"),
        (IOCTL_RULE + "count: 3\nper: pod\nwithin: 25h", ":8: .*1ms to 24h"),
        (IOCTL_RULE + "count: 3\nper: pods\nwithin: 1s", ":7: .*did you mean 'pod'"),
        (IOCTL_RULE + "count: 10001", ":6: .*1 to 10,000"),
        (IOCTL_RULE + "sequence: []", ":4: .*belongs to a step"),
        (IOCTL_RULE.replace("hello", '"{step2.name}"'), ":5: .*no step 2"),
        (IOCTL_RULE + "action: block", ":6: .*use one of alert, deny, kill"),
    ],
    ids=range(45),
)
def test_mistakes_are_named(tmp_path, text, complaint):
    with pytest.raises(UserError, match=complaint) as error:
        load(tmp_path, text)
    assert str(error.value).startswith(str(tmp_path / "rule.yaml"))
