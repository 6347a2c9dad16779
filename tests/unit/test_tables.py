"""Every table against the dump that it was made from, and against gVisor's list."""

import json
import lzma
import math
import random
import struct
from collections import defaultdict

import pytest

from gpuwarden.driver import abi, numbers
from gpuwarden.driver.decoder import Decoder
from gpuwarden.model.identity import Actor, Process
from gpuwarden.model.records import Ioctl
from tests.unit import calls
from tests.unit.calls import Node, client_of

NOISE = random.Random(4).randbytes(16384)
SECRET = {"regValueHi", "regValueLo", "encryptIv", "decryptIv", "hmacNonce", "kmb", "updatedKmb"}
LEVELS = ("user", "admin", "kernel", "internal")


def load_dump(data, version):
    return json.loads(lzma.decompress((data / f"abi/abi-{version}.json.xz").read_bytes()))


def assert_same(dump, name, decoded, data, start=0):
    """Each field that begins in `data` is there, and holds the bytes at the dump's offset."""
    for field in dump["structs"][name].get("fields", ()):
        at, kind = start + field["offset"], field["kind"]
        size = field["size"] // math.prod(field.get("dims", ()))
        if at + size > len(data) or field["name"] in SECRET:
            continue
        if name.endswith("_with_fd") and kind == "struct":
            assert_same(dump, field["type"], decoded, data, at)
            continue
        if field["type"] == "NVOS32_PARAMETERS.data":  # noise selects no member
            continue
        value = decoded[field["name"]]
        if isinstance(value, list):
            at, value = at + size * (len(value) - 1), value[-1]
        if isinstance(value, dict):
            assert_same(dump, field["type"], value, data, at)
        elif isinstance(value, int):
            assert value == int.from_bytes(data[at : at + size], "little", signed=kind[0] == "i")
        elif kind != "char" and field["name"] != "gpuNameString":
            assert value == data[at : at + field["size"]].hex()


@pytest.mark.parametrize("version", abi.known_versions())
def test_every_operation_decodes_as_its_dump_says(data, version):
    dump, decoder = load_dump(data, version), Decoder(abi.abi_for(version), is_exact=True)

    def decode(record):
        return decoder.decode(record, Actor(Process(), None))

    def check_block(event, entry, block):
        if entry.get("privilege") in LEVELS and not event.route:
            assert event.privilege == entry["privilege"]
        if block:
            assert_same(dump, entry["params"], event.params["block"], block[:512])

    for name, entry in dump["controls"].items():
        block = NOISE[: entry.get("params_size") or 0]
        pointer_and_size = struct.pack("<QI", bool(block), entry.get("params_size") or 0)
        argument = calls.words(1, 2, entry["cmd"], 0) + pointer_and_size + bytes(4)
        event = decode(calls.record(0xC020462A, argument, block=block))
        if event.control == name or name.startswith("UNNAMED_"):
            check_block(event, entry, block)
        else:
            assert dump["controls"][event.control]["cmd"] == entry["cmd"]  # an alias
    for name, entry in dump["classes"].items():
        block = NOISE[: entry.get("params_size") or 0]
        argument = calls.words(1, 2, 3, entry["id"], 8, 0, 0, 0)
        event = decode(calls.record(0xC020462B, argument, block=block))
        assert dump["classes"][event.class_]["id"] == entry["id"]
        if event.class_ == name:
            check_block(event, entry, block)
    for name, entry in dump["escapes"].items():
        for layout, size in zip(entry["structs"], entry["sizes"], strict=True):
            event = decode(Ioctl(0, 1, "nvidiactl", 0, entry["nr"], size, 0, NOISE[:size]))
            fields = event.params["items"][0] if entry.get("array") else event.params
            assert event.name == name
            if entry["handled"] and not {"hClass", "cmd"} & set(fields):
                assert event.privilege == ("admin" if entry["nr"] in (0x5F, 0xD8) else "user")
            assert_same(dump, layout, fields, NOISE[:size])
    for name, entry in dump["uvm_ioctls"].items():
        if entry["node"] and entry["params"]:
            argument, at = NOISE[: entry["params_size"]], entry["status_offset"]
            event = decode(calls.uvm(entry["cmd"], argument))
            assert (event.name, calls.words(event.status_id)) == (name, argument[at : at + 4])
            assert_same(dump, entry["params"], event.params, argument[:256])
            assert event.privilege == "user"


