"""The static signals, on compiled samples and their benign twins."""

import re
import struct

import pytest

from tests.support.gpu_code import CUBIN, FATBINS, SAMPLES, entry, images_in, packed, ptx, sample
from tests.support.gpu_images import fatbin

EXPECTED = {
    kernel: signals.split()
    for kernel, signals in re.findall(r"// expect (\w+):(.*)", (SAMPLES / "samples.cu").read_text())
}
READ = "ld.shared.u32 %r1, [%r2];"
WRITE = "st.shared.u32 [%r2], %r1;"
ROTATE = "shf.l.wrap.b32 %r1, %r2, %r2, 7; xor.b32 %r2, %r1, %r3;"


@pytest.mark.parametrize("name", FATBINS)
def test_each_sample_raises_what_its_source_says(name):
    images = [image for image in images_in(sample(name)) if image.arch != "sm_60"]
    assert images
    for image in images:
        assert {kernel.name: kernel.signals for kernel in image.kernels} == EXPECTED, image.arch
        assert all(kernel.analysed for kernel in image.kernels)


def test_an_unknown_encoding_is_not_judged():
    (image,) = (image for image in images_in(sample("old-lz4")) if image.arch == "sm_60")
    assert {kernel.name for kernel in image.kernels} == EXPECTED.keys()
    assert not any(kernel.analysed or kernel.signals for kernel in image.kernels)


def signals(body, before=""):
    (image,) = images_in(ptx(body, before=before))
    return image.kernels[0].signals


@pytest.mark.parametrize(
    "writer",
    [
        "st.volatile.shared::cta.u32 [%r2], %r1;",
        "@%p1 red.shared.add.u32 [%r2], 1;",
        "st.u32 [%rd1], %r1;",
        "stmatrix.sync.aligned.m8n8.x1.b16 [%r2], {%r1};",
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%r2], [%rd1], 16, [b];",
        "call.uni elsewhere, ();",
    ],
)
def test_any_possible_writer_clears_a_shared_read(writer):
    assert signals(writer + READ) == []


@pytest.mark.parametrize(
    "other",
    [
        "// st.shared.u32 [%r2], %r1;\n",
        "st.global.u32 [%rd1], %r1;",
        "st.local.u32 [%rd1], %r1;",
        "cp.async.bulk.global.shared::cta.bulk_group [%rd1], [%r2], 16;",
    ],
)
def test_other_stores_do_not(other):
    assert signals(other + READ) == ["unwritten-shared-read"]


def build(target, body, name="k"):
    return ptx(body, name).replace(b"sm_80", target.encode())


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (build("sm_90a", WRITE + READ), []),
        (build("sm_100", WRITE + READ), []),
        (build("sm_90", WRITE + READ, "another"), ["unwritten-shared-read"]),
        (build("sm_80", WRITE + READ), ["unwritten-shared-read"]),
        (build("sm_75", WRITE + READ), ["unwritten-shared-read"]),
        (build("sm_90", "st.u32 [%rd1], %r1;" + READ), ["unwritten-shared-read"]),
        (build("sm_90", ""), ["unwritten-shared-read"]),
    ],
    ids=["newer", "much newer", "another kernel", "same", "older", "generic store", "empty"],
)
def test_a_build_is_a_stub_if_a_newer_one_has_the_writer(other, expected):
    images = images_in(fatbin(entry(build("sm_80", READ), "ptx") + entry(other, "ptx")))
    assert images[0].kernels[0].signals == expected


def test_a_writer_in_another_fatbin_clears_nothing():
    builds = (build("sm_80", READ), build("sm_90", WRITE))
    reader, _ = images_in(b"".join(packed(each, "ptx") for each in builds))
    assert reader.kernels[0].signals == ["unwritten-shared-read"]


# In cuobjdump's listing of forgets_local, LDL is at 0x60 and STG at 0x90. It calls kind 1
# "SpillRefill".
@pytest.mark.parametrize(
    ("kind", "offset", "is_cleared"),
    [(1, 0x60, True), (2, 0x60, False), (1, 0x90, False), (1, 0x61, False), (1, 1 << 31, False)],
)
def test_the_refill_of_a_spilled_register_is_no_read(kind, offset, is_cleared):
    parameter_bank = bytes.fromhex("040a0800 32000000 10020c00")
    assert CUBIN.count(parameter_bank) == 1
    (image,) = images_in(
        CUBIN.replace(parameter_bank, struct.pack("<BBHII", 4, 0x55, 8, kind, offset))
    )
    (kernel,) = (kernel for kernel in image.kernels if kernel.name == "forgets_local")
    assert kernel.instructions["local_load"] == 1
    assert kernel.signals == ([] if is_cleared else ["unwritten-local-read"])


def test_recursive_functions_are_followed_once():
    before = f".func a() {{ call b; }} .func b() {{ {READ} call a; }}"
    assert signals("call a;", before) == ["unwritten-shared-read"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (ROTATE * 100, ["hash-rounds"]),
        (ROTATE * 20, []),
        (ROTATE * 100 + "fma.rn.f32 %f1, %f1, %f2, %f3;" * 50, []),
        (ROTATE * 100 + "st.global.u32 [%rd1], %r1;" * 20, []),
        (ROTATE * 100 + "add.u32 %r1, %r1, %r2;" * 2000, []),
    ],
    ids=["rounds", "few", "floating point", "kept", "a small part"],
)
def test_what_counts_as_hash_rounds(body, expected):
    assert signals(body) == expected
