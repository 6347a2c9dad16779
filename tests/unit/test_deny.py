"""The decision graph against the matcher, and what is refused for `deny`."""

from dataclasses import replace
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwarden.driver.catalogue import Catalogue
from gpuwarden.host.procfs import Mount
from gpuwarden.model import records
from gpuwarden.model.decisions import UNDESCRIBED, Ask, AskContainer, Question, Subject, Unreadable
from gpuwarden.model.errors import UserError
from gpuwarden.model.events.faults import XidReported
from gpuwarden.model.events.hooks import Hook, HookMounted, HookWrote, Source
from gpuwarden.model.identity import Container, Process
from gpuwarden.policy.deny import Machine, compile_denials
from gpuwarden.policy.engine import Engine
from gpuwarden.policy.rule import Step
from gpuwarden.policy.rules import load_rules
from gpuwarden.policy.tree import Compare
from gpuwarden.profiles.learner import IMAGE_LIMIT
from gpuwarden.profiles.reading import load_profiles
from gpuwarden.sensor.enforcer import TABLE_SIZES
from gpuwarden.sensor.layouts import Scope
from gpuwarden.session.restrictions import restrictions_of
from tests.support import ioctls
from tests.support.enforcing import rule, write_rules

CALLS = Catalogue("580.126.20")
CONTROL, ALLOC, FREE = 0x2A, 0x2B, 0x29
WRITES, MOUNTS = "hook-writes-host-file", "hook-mounts-unexpected"
DRIFT, NAMELESS = "profile-driver-drift", 0x7777
DRIFTING = {ioctls.DEBUG_WRITE, ioctls.SET_COMPUTE_MODE, NAMELESS}


def walk(graph, answers, container=None):
    """As the kernel does. Texts are strings, and a question that is left out has the answer 0."""
    node, text = graph.nodes[graph.root], iter(b"")
    while isinstance(node, Ask | AskContainer):
        if isinstance(node, AskContainer):
            node = graph.nodes[node.yes if node.selects(container) else node.no]
            continue
        answer = answers.get(node.question, 0)
        if node.question == Question.BYTE:
            answer = next(text, 0)
        elif node.question > Question.BYTE:
            text, answer = iter((answer or "").encode()), isinstance(answer, str)
        node = graph.nodes[node.edges.get(answer, node.otherwise)]
    return node.rule


def call(number, target=0, unreadable=Unreadable.NOTHING):
    return {
        Question.KIND: Subject.IOCTL,
        Question.ROLE: "workload",
        Question.NUMBER: number,
        Question.UNREADABLE: unreadable,
        Question.CLASS: target,
        Question.CONTROL: target,
        Question.INTERFACE: target >> 16,
        Question.ROUTE: target & 0xC000,
    }


def graph_of(folder, *documents):
    rules = load_rules([write_rules(folder / "rules.yaml", *documents)])
    return compile_denials(rules, (), Machine(CALLS))


@pytest.fixture(scope="module")
def any_exec(folder):
    path = write_rules(folder / "rules.yaml", rule("mine", ["hook.exec"], {"path": "/"}))
    return load_rules([path])[-1]


GLOB_PARTS = st.sampled_from(["a", "b", "/", "é", "*", "[ab]", "[]a]", "[", "[0-9]"])


@settings(max_examples=150)
@given(
    st.lists(st.lists(GLOB_PARTS, min_size=1, max_size=5).map("".join), min_size=1, max_size=3),
    st.lists(st.text("ab/é[]7", max_size=6), min_size=10, max_size=30),
)
def test_globs_match_as_fnmatch_does(any_exec, globs, paths):
    step = Step(("hook.exec",), Compare("path", "glob", tuple(globs)))
    try:
        graph = compile_denials([replace(any_exec, steps=(step,))], (), Machine())
    except UserError as error:  # a bracket that took a letter of two bytes into a set
        assert "sees bytes" in str(error)  # noqa: PT017
        return
    for path in paths:
        denied = walk(graph, {Question.KIND: Subject.EXEC, Question.PATH: path}) == "mine"
        assert denied == any(fnmatchcase(path, glob) for glob in globs), path


def test_an_allow_list_denies_all_else_in_the_selected_image_alone(tmp_path):
    match = {
        "container.image": {"glob": "team/*"},
        "control_id": {"exists": True},
        "not": [{"control_id": [ioctls.GET_NAME_STRING, 0x12345678]}],
    }
    graph = graph_of(tmp_path, rule("only", ["driver.ioctl"], match))
    selected, other = Container("a", "team/x"), Container("b", "else/x")
    controls = (ioctls.GET_NAME_STRING, 0x12345678, ioctls.SET_COMPUTE_MODE, 0x7777)
    verdicts = [walk(graph, call(CONTROL, control), selected) for control in controls]
    assert verdicts == [None, None, "only", "only"]
    assert walk(graph, call(FREE), selected) is None
    assert walk(graph, call(CONTROL, 0x7777), other) is None


