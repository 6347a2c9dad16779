from collections import Counter
from random import Random

import pytest

from gpuwarden.model.events.hooks import HookWrote
from gpuwarden.model.records import DriverOpen, SourceInfo
from gpuwarden.pipeline import Pipeline
from gpuwarden.policy import repeats
from gpuwarden.policy.engine import Engine
from gpuwarden.sources import capture
from gpuwarden.sources.detect import open_records
from tests.support.analysis import Analysed, in_container
from tests.support.rules import HEAD, ON_CALLS, at, event, judged, rule_of

ON_WRITES = HEAD + "events: [hook.write]\n"
SECOND = 10**9


def write(seconds, path="/a", **more):
    return event(seconds, of=HookWrote, path=path, **more)


def test_a_thousand_repeats_are_one_finding_and_one_count():
    engine = Engine([rule_of(ON_CALLS)])
    (first,) = judged(engine, *(event(number / 100, pid=number) for number in range(1000)))
    assert engine.advance(at(59)) == []
    (count,) = engine.advance(at(60))
    assert (first.count, first.repeat_of) == (1, None)
    assert (count.count, count.repeat_of, count.time) == (999, first.id, at(9.99))
    assert engine.finish() == []


def test_a_breach_is_counted_each_period_and_new_after_a_quiet_one():
    engine = Engine([rule_of(ON_CALLS + "repeats: {every: 10s}")])
    findings = judged(engine, *map(event, [0, 1, 2, 11, 12, 13, 30]))
    assert [(f.count, f.repeat_of is None) for f in findings] == [
        (1, True),
        (2, False),
        (3, False),
        (1, True),
    ]


@pytest.mark.parametrize(
    "other",
    [{"path": "/b"}, {"container": "b"}, {"container": None}, {"exe": "/x"}, {"operation": "link"}],
)
def test_different_breaches_stay_apart_whatever_the_message_says(other):
    assert len(judged(Engine([rule_of(ON_WRITES)]), write(0), write(1, **other))) == 2


@pytest.mark.parametrize(
    ("more", "findings"),
    [
        ("", 2),
        ("repeats: {by: []}", 1),
        ("repeats: {by: process.pid}", 3),
        ("repeats: {every: 0s}", 4),
        ("action: kill", 3),
        ("repeats: {by: []}\nescalate: {to: high, when: {path: /b}}", 2),
    ],
)
def test_what_counts_as_the_same_breach(more, findings):
    writes = [write(0), write(1), write(2, pid=2), write(3, "/b", pid=3)]
    assert len(judged(Engine([rule_of(ON_WRITES + more)]), *writes)) == findings


def test_no_count_is_lost_and_no_id_comes_twice(monkeypatch):
    """Through evictions, reloads, events without time, and a clock that is set back."""
    monkeypatch.setattr(repeats, "BREACH_LIMIT", 8)
    random, rule = Random(1), rule_of(ON_WRITES + "repeats: {every: 5s}")
    engine, findings, sent, now = Engine([rule]), [], Counter(), 1000
    for number in range(3000):
        now += -100 if number % 700 == 699 else random.choice([0, 0, 0, 1])
        path, count = f"/{random.randrange(12)}", random.choice([1, 1, 7])
        sent[path] += count
        findings += judged(engine, write(random.choice([now, now, None]), path, count=count))
        if number % 500 == 0:
            engine.replace_rules([rule])
        assert engine.caches()["repeats"][0] <= 8
    findings += engine.finish()
    reported = Counter()
    for finding in findings:
        reported[finding.evidence[0].path] += finding.count
    assert reported == sent
    assert len({finding.id for finding in findings}) == len(findings) < 3000
    assert engine.caches()["repeats"][1] > 0


def test_an_id_does_not_depend_on_earlier_events():
    whole = judged(Engine([rule_of(ON_WRITES)]), write(0), write(1, "/b"))
    assert judged(Engine([rule_of(ON_WRITES)]), write(1, "/b")) == whole[1:]


def test_a_quiet_node_gives_its_counts_and_a_replay_agrees(tmp_path):
    rules = [rule_of(HEAD + "events: [driver.open]")]
    live, written = Analysed([]), []
    pipeline = Pipeline(rules, live, False, None)

    def feed(records):
        for record in records:
            written.append(capture.frame(record))
            pipeline.feed(record)

    def opens(*seconds):
        return [DriverOpen(second * SECOND, 1, "nvidiactl") for second in seconds]

    feed([SourceInfo("sensor", "full", "node"), *in_container(), *opens(0, 1, 2)])
    assert pipeline.clock(59 * SECOND) == []
    feed(pipeline.clock(61 * SECOND))
    assert [finding.count for finding in live.findings] == [1, 2]
    # These were still in the ring, so only the recorded clock keeps them out of the first count.
    feed(opens(58, 58, 59))
    pipeline.finish()
    assert [finding.count for finding in live.findings] == [1, 2, 3]

    path = tmp_path / "quiet.capture"
    path.write_bytes(b"".join([capture.HEADER, *written, capture.frame(capture.End())]))
    assert Analysed(open_records(path), rules).findings == live.findings