@pytest.mark.parametrize(
    ("version", "size", "addresses_at"), [("525.147.05", 552, 32), ("535.104.05", 560, 40)]
)
def test_the_numa_escape_that_old_dumps_lack(version, size, addresses_at):
    """Sizes and offsets are those of nv_ioctl_numa_info_t in each version's nv-ioctl-numa.h."""
    argument = (bytes(addresses_at) + struct.pack("<Q", 77)).ljust(size, b"\0")
    record = Ioctl(0, 1, "nvidia0", 0, 0xD7, size, 0, argument)
    event = Decoder(abi.abi_for(version), is_exact=True).decode(record, Actor(Process(), None))
    assert event.name == "NV_ESC_NUMA_INFO"
    assert event.params["offline_addresses"]["addresses"][0] == 77


def test_the_numbers_that_the_layer_knows_keep_their_meaning_in_every_table():
    """NVIDIA does give some numbers out again."""
    names = defaultdict(set)
    for version in abi.known_versions():
        table = abi.abi_for(version).table
        for group, section in (
            (numbers.Escape, table.escapes),
            (numbers.Class, table.classes),
            (numbers.Control, table.controls),
            (numbers.Uvm, table.uvm),
        ):
            for ours, number in vars(group).items():
                if ours.isupper() and isinstance(number, int):
                    names[group.__name__, ours] |= (
                        {section[number].name} if number in section else set()
                    )
    assert {ours: theirs for ours, theirs in names.items() if len(theirs) != 1} == {}


@pytest.mark.parametrize("status", [0, 0x56], ids=["granted", "not-supported"])
@pytest.mark.parametrize("version", ["580.65.06", "535.183.01", "595.45.04", None])
def test_all_that_gvisor_allows_by_default_is_silent(data, version, status):
    allowed = json.loads((data / "abi/nvproxy-allowlist-580.json").read_text())
    dump = load_dump(data, "580.65.06")

    def by_default(section):
        entries = allowed[section].values()
        return [e["number"] for e in entries if {"compute", "utility"} & set(e["capabilities"])]

    def zeros(section, key, number):
        sizes = (e.get("params_size") for e in dump[section].values() if e[key] == number)
        return bytes(next(filter(None, sizes), 0))

    node = Node(version)
    node.start(node.process("neighbour"))
    tenant = node.start(node.process("tenant"))
    client, parent = client_of(tenant), calls.SUBDEVICE
    sizes = {entry["nr"]: max(entry["sizes"], default=4) for entry in dump["escapes"].values()}
    stream = [
        calls.record(0xC0004600 | sizes[n] << 16 | n, bytes(sizes[n]))
        for n in by_default("escapes")
    ]
    stream += [calls.uvm(n, zeros("uvm_ioctls", "cmd", n)) for n in by_default("uvm_ioctls")]
    stream += [
        calls.control(client, parent, n, zeros("controls", "cmd", n), status=status)
        for n in by_default("controls")
    ]
    stream += [
        calls.alloc(client, parent, 0x100 + n, n, zeros("classes", "id", n), status=status)
        for n in by_default("classes")
    ]
    assert len(stream) == 19 + 30 + 136 + 45
    stream += [calls.alloc_memory(client, parent, n, n) for n in (0x3E, 0x3F, 0x40, 0x71)]
    passed_through = [*range(0x20808000, 0x2080C000, 61), *range(0x20810100, 0x20810200)]
    stream += [calls.control(client, parent, n, status=status) for n in passed_through]
    node.send(tenant, *stream)
    assert node.verdicts() == []
