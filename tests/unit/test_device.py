"""The device layer, and the queue in front of the parser."""

import ctypes
import hashlib
import mmap
import os
import select
import shutil

import pytest

from gpuwarden.gpucode import client
from gpuwarden.gpucode.client import ImageParser
from gpuwarden.host import procfs
from gpuwarden.model import records
from gpuwarden.model.records import GpuCode, ImageParsed, ModuleLoad
from gpuwarden.sensor.provenance import Sources
from gpuwarden.sensor.uprobes import return_probes_crash
from tests.support.analysis import Analysed, in_container
from tests.support.gpu_code import ptx


def load(sha256, pid=1, **more):
    return ModuleLoad(1, pid, "cuModuleLoadData", "libcuda.so.1", sha256, **more)


def code(sha256):
    return GpuCode(sha256, ("sm_80",), (f"kernel_{sha256}",), 1)


def test_a_load_keeps_its_container_when_the_process_ends_before_the_parse():
    stream = [load("a", awaits_code=True), records.ProcessExit(2, 1), ImageParsed(code("a"))]
    (event,) = Analysed([*in_container(), *stream]).events
    assert (event.container.id, event.kernels) == ("tenant", ["kernel_a"])


def test_a_slow_image_holds_up_only_its_own_process():
    stream = [load("slow", awaits_code=True), load("b", code=code("b"))]
    stream += [load("c", pid=2, code=code("c")), ImageParsed(code("slow"))]
    assert [event.sha256 for event in Analysed(stream).events] == ["c", "slow", "b"]


def test_a_load_whose_answer_never_comes_is_still_reported():
    (event,) = Analysed([load("a", awaits_code=True)]).events
    assert (event.sha256, event.kernels) == ("a", None)
    assert "did not arrive" in event.parse_error


def submit(parser, name, tenant):
    image = ptx(name=name)
    return parser.submit(hashlib.sha256(image).hexdigest(), image, tenant)


def drained(parser):
    summaries = []
    while parser.pending:
        select.select([parser], [], [])
        summaries += parser.poll()
    return [summary.kernels[0] for summary in summaries]


def test_an_image_is_parsed_once():
    with ImageParser() as parser:
        assert [submit(parser, "k", 1), submit(parser, "k", 2)] == [None, None]
        assert drained(parser) == ["k"]
        assert submit(parser, "k", 3).kernels == ("k",)


def test_harmless_code_cannot_be_cached_under_the_hash_of_other_code():
    with ImageParser() as parser:
        parser.submit("0" * 64, ptx())
        select.select([parser], [], [])
        assert "changed" in parser.poll()[0].reason
        assert parser.submit("0" * 64, ptx()) is None


def test_one_tenant_can_neither_fill_the_queue_nor_keep_another_waiting(monkeypatch):
    monkeypatch.setattr(client, "QUEUE_IMAGES", 200)
    with ImageParser() as parser:
        with parser._changed:  # so that all are waiting before the first is taken
            refusals = [submit(parser, f"greedy_{n}", "greedy") for n in range(150)]
            assert submit(parser, "modest", "modest") is None
        assert sum(map(bool, refusals)) == parser.dropped == 50
        assert drained(parser).index("modest") == 1


def test_provenance_from_proc_as_on_linux_5_15(tmp_path):
    path = shutil.copy(__file__, tmp_path / "a file")
    sources = Sources(lambda pid: list(procfs.mappings(pid)))
    memory = os.memfd_create("jit")
    os.write(memory, b"code")
    with open(path, "rb") as file:
        for descriptor, expected in (
            (file.fileno(), ("file", str(path))),
            (memory, ("anonymous", None)),
            (-1, ("anonymous", None)),
        ):
            mapping = mmap.mmap(descriptor, 4, flags=mmap.MAP_PRIVATE)
            address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
            fresh = Sources(lambda pid: list(procfs.mappings(pid)))
            assert fresh.of(os.getpid(), 0, address) == expected
    os.close(memory)
    assert sources.of(os.getpid(), 0, 8) == ("unknown", None)


@pytest.mark.parametrize(
    ("release", "crashes"),
    [
        ("6.8.0-51-generic", False),
        ("6.11.0-17-generic", True),
        ("6.12.13", True),
        ("6.12.122+deb12-amd64", False),
        ("6.13.2-arch1", True),
        ("6.14.0", False),
    ],
)
def test_return_probes_are_kept_from_kernels_where_they_crash_containers(release, crashes):
    assert return_probes_crash("x86_64", release) == crashes
    assert not return_probes_crash("aarch64", release)