def test_what_cannot_be_read_is_denied_only_where_a_rule_could_match(tmp_path):
    match = {"container.image": "x", "class": "GT200_DEBUGGER"}
    graph = graph_of(tmp_path, rule("mine", ["driver.ioctl"], match))
    selected = Container("a", "x")
    assert walk(graph, call(ALLOC, 0, Unreadable.ARGUMENT), selected) == "mine"
    assert walk(graph, call(0, 0, Unreadable.WRAPPER), selected) == "mine"
    assert walk(graph, call(CONTROL, 0, Unreadable.ARGUMENT), selected) is None
    assert walk(graph, call(ALLOC, 0, Unreadable.ARGUMENT), Container("b", "y")) is None
    # Each of these allocates, and names the class in its fourth word.
    assert {walk(graph, call(escape, 0x83DE), selected) for escape in (0x27, 0x28, 0x2B)} == {
        "mine"
    }


def test_an_unreadable_call_gets_no_exception(tmp_path):
    exception = {"name": "names", "when": {"control_id": ioctls.GET_NAME_STRING}}
    denial = rule("mine", ["driver.ioctl"], {"device": "nvidiactl"}, exceptions=[exception])
    graph, device = graph_of(tmp_path, denial), {Question.DEVICE: "nvidiactl"}
    assert walk(graph, device | call(CONTROL, ioctls.GET_NAME_STRING)) is None
    assert (
        walk(graph, device | call(CONTROL, ioctls.GET_NAME_STRING, Unreadable.ARGUMENT)) == "mine"
    )


def test_the_privilege_of_an_unlisted_firmware_control_is_in_its_number(tmp_path):
    graph = graph_of(tmp_path, rule("admin", ["driver.ioctl"], {"privilege": "admin"}))
    controls = (0x2080D123, 0x20820042, ioctls.SET_COMPUTE_MODE, 0x20809123, ioctls.GET_NAME_STRING)
    verdicts = [walk(graph, call(CONTROL, control)) for control in controls]
    assert verdicts == ["admin", "admin", "admin", None, None]


def profiled(folder, profiles, *documents):
    (folder / "profiles.yaml").write_text("\n---\n".join(profiles))
    rules = load_rules([write_rules(folder / "rules.yaml", *documents)] if documents else [])
    restrictions = restrictions_of(load_profiles([folder / "profiles.yaml"]), Scope.NODE)
    return compile_denials(rules, restrictions, Machine(CALLS))


def profile(name, images, roles="query"):
    return f"{{version: 1, profile: {name}, images: ['{images}'], driver: {{roles: [{roles}]}}}}"


def denied_controls(graph, container):
    return {n for n in DRIFTING if walk(graph, call(CONTROL, n), container) == DRIFT}


@pytest.mark.parametrize(
    ("others", "denied"),
    [("*", {ioctls.SET_COMPUTE_MODE, NAMELESS}), ("<none>", set())],
)
def test_a_container_without_labels_yet_is_denied_only_what_no_image_may_do(
    tmp_path, others, denied
):
    graph = profiled(tmp_path, [profile("a", "team/a", "debugger"), profile("rest", others)])
    assert denied_controls(graph, UNDESCRIBED) == denied
    assert denied_controls(graph, Container("unnamed")) == DRIFTING


@pytest.mark.parametrize(
    ("change", "denied"),
    [
        ({"match": {"role": "debugger"}}, {ioctls.DEBUG_WRITE}),
        ({"match": {"section": "modules"}}, set()),
        ({"match": {"container.id": "b"}}, set()),
        ({"when": {"role": "debugger"}}, {ioctls.SET_COMPUTE_MODE, NAMELESS}),
        ({"when": {"item": {"prefix": "NV2080_"}}}, {ioctls.DEBUG_WRITE, NAMELESS}),
        ({"when": {"item": "control 0x7777"}}, {ioctls.DEBUG_WRITE, ioctls.SET_COMPUTE_MODE}),
        ({"when": {"profile": "rest"}}, set()),
        ({"when": {"profile": "other"}}, DRIFTING),
    ],
)
def test_the_kernel_honours_overrides_of_the_drift_rule(tmp_path, change, denied):
    keys = {"exceptions": [{"name": "mine"} | change]} if "when" in change else change
    graph = profiled(
        tmp_path, [profile("rest", "team/a")], {"version": 1, "override": DRIFT} | keys
    )
    assert denied_controls(graph, Container("a", "team/a")) == denied


