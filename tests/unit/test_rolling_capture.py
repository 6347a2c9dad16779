"""Each piece must tell, alone, what the unbroken stream told."""

import time
from itertools import count

import pytest
from msgspec.structs import replace

from gpuwarden.daemon.health import Health
from gpuwarden.daemon.recap import Recap
from gpuwarden.daemon.rolling import RollingCapture
from gpuwarden.model import records
from gpuwarden.model.errors import UserError
from gpuwarden.pipeline import Pipeline
from gpuwarden.sources.capture import frame
from gpuwarden.sources.detect import open_records
from tests.support import cli
from tests.support.analysis import BUILT_IN_RULES, Analysed
from tests.support.needs import FIXTURES, PATIENCE
from tests.unit import calls

MIB = 1 << 20
VICTIM, INTRUDER = 0xC1D00001, 0xC1D00002
SOURCE = records.SourceInfo("sensor", "full", "node", positional_ids=False)
OPENING = [SOURCE, records.DriverVersion("580.126.20")]
clock = count(10**18, 1000)


class Recorded(Analysed):
    def __init__(self, folder, size_limit=MIB):
        self.events, self.findings, self.pieces = [], [], []
        self.event = self.events.append
        self.health = Health()
        self.rolling = RollingCapture(folder, size_limit, self.health)
        self._pipeline = Pipeline(BUILT_IN_RULES, self, True, None)

    def feed(self, stream):
        for record in stream:
            self.rolling.cut_if_due()
            self.rolling.record(record)
            self._pipeline.feed(record)
        self.rolling.flush()

    def finding(self, finding):
        self.findings.append(finding)
        self.pieces.append(self.rolling.keep())

    def close(self):
        self.rolling.close(time.monotonic() + PATIENCE)


def by(pid, *made):
    return [replace(call, pid=pid, time=next(clock)) for call in made]


def tenant(pid, client):
    """Its process came by `exec`, so its labels are those of an earlier start."""
    name = f"container-{pid}"
    return [
        records.RuntimeStart(100 + pid, "create", name, image=f"image-{pid}"),
        records.Rootfs(100 + pid, f"/rootfs/{pid}"),
        records.RuntimeStart(pid, "exec", name),
        records.ProcessInfo(pid, "python", role="workload", start_id=pid),
        *by(
            pid,
            calls.new_client(client, file=pid),
            calls.alloc(client, client, calls.DEVICE, 0x80, bytes(56)),
            calls.memory(client, calls.MEMORY, 2 * MIB),
        ),
    ]


def chatter(size):
    poll = calls.control(VICTIM, calls.DEVICE, 0x800280, bytes(512))
    return by(1, *[poll] * (size // len(frame(poll))))


def replayed(path):
    return Analysed(open_records(path), driver_version=None)


def pieces_in(folder):
    return sorted(folder.glob("*.capture"))


@pytest.mark.parametrize("calls_per_piece", [1, 3])
def test_a_hook_and_a_module_load_are_told_alike_wherever_the_cut_falls(tmp_path, calls_per_piece):
    stream = [SOURCE, *list(open_records(FIXTURES / "capture-v1.capture"))[1:]]
    live = Recorded(tmp_path)
    live.rolling._piece_bytes = 100 * calls_per_piece - 99
    live.feed(stream)
    live.close()
    parts = [replayed(path) for path in pieces_in(tmp_path)]
    assert len(parts) > 3
    assert [event for part in parts for event in part.events] == live.events
    assert [finding for part in parts for finding in part.findings] == live.findings != []


def test_a_late_piece_knows_who_owns_memory_and_outlives_the_quiet_ones(tmp_path):
    (tmp_path / "mine.capture").write_text("not a piece")
    live = Recorded(tmp_path)
    live.feed([*OPENING, *tenant(1, VICTIM), *tenant(2, INTRUDER)])
    live.feed([records.RuntimeStart(n, "create", f"passing-{n}") for n in range(200, 220)])
    live.feed(chatter(2 * MIB))
    live.feed(by(2, calls.duplicate(INTRUDER, VICTIM)))
    live.feed(chatter(3 * MIB))
    live.close()
    (tmp_path / "mine.capture").unlink()
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= MIB
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    assert live.findings[0].container.image == "image-2"
    assert "container-1" in live.findings[0].message
    assert replayed(tmp_path / live.pieces[0]).findings == live.findings
    assert live.health.losses() == {}

    again = Recorded(tmp_path)
    with pytest.raises(UserError, match="Another gpuwarden"):
        Recorded(tmp_path)
    again.feed([*OPENING, *chatter(2 * MIB)])
    again.close()
    assert pieces_in(tmp_path)[0].name <= live.pieces[0]
    assert (tmp_path / live.pieces[0]).exists()


def test_pieces_with_findings_go_too_when_nothing_else_is_left(tmp_path):
    live = Recorded(tmp_path)
    live.feed(OPENING)
    for _ in range(100):
        live.feed(chatter(MIB // 40))
        newest = live.rolling.keep()
    live.close()
    assert MIB / 2 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= MIB
    assert pieces_in(tmp_path)[-1].name == newest


def test_the_piece_being_written_is_whole_and_one_that_is_removed_is_replaced(tmp_path):
    live = Recorded(tmp_path)
    live.feed([*OPENING, *tenant(1, VICTIM)])
    cli.wait_until(lambda: live.rolling.size)
    (first,) = pieces_in(tmp_path)
    assert replayed(first).events == live.events
    first.unlink()
    cli.wait_until(lambda: live.feed(chatter(2000)) or pieces_in(tmp_path))
    live.close()
    assert replayed(pieces_in(tmp_path)[0]).events[0].container.image == "image-1"
    assert live.health.losses()["capture_full"] > 0


def test_the_recap_is_bounded_says_so_and_forgets_the_dead():
    recap = Recap(100_000)

    def opening_after(stream):
        for record in stream:
            recap.observe(record, frame(record))
        return recap.opening()

    allocation = calls.memory(VICTIM, calls.MEMORY, MIB)
    crowd = [records.ProcessInfo(pid, "x", "/" * 4000) for pid in range(1, 500)]
    full = opening_after([*OPENING, *crowd, *by(499, *[allocation] * 1000)])
    assert 50_000 < len(full) <= 100_000
    assert b"is left out" in full
    assert len(opening_after(records.ProcessExit(0, pid) for pid in range(1, 500))) < 200
