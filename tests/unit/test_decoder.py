import json
import lzma
import struct

import msgspec
import pytest

from gpuwarden.driver import abi
from tests.support import ioctls
from tests.support.analysis import Analysed, ioctl
from tests.unit import calls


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


def test_only_the_table_in_use_is_loaded(monkeypatch):
    unpacked = []
    decompress = lzma.decompress
    monkeypatch.setattr(lzma, "decompress", lambda data: unpacked.append(data) or decompress(data))
    abi._load.cache_clear()
    Analysed([calls.new_client(1), calls.free(1, 1)], driver_version="550.90.07")
    assert unpacked == [(abi.TABLES / "550.90.07.json.xz").read_bytes()]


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


@pytest.mark.parametrize(
    ("size", "flags", "anomaly"), [(20, 0, "wrong_block_size"), (24, 0x4, "serialised")]
)
def test_a_block_that_cannot_have_the_tables_layout_is_not_decoded(size, flags, anomaly):
    argument = ioctls.control_argument(1, ioctls.DEBUG_WRITE, size, pointer=8, flags=flags)
    event = decoded(ioctl(ioctls.CONTROL, argument, block_before=bytes(size)))
    assert ("block" in event.params, event.payload, event.anomalies) == (
        False,
        "partial",
        [anomaly],
    )


@pytest.mark.parametrize(
    ("command", "interface", "route", "privilege"),
    [
        (0x20807F01, "NV20_SUBDEVICE_0", None, None),
        (0x20808159, "NV20_SUBDEVICE_0", "gsp_legacy", "user"),
        (0x2080E601, "NV20_SUBDEVICE_0", "gsp_legacy", "admin"),
        (0x20810108, "NV2081_BINAPI", "binary_api", "user"),
        (0x20820101, "NV2082_BINAPI_PRIVILEGED", "binary_api", "admin"),
        (0x77777F01, "NV7777", None, None),
    ],
)
def test_an_undocumented_control_shows_its_number_and_interface(
    command, interface, route, privilege
):
    event = decoded(ioctl(ioctls.CONTROL, ioctls.control_argument(1, command)))
    assert (event.control, event.control_id) == (None, command)
    assert (event.interface, event.route, event.privilege) == (interface, route, privilege)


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


@pytest.mark.parametrize(
    ("request_", "anomalies"),
    [
        (0xC020462A, []),
        (0xC020002A, ["odd_magic"]),
        (0x0020462A, ["odd_direction"]),
        (0x4020FF2A, ["odd_magic", "odd_direction"]),
    ],
)
def test_an_odd_spelling_is_noted_and_decoded_all_the_same(request_, anomalies):
    event = decoded(ioctl(request_, ioctls.control_argument(1, ioctls.DEBUG_WRITE)))
    assert (event.control, event.anomalies) == ("NV83DE_CTRL_CMD_DEBUG_WRITE_MEMORY", anomalies)


def test_a_wrapped_call_has_the_size_that_the_wrapper_states():
    record = calls.control(1, 2, ioctls.DEBUG_WRITE, bytes(24))
    event = decoded(msgspec.structs.replace(record, request=0xC01046D3, wrapped=True))
    assert (event.name, event.payload, event.anomalies) == ("NV_ESC_RM_CONTROL", "whole", [])


def test_only_the_drivers_own_table_can_call_a_size_wrong():
    record = ioctl(0xC018462A, bytes(24), result=-22)
    assert (decoded(record).anomalies, decoded(record, "610.1").anomalies) == (["wrong_size"], [])


def test_a_block_that_could_not_be_read():
    record = ioctl(ioctls.CONTROL, ioctls.control_argument(1, ioctls.DEBUG_WRITE, 24, pointer=8))
    analysed = Analysed([record])
    assert analysed.events[0].anomalies == ["unreadable_block"]
    assert "block of 1 ioctl could not be read" in analysed.summary.coverage.notes[0]


def test_changed_inputs_are_named_and_outputs_are_not():
    swapped = ioctl(ioctls.CONTROL, ioctls.control_argument(1, 5), ioctls.control_argument(1, 6))
    aimed = calls.alloc(1, 2, 3, 0x83DE, calls.words(0, 1, 9), answer=calls.words(0, 2, 9))
    chosen = ioctl(
        ioctls.ALLOC, ioctls.alloc_argument(1, 0, 0x80), ioctls.alloc_argument(1, 9, 0x80)
    )
    not_a_root = ioctl(ioctls.ALLOC, ioctls.alloc_argument(1, 2, 0), ioctls.alloc_argument(1, 2, 2))
    records = (swapped, aimed, not_a_root, chosen, calls.new_client(5))
    changed = [decoded(record).changed_inputs for record in records]
    assert changed == [["cmd"], ["block.hAppClient"], ["hClass"], [], []]


@pytest.mark.parametrize("version", [*abi.known_versions(), None])
def test_the_heap_union_follows_its_function(version):
    allocation = decoded(calls.heap(1, 2, 2, {44: 9, 88: 4096}), version).params["data"]
    pinning = decoded(calls.heap(1, 2, 27, {40: 9, 72: 4095}), version).params["data"]
    assert (allocation["AllocSize"]["hMemory"], allocation["AllocSize"]["size"]) == (9, 4096)
    assert (pinning["AllocOsDesc"]["hMemory"], pinning["AllocOsDesc"]["limit"]) == (9, 4095)
    assert "data" not in decoded(calls.heap(1, 2, 99, {}), version).params


def test_array_arguments():
    event = decoded(ioctl(0xC00846D4, calls.words(0x3F00, 0x4000)))
    assert event.params == {"items": [{"gpuId": 0x3F00}, {"gpuId": 0x4000}]}
    assert decoded(ioctl(0xC00646D4, bytes(6))).anomalies == ["wrong_size"]


def test_a_name_is_text():
    answer = bytes(4) + b"NVIDIA L4".ljust(128, b"\0")
    record = calls.control(1, 2, ioctls.GET_NAME_STRING, bytes(132), answer=answer)
    assert decoded(record, "535.183.01").results["block"] == {"gpuNameString": "NVIDIA L4"}


def test_the_state_of_a_gpu_is_no_verdict_on_the_call():
    event = decoded(ioctl(0xC00C46D1, bytes(12), calls.words(0, 0, 0x59)))
    assert (event.status, event.outcome, event.results) == (None, "succeeded", {"status": 0x59})


@pytest.mark.parametrize(
    ("command", "size", "secret"),
    [(0xC56F010B, 144, slice(0, 120)), (0x83DE031D, 3208, slice(24, 32))],
    ids=["keys", "register-values"],
)
def test_a_tenants_secrets_are_not_reported(command, size, secret):
    answer = bytearray(size)
    answer[secret] = b"\xab" * (secret.stop - secret.start)
    event = decoded(calls.control(1, 2, command, bytes(size), answer=bytes(answer)))
    assert "block" in event.params
    assert not any(event.results["block"].values())
