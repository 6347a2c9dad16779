"""The store, its retention, and the `findings` command."""

import contextlib
import json
import os
import shutil
import sqlite3
import time
from datetime import UTC, datetime, timedelta

import pytest

from gpuwarden.daemon.health import Health
from gpuwarden.daemon.outbox import Outbox
from gpuwarden.model.errors import UserError
from gpuwarden.model.findings import Severity
from gpuwarden.model.identity import Container, Process
from gpuwarden.session.findings import moment
from gpuwarden.store.reader import StoreReader
from gpuwarden.store.writer import StoreWriter
from tests.support import cli
from tests.support.daemon import finding, ids, stored
from tests.support.findings import HOSTILE, SHOWN
from tests.support.needs import FIXTURES, PATIENCE

NOW = datetime.now(UTC)
MIB = 1 << 20


def save(path, findings, size_limit=MIB, subscriber=None):
    outbox = Outbox(path, 30, size_limit, Health())
    if subscriber:
        outbox.subscribe(subscriber)
    for each in findings:
        outbox.add(each, "node", None)
    outbox.start()
    outbox.close(time.monotonic() + PATIENCE)
    return path


@pytest.fixture(scope="module")
def store(folder):
    trainer = Container("abc123", "pytorch:2", "trainer", "team-a")
    hostile = {"message": HOSTILE, "process": Process(1, HOSTILE, HOSTILE)}
    findings = [
        finding(0, "low", time=NOW - timedelta(days=2), rule="hook-writes"),
        finding(1, "critical", time=NOW - timedelta(hours=2), container=trainer),
        finding(2, "medium", time=NOW, container=Container("abd%", pod="trainer", namespace="b")),
        finding(3, "info", time=NOW, container=Container(*[HOSTILE] * 4), **hostile),
    ]
    return save(folder / "a #?%41 name/findings.db", findings)


@pytest.mark.parametrize(
    ("query", "numbers"),
    [
        ({}, [0, 1, 2, 3]),
        ({"since": NOW - timedelta(hours=2)}, [1, 2, 3]),
        ({"until": NOW - timedelta(hours=2)}, [0]),
        ({"severity": Severity.MEDIUM}, [1, 2]),
        ({"rules": ["hook-*", "none"]}, [0]),
        ({"container": "ab"}, [1, 2]),
        ({"container": "pytorch:2"}, [1]),
        ({"container": "trainer"}, [1, 2]),
        ({"container": "team-a/trainer"}, [1]),
        ({"container": HOSTILE}, [3]),
        ({"container": "a%"}, []),
        ({"container": "' OR 1 --\udcff"}, []),
        ({"limit": 2}, [2, 3]),
        ({"limit": 1, "severity": Severity.MEDIUM}, [2]),
        ({"after": 3, "limit": 9}, [3]),
    ],
)
def test_a_query_selects(store, query, numbers):
    assert ids(stored(store, **query)) == [f"id-{number}" for number in numbers]


def test_a_long_listing_is_whole_and_numbering_goes_on_after_a_restart(tmp_path):
    for start in (0, 400):
        path = save(tmp_path / "f.db", map(finding, range(start, start + 400)))
    assert ids(stored(path)) == [f"id-{number}" for number in range(800)]
    assert ids(stored(path, limit=512)) == [f"id-{number}" for number in range(288, 800)]


def test_a_stopped_store_is_one_private_file(store):
    assert [(path.name, path.stat().st_mode & 0o777) for path in store.parent.iterdir()] == [
        ("findings.db", 0o600)
    ]


def test_age_removes_only_what_every_destination_has(tmp_path):
    findings = [
        finding(0, time=NOW - timedelta(days=31)),
        finding(1, time=NOW - timedelta(days=29)),
    ]
    assert ids(stored(save(tmp_path / "a", findings))) == ["id-1"]
    assert ids(stored(save(tmp_path / "b", findings, subscriber="down"))) == ["id-0", "id-1"]


def test_a_flood_of_minor_findings_stays_within_the_size_and_spares_a_grave_one(tmp_path):
    path = save(tmp_path / "f.db", [finding("grave", "critical")])
    for start in range(0, 4000, 100):
        save(path, [finding(n, "low", message="x" * 900) for n in range(start, start + 100)])
    kept = ids(stored(path))
    assert (kept[0], kept[-1]) == ("id-grave", "id-3999")
    assert 0.8 * MIB < path.stat().st_size < 1.3 * MIB


def test_a_second_daemon_is_refused(tmp_path):
    with contextlib.closing(StoreWriter(tmp_path / "f.db")):
        with pytest.raises(UserError, match="Another gpuwarden"):
            StoreWriter(tmp_path / "f.db")
        assert stored(tmp_path / "f.db") == []


@pytest.mark.parametrize("open_store", [StoreReader, StoreWriter])
def test_other_files_are_refused_and_left_as_they_are(store, tmp_path, open_store):
    (tmp_path / "text").write_text("notes\n" * 100)
    shutil.copy(store, tmp_path / "newer")
    for name, change in {"other": "CREATE TABLE t (a)", "newer": "PRAGMA user_version = 2"}.items():
        with contextlib.closing(sqlite3.connect(tmp_path / name)) as connection:
            connection.execute(change)
    complaints = {"text": "not a database", "other": "another program", "newer": "upgrade"}
    for name, complaint in complaints.items():
        path = tmp_path / name
        before = (path.read_bytes(), path.stat().st_mode)
        with pytest.raises(UserError, match=complaint):
            open_store(path)
        assert (path.read_bytes(), path.stat().st_mode) == before
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(UserError, match="file"):
        open_store(tmp_path / "fifo")


def test_findings_lists_a_store_of_format_1_as_its_capture_replays(tmp_path):
    path = shutil.copy(FIXTURES / "store-v1.db", tmp_path)
    listing = cli.gpuwarden("findings", "--store", path, "--severity=critical", "--fail-on=high")
    assert listing.returncode == 3
    assert listing.stdout.startswith("CRITICAL  ")
    assert "hook.library_load" in listing.stdout
    assert listing.stdout.endswith("\n1 finding (1 critical).\n")


def test_hostile_names_stay_text_in_findings(store):
    command = ("findings", "--store", store, "--since", "1h", "--limit", "1")
    text = cli.gpuwarden(*command).stdout
    assert all(line.isprintable() for line in text.split("\n"))
    assert f"\n  {SHOWN}\n" in text
    line = cli.gpuwarden(*command, "--format", "jsonl").stdout
    assert line.removesuffix("\n").isprintable()
    assert json.loads(line)["container"]["image"] == HOSTILE


def test_a_repeat_that_is_listed_alone_names_its_container_and_rule(tmp_path):
    repeat = finding(2, container=Container("train"), repeat_of="id-1", count=3)
    save(tmp_path / "findings.db", [finding(1), repeat])
    text = cli.gpuwarden("findings", "--store", tmp_path / "findings.db", "--limit=1").stdout
    rows = [line.split(maxsplit=1) for line in text.splitlines()]
    for row in (
        ["container", "train"],
        ["rule", "a-rule"],
        ["repeated", "3 more times, after id-1"],
    ):
        assert row in rows


def test_times_are_ages_or_dates():
    assert moment("90m", "--since", NOW) == NOW - timedelta(hours=1.5)
    assert moment("2026-03-01 14:00+02:00", "--since", NOW) == datetime(2026, 3, 1, 12, tzinfo=UTC)
    for text in ("yesterday", "01/02/2026", "9" * 20 + "d", ""):
        with pytest.raises(UserError, match="--since takes an age"):
            moment(text, "--since", NOW)
