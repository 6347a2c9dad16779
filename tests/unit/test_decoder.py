import json
import lzma
import struct

import pytest

from gpuwarden.driver import abi
from tests.support import ioctls
from tests.support.analysis import Analysed, ioctl


def decoded(record, version="580.126.20"):
    return Analysed([record], driver_version=version).events[0]


@pytest.mark.parametrize(
    ("version", "table"),
    [
        ("580.126.20", "580.126.20"),
        ("580.82.07", "580.65.06"),
        ("555.42.02", "555.58.02"),
        ("610.1", "generic"),
        (None, "generic"),
        ("../../x", "generic"),
    ],
)
def test_choice_of_table(version, table):
    assert abi.table_name_for(version) == table
    assert (abi.table_caveat(version) is None) == (version == table)


def test_every_table_has_every_number_of_its_source(data):
    paths = sorted((data / "abi").glob("abi-*.json.xz"))
    assert len(paths) == len(abi.known_versions()) == 26
    for path in paths:
        source = json.loads(lzma.decompress(path.read_bytes()))
        table = abi.abi_for(source["source"]["version"]).table
        assert set(table.controls) == {entry["cmd"] for entry in source["controls"].values()}
        assert set(table.classes) == {entry["id"] for entry in source["classes"].values()}
        admin = {e["cmd"] for e in source["controls"].values() if e["privilege"] == "admin"}
        assert admin == {cmd for cmd, entry in table.controls.items() if entry.privilege == "admin"}


def test_the_tables_stay_under_2_mb():
    assert sum(path.stat().st_size for path in abi.TABLES.iterdir()) < 2_000_000


@pytest.mark.parametrize("version", [*abi.known_versions(), None])
def test_a_debugger_write_is_found_on_every_driver(version):
    before = ioctls.control_argument(1, ioctls.DEBUG_WRITE)
    after = ioctls.control_argument(1, ioctls.DEBUG_WRITE, status=0x1B)
    (finding,) = Analysed([ioctl(ioctls.CONTROL, before, after)], driver_version=version).findings
    assert finding.evidence[0].status == "NV_ERR_INSUFFICIENT_PERMISSIONS"


def test_the_status_of_a_525_allocation_lies_elsewhere():
    argument = struct.pack("<4I2Q2I", 1, 1, 2, 0x80, 0, 0, 0, 0x51)
    assert decoded(ioctl(0xC028462B, argument), "525.147.05").status == "NV_ERR_NO_MEMORY"


def test_a_status_left_by_the_caller_is_not_believed():
    event = decoded(ioctl(ioctls.FREE, ioctls.free_argument(1), result=-22))
    assert (event.status, event.error, event.outcome) == (None, "EINVAL", "failed")


@pytest.mark.parametrize(("size", "flags"), [(20, 0), (24, 0x4)], ids=["wrong-size", "serialised"])
def test_a_block_that_cannot_have_the_tables_layout_is_not_decoded(size, flags):
    argument = ioctls.control_argument(1, ioctls.DEBUG_WRITE, size, pointer=8, flags=flags)
    event = decoded(ioctl(ioctls.CONTROL, argument, block_before=bytes(size)))
    assert ("block" in event.params, event.payload) == (False, "partial")


def test_an_unknown_control_keeps_its_number():
    event = decoded(ioctl(ioctls.CONTROL, ioctls.control_argument(1, 0x20808159)))
    assert (event.control, event.control_id, event.privilege) == (None, 0x20808159, None)


def test_the_status_at_the_end_of_a_long_argument():
    end = struct.pack("<28xI", 0x51)  # rmStatus closes the 9,264 bytes of this command
    record = ioctl(0x21, bytes(256), device="nvidia-uvm", block_after=end)
    assert (decoded(record).status, decoded(record).payload) == ("NV_ERR_NO_MEMORY", "partial")


def test_an_argument_that_a_log_cut_short():
    assert decoded(ioctl(ioctls.FREE, bytes(4), bytes(16))).payload == "partial"


def test_a_uvm_layout_that_changed_is_not_guessed():
    record = ioctl(0x22, struct.pack("<QQI4x", 0x1000, 0x2000, 0), device="nvidia-uvm")
    assert decoded(record).params["length"] == 0x2000
    assert (decoded(record, None).name, decoded(record, None).params) == ("UVM_FREE", None)
