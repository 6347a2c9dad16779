"""Python's record layouts against the compiled sensor. Opening it needs no root."""

import ctypes.util
from enum import IntEnum

import pytest

from gpuwarden.sensor import layouts, loader

pytestmark = pytest.mark.skipif(not ctypes.util.find_library("bpf"), reason="needs libbpf")


def mismatches(structs=(), enums=None, architecture=None):
    sensor = loader.open_checked(architecture)
    try:
        return list(sensor.btf().mismatches(structs, enums or {}))
    finally:
        sensor.close()


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_both_architectures_agree_with_python(architecture):
    assert mismatches(layouts.LAYOUTS, layouts.ENUMS, architecture) == []


@pytest.mark.parametrize(
    ("fields", "blamed"),
    [
        ({"device": "Q", "inode": "Q"}, ["file_id.device", "file_id.inode"]),
        ({"inode": "Q", "device": "I"}, ["file_id.device"]),
        ({"inode": "Q"}, ["file_id.device"]),
    ],
)
def test_a_moved_resized_or_missing_field_is_caught(fields, blamed):
    assert mismatches([layouts.Layout("file_id", fields)]) == blamed


def test_a_renumbered_enum_is_caught():
    wrong = IntEnum("Scope", {"TREE": 0, "CGROUP": 2, "NODE": 1})
    assert mismatches(enums={"scope": ("SCOPE_", wrong)}) == ["enum scope"]
