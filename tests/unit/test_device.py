"""The device layer, and the queue in front of the parser."""

import ctypes
import hashlib
import mmap
import os
import select
import shutil
import subprocess

import pytest

from gpuwarden.device import modules
from gpuwarden.gpucode import client
from gpuwarden.gpucode.client import ImageParser
from gpuwarden.host.libcuda_calls import Action
from gpuwarden.model import records
from gpuwarden.model.records import GpuCode, ImageParsed, ModuleLoad
from gpuwarden.sensor import provenance
from gpuwarden.sensor.layouts import LOAD
from gpuwarden.sensor.modules import ModuleImages
from gpuwarden.sensor.provenance import Sources
from gpuwarden.sensor.read_time import ReadTime
from gpuwarden.sensor.uprobes import Probe, return_probes_crash
from tests.support import cli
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


def test_eight_ranks_that_each_load_a_burst_all_get_their_kernels():
    hashes = [str(number) for number in range(2500)]
    stream = [load(each, pid, awaits_code=True) for each in hashes for pid in range(1, 9)]
    events = Analysed([*stream, *(ImageParsed(code(each)) for each in hashes)]).events
    assert [event.kernels for event in events] == [[f"kernel_{each.sha256}"] for each in stream]


def test_loads_that_cannot_all_wait_are_reported_with_a_note(monkeypatch):
    monkeypatch.setattr(modules, "WAITING_BYTES", 3 * modules.LOAD_BYTES)
    stream = [load(each, awaits_code=True) for each in "abcde"]
    result = Analysed([*stream, *(ImageParsed(code(each)) for each in "abcde")])
    assert [bool(event.kernels) for event in result.events] == [False, False, True, True, True]
    assert "waiting for the parser: 2" in result.summary.coverage.notes[-1]


def submit(parser, name, tenant):
    image = ptx(name=name)
    return parser.submit(hashlib.sha256(image).hexdigest(), image, tenant)


def drained(parser):
    summaries = []
    while parser.pending:
        select.select([parser], [], [])
        summaries += parser.poll()
    return [next(iter(summary.kernels), None) for summary in summaries]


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


class MappedLibrary:
    """Images in a file that this process maps, of which the kernel copied nothing."""

    def __init__(self, path):
        self.names = [f"k_{number:02}" for number in range(40)]
        path.write_bytes(b"".join(ptx(name=name) + b"\0" for name in self.names))
        with open(path, "rb") as file:
            self.memory = mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE)

    def load_all(self, images):
        pid, size = os.getpid(), len(self.memory)
        probe = Probe("libcuda.so.1", "cuLibraryLoadData", Action.LOAD_IMAGE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        addresses = range(start, start + size, size // len(self.names))
        samples = (LOAD.pack(1, pid, 0, address, 0, pid) for address in addresses)
        return [load for each in samples for load in images.module_load(each, 1, probe, "tenant")]


@pytest.fixture
def library(tmp_path):
    return MappedLibrary(tmp_path / "library")


@pytest.fixture
def images():
    made = ModuleImages()
    with made.parser:
        yield made


def test_a_library_that_outweighs_the_queue_is_read_again_in_its_turn(monkeypatch, library, images):
    monkeypatch.setattr(client, "QUEUE_BYTES", 32 * len(ptx(name="k_00")))
    with images.parser._changed:
        library.load_all(images)
        assert submit(images.parser, "jit0", "tenant") is None
        library.memory[library.memory.find(b"k_30")] = ord("x")
    assert drained(images.parser) == [*library.names[:30], None, *library.names[31:], "jit0"]
    assert images.parser.dropped == 1


def load_with_no_time_to_spare(library, images):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpuwarden.sensor.read_time.RESERVED_SECONDS", 1000)
        assert library.load_all(images) == list(images.catch_up()) == []


def caught_up(images, count):
    loads = []
    cli.wait_until(lambda: loads.extend(images.catch_up()) or len(loads) >= count)
    return loads


def test_a_library_that_takes_too_long_to_read_at_once_is_read_later(library, images):
    load_with_no_time_to_spare(library, images)
    expected = [hashlib.sha256(ptx(name=name)).hexdigest() for name in library.names]
    assert [load.sha256 for load in caught_up(images, 40)] == expected
    assert (drained(images.parser), images.unread) == (library.names, 0)


def test_what_is_mapped_in_a_librarys_place_is_not_taken_for_it(
    monkeypatch, tmp_path, library, images
):
    monkeypatch.setattr(provenance, "MAPS_SECONDS", 0)
    load_with_no_time_to_spare(library, images)
    (tmp_path / "library").rename(tmp_path / "another")
    assert {(load.sha256, load.reason) for load in caught_up(images, 40)} == {
        (None, "the image changed before it could be read")
    }
    assert images.unread == 40


def test_loads_that_were_never_read_are_reported_and_counted(library, images):
    load_with_no_time_to_spare(library, images)
    assert [load.sha256 for load in images.abandon(os.getpid())] == [None] * 40
    assert (images.unread, list(images.abandon_all())) == (40, [])


def test_an_image_whose_process_ends_before_it_is_read_is_counted(images):
    with subprocess.Popen(["true"]) as ended:
        sample = LOAD.pack(1, ended.pid, 0, 4096, 0, ended.pid)
    probe = Probe("libcuda.so.1", "cuLibraryLoadData", Action.LOAD_IMAGE)
    (load,) = images.module_load(sample, 1, probe, "tenant")
    assert (load.sha256, images.unread) == (None, 1)


def test_provenance_from_proc_as_on_linux_5_15(tmp_path):
    path = shutil.copy(__file__, tmp_path / "a file")
    sources = Sources(ReadTime())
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
            fresh = Sources(ReadTime())
            assert fresh.of(os.getpid(), 0, address, "tenant") == expected
    os.close(memory)
    assert sources.of(os.getpid(), 0, 8, "tenant") == ("unknown", None)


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
