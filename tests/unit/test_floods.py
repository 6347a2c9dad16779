"""What floods, losses and folded repeats become, from records alone."""

import re

import pytest
from msgspec.structs import replace

from gpuwarden.driver import repeats
from gpuwarden.driver.abi import abi_for, known_versions
from gpuwarden.driver.notable import notable_calls
from gpuwarden.host.stamps import Stamps
from gpuwarden.model.records import Flood, Loss, Repeats
from gpuwarden.sensor.layouts import Topic
from gpuwarden.sensor.rings import Merge
from tests.support import ioctls
from tests.support.analysis import Analysed, in_container, ioctl
from tests.support.needs import ROOT

SECOND = 10**9


def test_a_flood_is_one_finding_until_it_has_paused_for_a_minute():
    notices = [Flood(at * SECOND, 1) for at in (1, 2, 50, 100, 4000)]
    analysed = Analysed([*in_container(1, "flooder"), *notices])
    assert [(e.kind, e.time.timestamp()) for e in analysed.events] == [
        ("sensor.flood", 1),
        ("sensor.flood", 4000),
    ]
    assert [finding.container.id for finding in analysed.findings] == ["flooder"] * 2


def test_lost_calls_are_counted_as_events_and_a_lasting_loss_is_one_finding():
    analysed = Analysed([Loss("ring_full", 7, None, at * SECOND, calls=5) for at in (1, 2, 3)])
    assert analysed.summary.events == {"driver.ioctl": 15, "sensor.loss": 3}
    assert analysed.summary.losses == {"ring_full": 21}
    assert [(f.rule, f.severity) for f in analysed.findings] == [("sensor-lost-records", "medium")]


def test_a_loss_in_a_log_or_an_old_capture_is_no_finding():
    analysed = Analysed([Loss("ring_full", 7)])
    assert (analysed.findings, analysed.summary.dropped) == ([], 7)


@pytest.mark.parametrize("tables", [1, repeats.TABLES_PER_TENANT + 1])
def test_repeats_are_counted_even_if_their_call_is_forgotten(tables):
    call = ioctl(ioctls.CONTROL, ioctls.control_argument(1, ioctls.GET_NAME_STRING), pid=1)
    firsts = [replace(call, fold=(64 * n, 3)) for n in range(tables)]
    analysed = Analysed([*in_container(1, "poller"), *firsts, Repeats(9, 1, 0, {3: 500}, True)])
    last = analysed.events[-1]
    assert (last.count, last.container.id) == (500, "poller")
    assert last.control_id == (ioctls.GET_NAME_STRING if tables == 1 else None)


@pytest.mark.parametrize("version", known_versions())
def test_every_class_control_and_uvm_command_that_a_rule_names_passes_a_flood(version):
    table, notable = abi_for(version).table, notable_calls(version)
    conditions = [
        text.partition("\nmatch:")[2].partition("\nmessage:")[0]
        for text in (path.read_text() for path in (ROOT / "src/gpuwarden/rules").glob("*.yaml"))
    ]
    named = set(re.findall(r"\w+", " ".join(conditions)))
    for operations, passing in ((table.controls, notable.controls), (table.uvm, notable.uvm)):
        numbers = {number for number, known in operations.items() if known.name in named}
        assert numbers
        assert numbers <= passing
    classes = " ".join(re.findall(r"class_id: (\[.*?]|\w+)", " ".join(conditions)))
    assert set() < {int(number, 0) for number in re.findall(r"\w+", classes)} <= notable.classes
    assert sum(map(len, notable)) <= Topic.COUNT - Topic.FIRST_LISTED  # each has a topic


class RingOfBytes:
    position = 0

    def read(self, until):
        samples = list(range(self.position, until))
        self.position += len(samples)
        return samples


def test_the_merge_moves_on_when_a_later_item_has_an_earlier_place():
    merge = Merge(RingOfBytes())
    merge.hold(3, "first")
    merge.hold(1, "preempted")
    assert list(merge.release(merge.last_place())) == [[0, 1, 2], "first", "preempted", []]


def test_stamps_go_stale_only_with_a_change(tmp_path):
    stamps, long_after = Stamps(), 2**62
    stamps.take([str(tmp_path), str(tmp_path / "runc")], long_after)
    assert not stamps.are_stale()
    (tmp_path / "runc").touch()
    assert stamps.are_stale()
    stamps.take([str(tmp_path)], tmp_path.stat().st_ctime_ns)
    assert stamps.are_stale()  # a second change could still leave the same stamp