def test_the_profiles_of_a_whole_node_fit_the_kernels_table_even_during_a_reload(tmp_path):
    roles = ("query, firmware, compute", "query, firmware, compute, debugger")
    profiles = [profile(f"p{n}", f"team/{n}", roles[n % 2]) for n in range(IMAGE_LIMIT)]
    exception = {"name": "mine", "when": {"profile": "p2"}}
    graph = profiled(
        tmp_path, profiles, {"version": 1, "override": DRIFT, "exceptions": [exception]}
    )
    edges = sum(len(getattr(node, "edges", ())) + 1 for node in graph.nodes)
    assert 2 * edges < TABLE_SIZES["edges"]
    denied = [denied_controls(graph, Container("a", f"team/{n}")) for n in range(3)]
    assert denied == [DRIFTING, DRIFTING - {ioctls.DEBUG_WRITE}, set()]


@pytest.mark.parametrize("match", [{"status": "NV_OK"}, {"item": {"prefix": "control 0x20"}}])
def test_a_drift_that_the_kernel_cannot_tell_is_refused(tmp_path, match):
    with pytest.raises(UserError, match="the kernel cannot"):
        graph_of(tmp_path, {"version": 1, "override": DRIFT, "match": match})


def test_a_copy_of_a_built_in_rule_that_no_longer_denies_is_pointed_out(tmp_path):
    copy = rule(WRITES, ["hook.write"], {"origin": "host"})
    del copy["action"]
    assert "does not enforce it" in " ".join(graph_of(tmp_path, copy).notes)
    assert graph_of(tmp_path, {"version": 1, "override": WRITES, "action": "alert"}).notes == []


def test_a_profile_is_enforced_on_containers_and_spares_the_nodes_daemons():
    restrictions = restrictions_of(load_profiles(["default"]), Scope.NODE)
    graph, container = compile_denials(load_rules(), restrictions, Machine(CALLS)), Container("a")
    assert walk(graph, call(CONTROL, ioctls.DEBUG_WRITE), container) == "profile-driver-drift"
    assert walk(graph, call(CONTROL, ioctls.GET_NAME_STRING), container) is None
    assert walk(graph, call(ALLOC, 0xFAC0), container) is None  # a compute engine yet to be built
    assert walk(graph, call(CONTROL, ioctls.DEBUG_WRITE)) is None


@pytest.mark.parametrize(
    ("path", "verdict"),
    [
        ("/", MOUNTS),
        ("/etc", MOUNTS),
        ("/nvidia-caps", None),
        ("/driver/nvidia/gpus/0000:01:00.0", None),
        ("/nvidia-mps", None),
        ("/usr/lib/firmware/nvidia/535.104.05", None),
    ],
)
def test_a_bound_folder_is_judged_by_its_path_within_its_filesystem(path, verdict):
    assert walk(compile_denials(load_rules(), (), Machine()), bound(path)) == verdict


@pytest.mark.parametrize(
    ("excepted", "spared"),
    [
        ({"prefix": "/data"}, {(2, "/"), (2, "/x")}),
        ("/data", {(2, "/")}),
        ({"glob": "/data/*"}, {(2, "/"), (2, "/x")}),
        ("/srv", {(1, "/@/srv")}),
        ("/home", {(1, "/@home")}),
    ],
)
def test_an_exception_reaches_into_the_filesystems_mounted_there(tmp_path, excepted, spared):
    exception = {"name": "mine", "when": {"source.path": excepted}}
    override = {"version": 1, "override": MOUNTS, "exceptions": [exception]}
    mounts = [
        Mount(1, 1, "/@", "/", "btrfs"),
        Mount(2, 1, "/@home", "/home", "btrfs"),
        Mount(3, 2, "/", "/data", "xfs"),
    ]
    rules = load_rules([write_rules(tmp_path / "rules.yaml", override)])
    graph = compile_denials(rules, (), Machine(mounts=mounts))
    paths = ("/", "/x", "/@", "/@/srv", "/@home", "/@home2")
    tried = {(1, path) for path in paths} | {(2, "/"), (2, "/x"), (3, "/")}
    assert {each for each in tried if not walk(graph, bound(each[1], each[0]))} == spared


def bound(path, device=0):
    return {
        Question.DEVICE: device,
        Question.KIND: Subject.MOUNT,
        Question.VENDOR: "nvidia",
        Question.STAGE: None,
        Question.OPERATION: "bind",
        Question.ORIGIN: "container",
        Question.SOURCE_ORIGIN: "host",
        Question.SOURCE_TYPE: "directory",
        Question.SOURCE_PATH: path,
    }


