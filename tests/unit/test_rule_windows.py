import pytest

from gpuwarden.model.events.faults import XidReported
from gpuwarden.model.records import Xid
from gpuwarden.policy import windows
from gpuwarden.policy.engine import Engine
from tests.support.analysis import Analysed, in_container, ioctl
from tests.support.rules import HEAD, ON_CALLS, at, event, judged, rule_of

THREE = ON_CALLS + "count: 3\nwithin: 10s\nper: container\nrepeats: {every: 0s}\n"
CALL_THEN_FAULT = HEAD.replace("hello", '"{step1.name} then {xid}"') + (
    "within: 10s\nper: process\nsequence: [{events: driver.ioctl}, {events: gpu.xid}]\n"
)


def fault(seconds, **more):
    return event(seconds, of=XidReported, xid=31, **more)


@pytest.mark.parametrize(
    ("seconds", "fired"),
    [
        ([0, 5, 10], [10]),
        ([0, 5, 10.001], []),
        ([0, 9, 11, 12], [12]),
        ([0, 1, 2, 3, 4, 5], [2, 5]),
        ([5, 4, 3], [3]),
        ([None, None, None], [None]),
        ([0, None, 11], []),
        ([0, 11, None, None], [None]),
    ],
    ids=["edge", "past", "slides", "restarts", "late", "untimed", "untimed-old", "untimed-new"],
)
def test_a_threshold_follows_event_time(seconds, fired):
    findings = judged(Engine([rule_of(THREE)]), *map(event, seconds))
    assert [finding.time for finding in findings] == [at(second) for second in fired]


def test_a_folded_event_counts_for_all_that_it_stands_for():
    (finding,) = judged(Engine([rule_of(THREE)]), event(0, count=2), event(1))
    assert [evidence.count for evidence in finding.evidence] == [2, 1]


def test_distinct_passes_over_equal_and_unknown_values():
    engine = Engine([rule_of(THREE + "distinct: control_id")])
    calls = [event(0, control_id=control, count=9) for control in (1, 1, None, 2, 2)]
    assert judged(engine, *calls) == []
    assert len(judged(engine, event(1, control_id=3))) == 1


def test_a_sequence_has_each_steps_event_as_evidence():
    call = event(1, name="FREE")
    (finding,) = judged(Engine([rule_of(CALL_THEN_FAULT)]), fault(0), call, fault(2))
    assert (finding.message, finding.evidence) == ("FREE then 31", [call, fault(2)])


@pytest.mark.parametrize(("is_reused", "findings"), [(False, 1), (True, 0)])
def test_progress_outlives_a_process_but_not_the_reuse_of_its_pid(is_reused, findings):
    engine = Engine([rule_of(CALL_THEN_FAULT)])
    judged(engine, event(0))
    engine.process_seen(1)  # an exec
    engine.process_exited(1)
    if is_reused:
        engine.process_seen(1)
    assert len(judged(engine, fault(1))) == findings


def test_a_clock_that_is_set_back_starts_the_window_again():
    engine = Engine([rule_of(THREE)])
    findings = judged(engine, *map(event, [3600, 3601, 0, 1, 2]))
    assert ([finding.time for finding in findings], engine.windows_forgotten) == ([at(2)], 1)


def test_only_live_groups_count_as_forgotten():
    engine = Engine([rule_of(THREE)])
    judged(engine, *(event(0, f"c{number}") for number in range(windows.GROUP_LIMIT + 7)))
    assert engine.caches()["rule_windows"] == (windows.GROUP_LIMIT, 7)
    judged(engine, event(11))
    assert engine.caches()["rule_windows"] == (1, 7)


def test_hits_are_bounded_across_groups():
    engine = Engine([rule_of(THREE.replace("count: 3", "count: 10000"))])
    judged(engine, *(event(0, name) for name in "abc" for _ in range(windows.HIT_LIMIT // 3 + 1)))
    assert engine.caches()["rule_windows"] == (2, 1)


@pytest.mark.parametrize(
    ("changed", "findings"), [(THREE.replace("low", "high"), 1), (THREE.replace("10s", "9s"), 0)]
)
def test_a_reload_keeps_the_progress_of_unchanged_conditions(changed, findings):
    engine = Engine([rule_of(THREE)])
    judged(engine, event(0), event(1))
    engine.replace_rules([rule_of(changed)])
    assert [finding.severity for finding in judged(engine, event(2))] == ["high"] * findings


def test_fuzzing_and_then_a_fault_is_one_story_from_records():
    fuzz = [ioctl(0xC0084600 | number, bytes(8), result=-22) for number in range(0x60, 0x90)]
    line = Xid(10**9, 1, "kernel_log", 119, "0000:01:00", "Timeout waiting for RPC from GSP")
    story = "gpu-fault-after-driver-probing"
    found = {f.rule: f for f in Analysed([*in_container(), *fuzz, line]).findings}
    assert found[story].severity == "critical"
    assert [event.kind for event in found[story].evidence] == ["driver.burst", "gpu.xid"]
    assert story not in {f.rule for f in Analysed([*in_container(), line, *fuzz]).findings}
