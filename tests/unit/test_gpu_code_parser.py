"""The parser against cuobjdump's listings of the samples, and against their source."""

import hashlib
import re
from collections import Counter

import pytest

from gpuwarden.gpucode import sass
from gpuwarden.gpucode.limits import MIB
from tests.support.gpu_code import (
    CUBIN,
    FATBINS,
    SAMPLES,
    entry,
    images_in,
    packed,
    ptx,
    sample,
    wheel,
)
from tests.support.gpu_images import fatbin

# What the mnemonics in the samples mean, by the instruction set reference of CUDA's binary tools.
MNEMONICS = {
    "float": "FMUL F2F HFMA2",
    "integer": "IADD IADD3 IMAD ISETP LEA VIADD",
    "logic": "LOP3 PRMT",
    "shift": "SHF",
    "rotate": "SHF.W",
    "global_load": "LDG",
    "global_store": "STG",
    "shared_load": "LDS",
    "shared_store": "STS ATOMS LDGSTS",
    "local_load": "LDL",
    "local_store": "STL",
    "generic_store": "ST",
}
DEVICE_FUNCTIONS = ("_Z4fillj", "_Z4peekj")
SCALE = "_ZN6shapes5scaleIfEEvPT_NS_3BoxE"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def cubins_in(name):
    return [image for image in images_in(sample(name)) if image.kind == "cubin"]


@pytest.mark.parametrize("name", FATBINS)
def test_cubins_are_those_that_cuobjdump_extracts(name):
    listed = re.findall(r"^\w{64}", (SAMPLES / f"{name}.cuobjdump").read_text(), re.MULTILINE)
    assert [image.sha256 for image in cubins_in(name)] == listed
    assert {image.fatbin_sha256 for image in cubins_in(name)} == {sha256(sample(name))}


@pytest.mark.parametrize("name", FATBINS)
def test_kernels_and_resources_are_those_that_cuobjdump_lists(name):
    row = re.compile(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)")
    listed = {
        (part.split()[0], kernel): tuple(map(int, usage))
        for part in (SAMPLES / f"{name}.cuobjdump").read_text().split("arch = ")[1:]
        for kernel, *usage in row.findall(part)
        if kernel not in DEVICE_FUNCTIONS
    }
    assert len(listed) >= 14
    if name == "relocatable":
        # cuobjdump gives no stack size before linking, so these come from the source.
        for kernel, size in (("fills_local", 16 * 4), ("forgets_local", 64 * 4)):
            listed["sm_90", kernel] = (listed["sm_90", kernel][0], size, 0)
    assert listed == {
        (image.arch, kernel.name): (kernel.registers, kernel.local_bytes, kernel.shared_bytes)
        for image in cubins_in(name)
        for kernel in image.kernels
    }


def test_instruction_mixes_are_those_of_the_disassembly():
    classes = {name: op for op, names in MNEMONICS.items() for name in names.split()}
    listed = {}
    for line in (SAMPLES / "zstd.mnemonics").read_text().splitlines():
        arch, kernel, *counts = line.split()
        mix = listed[arch.rstrip("af"), kernel] = Counter()
        for mnemonic, count in (each.split("=") for each in counts):
            if mnemonic != "NOP":
                mix[classes.get(mnemonic, "other")] += int(count)
    assert listed == {
        (image.arch.rstrip("af"), kernel.name): kernel.instructions
        for image in cubins_in("zstd")
        for kernel in image.kernels
    }


@pytest.mark.parametrize("predicate", [0x0, 0x7, 0xF])
def test_every_opcode_is_read_as_it_would_be_one_at_a_time(predicate):
    classes = {number: op for op, named in sass.OPERATIONS.items() for number in named.values()}
    for opcode in range(1 << 12):
        start = (predicate << 12 | opcode).to_bytes(2, "little")
        plain, wrapping = (start + b"\x19" * 7 + byte + b"\x19" * 6 for byte in (b"\xf7", b"\x08"))
        function = sass.read_function(plain + wrapping * 2 + start, 120)
        expected = Counter()
        if predicate != 0xF and opcode & 0x1FF != 0x118:
            op = classes.get(opcode & 0x1FF, "other")
            expected.update([op, *["rotate" if opcode == 0x819 else op] * 2])
        assert function.mix == expected, hex(opcode)
        assert function.calls_unknown_code == (predicate != 0xF and opcode in (0x343, 0x344))


@pytest.mark.parametrize("name", FATBINS)
def test_parameters_are_those_of_the_source(name):
    for image in images_in(sample(name)):
        sizes = {kernel.name: kernel.parameters for kernel in image.kernels}
        assert (sizes["reverses"], sizes[SCALE]) == ([8, 1, 8], [8, 20])


def test_compiled_ptx_has_the_arrays_of_the_source():
    (image,) = (image for image in images_in(sample("zstd")) if image.kind == "ptx")
    sizes = {kernel.name: (kernel.shared_bytes, kernel.local_bytes) for kernel in image.kernels}
    assert (image.arch, len(sizes)) == ("sm_80", 14)
    assert (sizes["reverses"], sizes["forgets_local"]) == ((256 * 4, 0), (0, 64 * 4))


def test_ptx_comments_declarations_and_outer_arrays():
    before = """// .entry in_a_comment() { ret; }
        /* .entry in_a_block() { */
        .file 1 ".entry in_a_string() {"
        .shared .align 4 .f32 used[4][0x8], unused[1000];
        .extern .func declared(.param .b32 a);"""
    text = ptx("{ mov.u32 %r1, used; }", parameters=".param .v2 .u16 a", before=before)
    ((kernel,),) = (image.kernels for image in images_in(text))
    assert (kernel.name, kernel.shared_bytes, kernel.parameters) == ("k", 4 * 8 * 4, [4])


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize(("kind", "data"), [("cubin", CUBIN), ("ptx", ptx())], ids=["cubin", "ptx"])
def test_an_image_keeps_its_hash_however_it_is_packed(kind, data, compression):
    (image,) = images_in(packed(data, kind, compression))
    assert (image.kind, image.sha256, image.compression) == (kind, sha256(data), compression)


def test_a_bare_cubin_gives_its_own_target():
    assert [image.arch for image in images_in(CUBIN)] == ["sm_90a"]


def test_link_time_ir_is_opaque():
    (image,) = images_in(fatbin(entry(b"not zstd", "ir", "zstd", 100)))
    assert (image.kind, image.arch, image.kernels) == ("ir", "sm_90", [])


# The file is read a MiB at a time, so some of these split a header.
@pytest.mark.parametrize("offset", [1, 4099, MIB - 30, MIB - 10, MIB - 1, MIB])
@pytest.mark.parametrize(
    ("data", "headers"), [(CUBIN, 0), (packed(CUBIN), 80)], ids=["bare", "fat"]
)
def test_code_is_found_anywhere_in_a_file(offset, data, headers):
    images = images_in(bytes(offset) + data + b"between" + data)
    places = [offset + headers, offset + len(data) + 7 + headers]
    assert [(image.offset, image.sha256) for image in images] == [
        (place, sha256(CUBIN)) for place in places
    ]


def test_the_magic_number_alone_is_no_fatbin():
    assert len(images_in(b"code" + fatbin(bytes(100)) + packed(CUBIN))) == 1


def test_members_of_a_wheel_are_named():
    members = {"a/__init__.py": b"pass", "a/k.ptx": ptx(), "a/é.so": bytes(9) + packed(CUBIN)}
    found = [(image.member, image.kind) for image in images_in(wheel(members))]
    assert found == [("a/k.ptx", "ptx"), ("a/é.so", "cubin")]
