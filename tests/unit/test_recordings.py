"""Other people's recordings from real GPUs. Expected numbers come from their own notes."""

import csv
import gzip
from collections import Counter

import pytest
from msgspec.structs import replace

from gpuwarden.host.nvidia import version_in
from gpuwarden.model.records import Ioctl
from gpuwarden.sources.detect import open_records
from tests.support import cli
from tests.support.analysis import Analysed, in_container

VERSIONS = [(), ("--driver-version", "555.42.02")]


def census(data, workload):
    with (data / "recordings/ioctl-payload/census.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return +Counter({(row["kind"], int(row["id"], 16)): int(row[workload]) for row in rows})


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("workload", "calls", "created", "destroyed"),
    [("cu_init", 230, 0, 0), ("cu_ctx_create", 575, 1, 0), ("matmul", 781, 1, 1)],
)
def test_ioctl_logs_agree_with_the_census(data, version, workload, calls, created, destroyed):
    report = cli.replay(data / f"recordings/ioctl-payload/{workload}.jsonl.gz", *version)
    events = report.events("driver.ioctl")
    assert len(events) == report.summary["events"]["driver.ioctl"] == calls
    assert all(event["name"] for event in events)
    assert all(event["class"] for event in events if event["class_id"] is not None)

    counts = Counter()
    for event in events:
        counts["uvm" if event["device"] == "nvidia-uvm" else "escape", event["request"]] += 1
        counts.update(
            (k, event[f"{k}_id"]) for k in ("class", "control") if event[f"{k}_id"] is not None
        )
    assert counts == census(data, workload)
    assert len(report.events("gpu.context_create")) == created
    assert len(report.events("gpu.context_destroy")) == destroyed
    assert report.findings == []


def test_statuses_and_the_nearest_table(data):
    report = cli.replay(data / "recordings/ioctl-payload/matmul.jsonl.gz", *VERSIONS[1])
    controls = [event for event in report.events("driver.ioctl") if event["control_id"]]
    assert "NV_ERR_NOT_SUPPORTED" in {event["status"] for event in controls}
    assert all(event["status"] for event in controls)
    assert report.summary["coverage"]["driver_table"] == "555.58.02"
    assert "no table of its own" in report.notes


def test_the_same_work_in_a_container_is_silent_too(data):
    paths = sorted((data / "recordings/ioctl-payload").glob("*.gz"))
    assert len(paths) == 6
    for path in paths:
        calls = [replace(r, pid=1) if isinstance(r, Ioctl) else r for r in open_records(path)]
        analysed = Analysed(in_container() + calls, driver_version="555.42.02")
        assert (analysed.of("driver.ioctl")[0].container.id, analysed.findings) == ("tenant", [])


@pytest.mark.parametrize("version", ["555.42.02", "555.58.02", None])
def test_real_calls_show_no_anomaly_and_no_other_owner(data, version):
    for path in (data / "recordings/ioctl-payload").glob("*.gz"):
        analysed = Analysed(open_records(path), driver_version=version)
        events = analysed.of("driver.ioctl")
        assert all(event.name for event in events)
        assert all(event.class_ for event in events if event.class_id is not None)
        assert [e for e in events if e.anomalies or e.owner or e.target] == []
        assert (analysed.findings, analysed.summary.dropped) == ([], 0)


def test_memory_and_the_gpu_of_a_real_context(data):
    analysed = Analysed(open_records(data / "recordings/ioctl-payload/matmul.jsonl.gz"))
    counts = census(data, "matmul")
    assert Counter(event.location for event in analysed.of("gpu.memory_alloc")) == {
        "video": counts["class", 0x40],
        "system": counts["class", 0x3E],
        "pinned": counts["class", 0x71],
    }
    first_gpu = (data / "recordings/procfs/information-titanrtx-555-0000_3f_00.0.txt").read_text()
    assert analysed.of("gpu.context_create")[0].gpu.uuid in first_gpu


@pytest.mark.parametrize(
    ("workload", "expected"), [("cu_init", (9, 178, [3, 49])), ("matmul", (11, 296, [5, 62]))]
)
def test_the_share_of_undocumented_controls_that_the_docs_give(data, workload, expected):
    report = cli.replay(data / f"recordings/ioctl-payload/{workload}.jsonl.gz", *VERSIONS[1])
    controls = [event for event in report.events("driver.ioctl") if event["control_id"]]
    unnamed = [event for event in controls if event["control"] is None]
    assert all(event["interface"] for event in unnamed)
    numbers = [len({event["control_id"] for event in group}) for group in (unnamed, controls)]
    assert (len(unnamed), len(controls), numbers) == expected


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("cu_init.strace", 230),
        ("cu_ctx_create.strace", 575),
        ("cu_ctx_destroy.strace", 776),
        ("cu_ctx_destroy_rerun.strace", 776),
        ("cu_init_with_mmap.strace", 333),
        ("cu_ctx_create_with_mmap.strace", 814),
        ("gvisor-nvproxy-excerpts.log", 3),
    ],
)
def test_strace_logs(data, name, calls):
    report = cli.replay(data / "recordings/strace" / name)
    events = report.events("driver.ioctl")
    assert len(events) == calls
    assert all(event["name"] and event["params"] is event["status"] is None for event in events)
    assert (report.summary["coverage"]["payloads"], report.findings) == ("none", [])
    assert "no payloads" in report.notes


def test_strace_and_the_sniffer_saw_the_same_requests(data):
    def requests(name):
        stream = open_records(data / "recordings" / name)
        return [(r.device, r.request) for r in stream if isinstance(r, Ioctl)]

    assert requests("strace/cu_init.strace") == requests("ioctl-payload/cu_init.jsonl.gz")


def test_plain_and_gzipped_agree(data, tmp_path):
    packed = data / "recordings/ioctl-payload/cu_init.jsonl.gz"
    (tmp_path / "plain").write_bytes(gzip.decompress(packed.read_bytes()))
    assert list(open_records(tmp_path / "plain")) == list(open_records(packed))


def test_driver_versions_in_procfs(data):
    found = {
        version_in(path.read_text()) for path in (data / "recordings/procfs").glob("version-*")
    }
    assert found == {"35.3.1", "525.60.11", "555.58", "565.57.01", "525.60.13", "570.195.03"}
