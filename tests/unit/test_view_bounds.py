"""What the report and top keep when there is too much, and when a kind of event is new."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwarden.model.events import EVENT_TYPES, Event
from gpuwarden.model.events.device import KernelLaunched, ModuleLoaded
from gpuwarden.model.events.driver import DriverOpened, MemoryShared, Party
from gpuwarden.model.events.hooks import Hook, HookExecuted, HookStarted
from gpuwarden.model.findings import Finding, Severity
from gpuwarden.model.identity import Container, Process
from gpuwarden.model.records import Verdict
from gpuwarden.outputs.describe import describe_event
from gpuwarden.outputs.report import timeline
from gpuwarden.outputs.report.account import Account
from gpuwarden.outputs.report.page import render
from gpuwarden.outputs.top.snapshot import Camera
from gpuwarden.outputs.top.usage import Usage

NOON = datetime(2025, 6, 15, 12, tzinfo=UTC)


class FromTheFuture(Event, kw_only=True, tag="power.surge"):
    watts: int = 900
    rails: tuple[str, ...] = ("a", "b")


def finding_on(event, severity=Severity.LOW, rule="rule", id="id"):
    who = {"time": event.time, "process": event.process, "container": event.container}
    words = {"title": f"title of {rule}", "message": "", "advice": None, "references": []}
    return Finding(id=id, rule=rule, severity=severity, evidence=[event], **who, **words)


def opened_by(number):
    return DriverOpened(time=NOON, process=Process(number), container=Container(f"job-{number}"))


def html(account):
    return "".join(render(account, "source"))


def test_a_kind_without_wording_shows_its_fields():
    assert describe_event(FromTheFuture()) == "watts=900, rails=a, b"


@pytest.mark.parametrize("time", [None, NOON])
def test_every_kind_can_be_shown_with_nothing_known_of_it(time):
    account, usage = Account(), Usage()
    kinds = [*EVENT_TYPES.values(), FromTheFuture]
    for number, kind in enumerate(kinds):
        event = kind(time=time, container=Container(f"job-{number}"))
        for output in (account, usage):
            output.event(event)
            output.finding(finding_on(event, id=str(number)))
    page = html(account)
    assert all(f"Every field of the {kind().kind} event" in page for kind in kinds)
    assert len(Camera(usage, is_live=False).take("source").findings) == len(kinds)


@settings(max_examples=40)
@given(st.lists(st.integers(0, 10**4) | st.integers(0, 10**15), min_size=1), st.integers(0, 900))
def test_the_timeline_loses_no_event_and_stays_on_the_page(positions, steady):
    line = timeline.Timeline()
    positions += range(0, steady * 7, 7)
    for position in positions:
        line.add(position, position % 3, 2)
    drawing = timeline.Drawing(line)
    bars = drawing.bars()
    assert len(line.bins) <= timeline.BIN_LIMIT
    assert sum(bar.count for bar in bars) == 2 * len(positions)
    assert all(0 <= bar.x <= timeline.WIDTH - bar.width and 0 < bar.height <= 1 for bar in bars)
    places = [drawing.x_of(position) for position in sorted(positions)]
    assert places == sorted(places)


def test_a_denied_program_is_not_drawn_as_run():
    account, who = Account(), {"process": Process(1, exe="/hook"), "hook": Hook(pid=1)}
    denied = HookExecuted(**who, path="/payload", verdict=Verdict("denied", "some-rule"))
    account.event(HookStarted(**who, path="/hook"))
    account.event(denied)
    (root,) = account.tenants[None].hooks.roots
    assert (root.children, list(root.deeds())) == ([], ["1 denied"])
    assert describe_event(denied) == "[denied by some-rule] /payload"


def test_times_have_their_day_once_there_are_several():
    account = Account()
    account.event(opened_by(1))
    assert "Jun 1" not in html(account)
    account.event(DriverOpened(time=NOON + timedelta(days=2)))
    assert "Jun 1" in html(account)


def test_a_long_silence_is_cut_out_of_the_timeline():
    line, hour = timeline.Timeline(), 3600 * 10**6
    for position in (0, 500, 1000, hour, hour + 1000):
        line.add(position, 0, 1)
    stretches = timeline.Drawing(line).stretches
    assert [(each.start, each.end) for each in stretches] == [(0, 1000), (hour, hour + 1000)]


def test_a_flood_of_containers_and_findings_hides_no_grave_one():
    account, usage = Account(), Usage()
    for number in range(1200):
        event = opened_by(number)
        severity, rule = (Severity.CRITICAL, "grave") if number == 600 else (Severity.LOW, "noise")
        for output in (account, usage):
            output.event(event)
            output.finding(finding_on(event, severity, rule, str(number)))
    page = html(account)
    assert len(account.tenants) == 100
    assert page.index("title of grave") < page.index("title of noise")
    assert "300 of 1,200 findings are shown" in page
    assert "too many containers" in page
    snapshot = Camera(usage, is_live=False).take("source")
    assert len(snapshot.users) == len(snapshot.findings) == 256
    assert (
        snapshot.users[0].cells["container"] == snapshot.findings[0].cells["container"] == "job-600"
    )


def test_repeats_of_a_grave_finding_hide_no_other():
    account, event = Account(), opened_by(1)
    account.event(event)
    for number in range(500):
        account.finding(finding_on(event, Severity.HIGH, "loud", str(number)))
    account.finding(finding_on(event, Severity.INFO, "quiet"))
    assert [case.finding.rule for case in account.cases.entries()] == ["loud"] * 10 + ["quiet"]


def test_what_one_container_can_add_to_the_page_is_bounded():
    def size_after(count):
        account = Account()
        for number in range(count):
            who = {"time": NOON + timedelta(seconds=number), "process": Process(number + 1)}
            peer = Party(relation="same_pod", process=Process(0))
            account.event(HookExecuted(**who, hook=Hook(pid=1), path=f"/{number}"))
            account.event(ModuleLoaded(**who, sha256=f"{number:064}", kernels=["k"] * 99))
            account.event(KernelLaunched(**who, kernel=f"k{number:09}"))
            account.event(MemoryShared(**who, peer=peer))
        account.event(ModuleLoaded(sha256="last", signals=["hash-rounds"]))
        account.event(MemoryShared(peer=msgspec.structs.replace(peer, relation="foreign")))
        page = html(account)
        assert 'class="signal">hash-rounds' in page
        assert "shared across tenants" in page
        return len(page)

    assert size_after(4000) < 1.1 * size_after(400)
