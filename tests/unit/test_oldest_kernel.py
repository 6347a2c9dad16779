"""The compiled sensor uses nothing newer than Linux 5.15, unless it can do without.

This reads instructions, and plays the refusals that 5.15.135 gives. No real 5.15 runs here.
"""

import errno
import functools
import re
import struct
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest
from elftools.elf.elffile import ELFFile

from gpuwarden.sensor import attach, enforcer, loader
from gpuwarden.sensor.layouts import Scope
from gpuwarden.sensor.objects import BpfObject
from gpuwarden.session.enforcement import caveats
from tests.support.needs import ROOT

# From include/uapi/linux/bpf.h of 5.15.
LAST_HELPER = 175  # bpf_task_pt_regs
LAST_MAP_TYPE = 29  # BPF_MAP_TYPE_TASK_STORAGE
OLD_SECTIONS = {
    *("tp_btf", "raw_tp", "tracepoint", "tp", "kprobe", "kretprobe", "uprobe", "uretprobe"),
    *("fentry", "fexit", "fmod_ret", "lsm", "lsm.s", "iter"),
}
# Add to this only with a fallback, and with its line in docs/support.md.
WITH_FALLBACK = {
    "helper 180": "bpf_find_vma, of 5.17, is behind HAS_FIND_VMA",
    "uprobe.s": "the loader tries a plain uprobe next, before 6.0",
}
CALL, LOAD_64 = 0x85, 0x18


class Instruction(NamedTuple):
    opcode: int
    registers: int
    offset: int
    immediate: int


def is_of_version_4(one):
    """The instructions that Linux 6.6 and later added."""
    kind, operation, mode = one.opcode & 7, one.opcode & 0xF0, one.opcode & 0xE0
    return (
        (kind in (4, 7) and one.offset != 0)  # signed division, sign-extending move
        or one.opcode in (0xD7, 0x06, 0xE5)  # bswap, the long jump, may_goto
        or (kind == 1 and mode == 0x80)  # sign-extending load
        or (kind == 3 and operation >= 0xC0 and one.immediate >= 0x100)  # acquire, release
    )


def programs_in(elf):
    """Each program's section, and its instructions with those of all that it calls."""
    symbols = list(elf.get_section_by_name(".symtab").iter_symbols())
    functions = {
        (symbol["st_shndx"], symbol["st_value"]): symbol
        for symbol in symbols
        if symbol["st_info"]["type"] == "STT_FUNC"
    }
    targets = defaultdict(dict)
    for table in elf.iter_sections("SHT_REL"):
        if elf.get_section(table["sh_info"])["sh_flags"] & 4:  # executable
            for entry in table.iter_relocations():
                targets[table["sh_info"]][entry["r_offset"]] = symbols[entry["r_info_sym"]]

    @functools.cache
    def reachable(section, start):
        code = elf.get_section(section).data()[start:][: functions[section, start]["st_size"]]
        found = set()
        for index, fields in enumerate(struct.iter_unpack("<BBhi", code)):
            one, at = Instruction(*fields), start + 8 * index
            found.add(one)
            target = targets[section].get(at)
            home, base = (target["st_shndx"], target["st_value"]) if target else (section, at)
            assert home != "SHN_UNDEF", f"{target.name} is a kfunc or a kernel symbol"
            if one.opcode == CALL and one.registers:
                found |= reachable(home, base + 8 * (one.immediate + 1))
            elif one.opcode == LOAD_64 and target and (home, base + one.immediate) in functions:
                found |= reachable(home, base + one.immediate)  # a callback
        return found

    return {
        symbol.name: (elf.get_section(section).name, reachable(section, start))
        for (section, start), symbol in functions.items()
        if elf.get_section(section).name != ".text"
    }


@pytest.fixture(scope="module", params=["x86_64", "aarch64"])
def newer_features(request):
    """For each program, what it uses that 5.15 lacks."""
    with Path(loader.__file__).with_name(f"{request.param}.bpf.o").open("rb") as file:
        programs = programs_in(ELFFile(file))
    return {
        name: ({section} if section.partition("/")[0] not in OLD_SECTIONS else set())
        | {
            f"helper {one.immediate}"
            for one in code
            if (one.opcode, one.registers) == (CALL, 0) and one.immediate > LAST_HELPER
        }
        | {f"opcode {one.opcode:#x}" for one in code if is_of_version_4(one)}
        for name, (section, code) in programs.items()
    }


def test_only_features_with_a_fallback_are_newer(newer_features):
    assert set().union(*newer_features.values()) == set(WITH_FALLBACK), newer_features


def test_each_sleepable_uprobe_has_a_plain_twin(newer_features):
    sleepable = [name for name, features in newer_features.items() if "uprobe.s" in features]
    assert sleepable
    for name in sleepable:
        assert "uprobe.s" not in newer_features[f"{name}_resident"]


def test_every_map_type_is_old():
    sources = "".join(path.read_text() for path in (ROOT / "bpf").glob("*.[ch]"))
    assert max(map(int, re.findall(r"BPF_MAP_TYPE_\w+ = (\d+)", sources))) <= LAST_MAP_TYPE


# "security_path_chown arg1 type STRUCT is unsupported", and no uprobe may sleep.
REFUSED_BY_5_15 = {"on_chown", "lsm_path_chown", "fmod_ret_path_chown", "on_module_load"}


@pytest.mark.parametrize("mode", ["lsm", "fmod_ret"])
def test_its_refusal_of_the_chown_hook_costs_no_other(monkeypatch, mode):
    class StandIn(BpfObject):
        def __init__(self, path):
            super().__init__(path)
            self.wanted = set(self.programs())

        def leave_out(self, program):
            self.wanted.remove(program)

        def load(self):
            if self.wanted & REFUSED_BY_5_15:
                raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(loader, "BpfObject", StandIn)
    guards = [f"{mode}_{guard}" for guard in (*enforcer.GUARDS, *enforcer.PATH_GUARDS)]

    loaded = loader.load_with(Scope.TREE, True, guards)
    loaded.object.close()

    assert {*loader.SECURITY_PROGRAMS, *guards} - loaded.object.wanted == {
        "on_chown",
        f"{mode}_path_chown",
    }
    (caveat,) = caveats(enforcer.Way(mode, tuple(guards)).without(loaded.left_out))
    assert "chown is reported, but not denied" in caveat


@pytest.mark.parametrize(
    ("last_helper", "notes"), [("BPF_FUNC_task_pt_regs", 1), ("BPF_FUNC_find_vma", 0)]
)
def test_a_kernel_without_find_vma_is_said_to_miss_mprotect(
    monkeypatch, tmp_path, last_helper, notes
):
    (tmp_path / "btf").write_text(f"\0find_vma\0{last_helper}\0__BPF_FUNC_MAX_ID\0")
    monkeypatch.setattr(loader, "KERNEL_BTF", tmp_path / "btf")
    assert ["mprotect" in gap.note for gap in attach.kernel_gaps()] == [True] * notes