@pytest.mark.parametrize(
    ("events", "match", "cause"),
    [
        (["driver.ioctl"], {"status": "NV_OK"}, "'status'"),
        (["driver.ioctl"], {"params.block.offset": 1}, "'params.block.offset'"),
        (["driver.ioctl"], {"process.comm": "x"}, "'process.comm'"),
        (["driver.ioctl"], {"control_id": {"at_least": 5}}, "a list of numbers"),
        (["driver.open"], {"device": "/dev/nvidia1"}, "only such as 'nvidia0'"),
        (["gpu.module_load"], {"sha256": "0"}, "gpu.module_load"),
        (["hook.exec"], {"hook.stage": "prestart"}, "apart"),
        (["hook.exec"], {"path": {"glob": "/a?"}}, "'?'"),
        (["hook.write"], {"link": {"exists": True}}, "'link'"),
        (["hook.mount"], {"operation": "unmount"}, "'unmount'"),
        (["hook.mount"], {"source.path": "/etc"}, "'source.path'"),
        (["profile.drift"], {"section": "modules"}, "profile.drift"),
    ],
)
def test_what_the_kernel_cannot_decide_may_kill_but_not_deny(tmp_path, events, match, cause):
    with pytest.raises(
        UserError, match=r"rules\.yaml:1: the kernel cannot .*action: kill"
    ) as error:
        load_rules([write_rules(tmp_path / "rules.yaml", rule("mine", events, match))])
    assert cause in str(error.value)
    assert load_rules([write_rules(tmp_path / "rules.yaml", rule("mine", events, match, "kill"))])


def test_an_exception_that_the_kernel_cannot_honour_is_refused_only_when_enforcing(tmp_path):
    exception = {"name": "mine", "when": {"process.comm": "x"}}
    override = {"version": 1, "override": WRITES, "exceptions": [exception]}
    rules = load_rules([write_rules(tmp_path / "rules.yaml", override)])
    with pytest.raises(UserError, match=rf"'process\.comm'.*'{WRITES}' cannot deny"):
        compile_denials(rules, (), Machine())


def test_a_name_that_the_driver_lacks_is_pointed_out(tmp_path):
    graph = graph_of(tmp_path, rule("mine", ["driver.ioctl"], {"class": "GT200_DEBUGER"}))
    assert "GT200_DEBUGER" in " ".join(graph.notes)


def outcomes(event, mode="off"):
    engine = Engine(load_rules())
    engine.outcomes.mode = mode
    return [(f.rule, f.action, f.would) for f in engine.judge(event, None)]


def test_findings_say_what_would_have_been_denied():
    nvidia, file = Hook(vendor="nvidia"), Source(origin="host", file_type="file", name="shadow")
    assert outcomes(HookWrote(hook=nvidia, origin="host")) == [(WRITES, "alert", "deny")]
    assert outcomes(HookWrote(origin="host")) == [(WRITES, "alert", None)]
    assert outcomes(HookMounted(hook=nvidia, source=file)) == [(MOUNTS, "alert", None)]


def test_only_a_verdict_makes_a_finding_denied():
    event = HookWrote(hook=Hook(vendor="nvidia"), origin="host", process=Process(7))
    assert outcomes(event, "lsm") == [(WRITES, "alert", None)]
    event.verdict = records.Verdict("denied", WRITES)
    assert outcomes(event, "lsm") == [(WRITES, "denied", None)]
    event.origin = "container"  # the rule no longer matches, and the denial is still reported
    assert outcomes(event, "lsm") == [(WRITES, "denied", None)]


def killing(folder, match):
    """The engine, and the pids that it has asked to kill."""
    path = write_rules(folder / "rules.yaml", rule("mine", ["gpu.xid"], match, "kill"))
    engine, asked = Engine(load_rules([path])[-1:]), []
    engine.outcomes.mode = "kill"
    engine.outcomes.kill = lambda event: not asked.append(event.process.pid)
    return engine, asked


@pytest.mark.parametrize(
    ("xid", "caused_by", "action"),
    [
        *((xid, None, "alert") for xid in (45, 48, 79, 109, 119)),
        (43, 48, "alert"),
        (43, 13, "killed"),
        (31, None, "killed"),
    ],
)
def test_an_xid_kills_only_a_process_that_caused_it(tmp_path, xid, caused_by, action):
    engine, asked = killing(tmp_path, {"xid": xid})
    (finding,) = engine.judge(XidReported(xid=xid, caused_by=caused_by, process=Process(7)), None)
    assert (finding.action, asked) == (action, [7] * (action == "killed"))


def test_a_new_process_with_a_killed_ones_pid_is_not_taken_for_dead(tmp_path):
    engine, asked = killing(tmp_path, {"xid": 31})
    for _ in range(2):
        engine.process_seen(7)
        engine.judge(XidReported(xid=31, process=Process(7)), None)
    assert asked == [7, 7]
