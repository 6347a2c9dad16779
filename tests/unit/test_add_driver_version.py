"""scripts/add-driver-version, on a tiny invented tree in the form of NVIDIA's."""

import json
import lzma
import shutil
import subprocess
import sys

import pytest

from tests.support.needs import ROOT

SDK = "src/common/sdk/nvidia/inc"
UNIX = "src/nvidia/arch/nvalloc/unix"
UVM = "kernel-open/nvidia-uvm"


def method(command, flags, size, function, rights=0):
    return f"""
        /*flags=*/      {flags:#x}u,
        /*accessRight=*/{rights:#x}u,
        /*methodId=*/   {command:#x}u,
        /*paramSize=*/  {size},
        /*pClassInfo=*/ &(__nvoc_class_def_Toy.classInfo),
        /*func=*/       "{function}"
    """


TREE = {
    "version.mk": "NVIDIA_VERSION = 999.1.02\n",
    f"{SDK}/nvtypes.h": """#pragma once
#include <stdint.h>
typedef uint8_t NvU8;
typedef uint32_t NvU32;
typedef uint64_t NvU64;
typedef void *NvP64;
""",
    f"{SDK}/nvos.h": "typedef struct { NvU32 hRoot, hOld; int status; } NVOS00_PARAMETERS;",
    f"{SDK}/nverror.h": "#define TOY_FAULT (31)\n",
    f"{SDK}/nvstatuscodes.h": 'NV_STATUS_CODE(NV_ERR_TOY, 0x0000001B, "Toy")\n',
    f"{SDK}/rs_access.h": "#define RS_ACCESS_NICE 1U\n",
    f"{SDK}/class/cl1234.h": "typedef struct { NvU8 small; NvU64 large; } TOY_ALLOC_PARAMS;",
    f"{SDK}/ctrl/ctrl1234/toy.h": """
#define NV1234_CTRL_CMD_PLAY (0x12340101U)
#define NV1234_CTRL_CMD_PLAY_MOST_TOYS 3
#define NV1234_CTRL_CMD_PLAY_FLAGS_FAST 1:0
typedef NvU8 TOY_ROW[NV1234_CTRL_CMD_PLAY_MOST_TOYS];
typedef struct {
    TOY_ROW grid[2];
    NvP64 buffer;
    struct { NvU32 x; short y; } places[2];
} TOY_PLAY_PARAMS;
#define NV1234_CTRL_CMD_BREAK (NV1234_CTRL_CMD_PLAY + 1)
#define NV1234_CTRL_CMD_HIDE (0x12340103U)
#define NV1234_CTRL_CMD_OLD (0x12340104U)
typedef struct { NvU32 count; } NV1234_CTRL_OLD_PARAMS;
#define NV1234_CTRL_CMD_CLOSED (0x12340105U)
""",
    f"{UNIX}/include/nv_escape.h": "#define NV_ESC_RM_FREE 0x29\n#define NV_ESC_RM_TOY 0x77\n",
    f"{UNIX}/src/escape.c": "case NV_ESC_RM_FREE:",
    "src/nvidia/generated/g_allclasses.h": "#define TOY_A (0x00001234)\n",
    "src/nvidia/generated/g_toy_nvoc.c": "".join(
        [
            method(0x12340101, 0x20, "sizeof(TOY_PLAY_PARAMS)", "toyPlay", rights=2),
            method(0x12340102, 0x4, "0 /* none */", "toyBreak"),
            method(0x12340103, 0x104, "0", "toyHide"),
            method(0x12340109, 0x0, "0", "toySecret"),
        ]
    ),
    # No real version has these bits, so they must come from the tree.
    "src/nvidia/inc/kernel/rmapi/control.h": """
#define RMCTRL_FLAGS_PRIVILEGED 0x004
#define RMCTRL_FLAGS_NON_PRIVILEGED 0x020
#define RMCTRL_FLAGS_INTERNAL 0x100
""",
    "src/nvidia/interface/deprecated/old_control.c": "{ NV1234_CTRL_CMD_OLD, V2_CONVERTER(_OLD) }",
    "src/nvidia/src/kernel/rmapi/resource_list.h": """
RS_ENTRY(
    /* name */ TOY_A, Toy, NV_TRUE,
    /* parents */ RS_LIST(classId(Box), classId(Shelf)),
    RS_REQUIRED(TOY_ALLOC_PARAMS), RS_FREE_PRIORITY_DEFAULT,
    RS_FLAGS_ACQUIRE_GPUS_LOCK |
        RS_FLAGS_ALLOC_PRIVILEGED,
    RS_ACCESS_NONE
)
""",
    f"{UVM}/uvm_linux_ioctl.h": '#include "uvm_ioctl.h"\n#define UVM_DEINITIALIZE 0x30000002\n',
    f"{UVM}/uvm_ioctl.h": """#include <stdint.h>
#define UVM_IOCTL_BASE(i) i
#define UVM_TOY UVM_IOCTL_BASE(34)
typedef struct { uint64_t base; uint32_t rmStatus; } UVM_TOY_PARAMS;
#define UVM_TOOLS_TOY UVM_IOCTL_BASE(56)
#define UVM_RETIRED UVM_IOCTL_BASE(1)
typedef enum { UvmEventTypeToy = 4 } UvmEventType;
""",
    f"{UVM}/uvm.c": "case UVM_DEINITIALIZE: UVM_ROUTE_CMD_STACK_INIT_CHECK(UVM_TOY, toy);",
    f"{UVM}/uvm_tools.c": "UVM_ROUTE_CMD_STACK_NO_INIT_CHECK(UVM_TOOLS_TOY, tools_toy);",
}


def add_version(folder, changes=None):
    for name, text in (TREE | (changes or {})).items():
        if text is not None:
            path = folder / "tree" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    command = [sys.executable, ROOT / "scripts/add-driver-version", folder / "tree", folder]
    return subprocess.run([*command, "--commit", "abc"], capture_output=True, text=True)


def read(path):
    return json.loads(lzma.decompress(path.read_bytes()))


@pytest.fixture(scope="module")
def dump(folder):
    process = add_version(folder)
    assert process.returncode == 0, process.stderr
    return read(folder / "abi-999.1.02.json.xz")


def test_layouts_are_those_of_64_bit_linux(dump):
    play = dump["structs"]["TOY_PLAY_PARAMS"]
    assert play["size"] == 32
    assert [
        (f["name"], f["offset"], f["size"], f["kind"], f.get("dims")) for f in play["fields"]
    ] == [
        ("grid", 0, 6, "u8", [2, 3]),
        ("buffer", 8, 8, "ptr", None),
        ("places", 16, 16, "struct", [2]),
    ]
    place = dump["structs"]["TOY_PLAY_PARAMS.places"]
    assert [(f["offset"], f["kind"]) for f in place["fields"]] == [(0, "u32"), (4, "i16")]


def test_controls_get_their_privilege_from_the_dispatch_tables(dump):
    found = {n: (c["cmd"], c["privilege"], c["params_size"]) for n, c in dump["controls"].items()}
    assert found == {
        "NV1234_CTRL_CMD_PLAY": (0x12340101, "user", 32),
        "NV1234_CTRL_CMD_BREAK": (0x12340102, "admin", 0),
        "NV1234_CTRL_CMD_HIDE": (0x12340103, "internal", 0),
        "NV1234_CTRL_CMD_OLD": (0x12340104, "legacy_shim", 4),
        "NV1234_CTRL_CMD_CLOSED": (0x12340105, "not_in_table", None),
        "UNNAMED_toySecret": (0x12340109, "kernel", 0),
    }
    assert dump["controls"]["NV1234_CTRL_CMD_PLAY"]["access_rights"] == ["NICE"]


def test_escapes_classes_and_uvm_commands(dump):
    found = {name: (e["nr"], e["sizes"], e["handled"]) for name, e in dump["escapes"].items()}
    assert found == {"NV_ESC_RM_FREE": (0x29, [12], True), "NV_ESC_RM_TOY": (0x77, [], False)}
    toy = dump["classes"]["TOY_A"]
    assert (toy["id"], toy["privilege"], toy["params_size"]) == (0x1234, "admin", 16)
    assert toy["parents"] == ["Box", "Shelf"]
    assert {
        n: (c["cmd"], c["node"], c["status_offset"]) for n, c in dump["uvm_ioctls"].items()
    } == {
        "UVM_TOY": (34, "nvidia-uvm", 8),
        "UVM_TOOLS_TOY": (56, "nvidia-uvm-tools", None),
        "UVM_RETIRED": (1, None, None),
        "UVM_DEINITIALIZE": (0x30000002, "nvidia-uvm", None),
    }
    assert (dump["status_codes"], dump["xids"]) == ({"NV_ERR_TOY": 0x1B}, {"TOY_FAULT": 31})
    assert dump["uvm_event_types"] == {"UvmEventTypeToy": 4}


def test_a_table_is_made_from_the_result(dump, folder, tmp_path):
    # That script writes into the checkout that it lies in.
    tables = tmp_path / "src/gpuwarden/driver/tables"
    tables.mkdir(parents=True)
    (tmp_path / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts/make-abi-tables", tmp_path / "scripts")
    subprocess.run([sys.executable, script, folder], check=True)
    table = read(tables / "999.1.02.json.xz")
    assert table["source"] == "NVIDIA/open-gpu-kernel-modules 999.1.02 abc"
    name, privilege, layouts = table["controls"][str(0x12340101)]
    assert (name, privilege, list(layouts)) == ("NV1234_CTRL_CMD_PLAY", "user", ["32"])


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"version.mk": None}, "has no version.mk"),
        ({f"{SDK}/nvos.h": "typedef Missing X;"}, "nvos.h:1: unknown type name"),
        ({f"{SDK}/nvos.h": ""}, "the argument of NV_ESC_RM_FREE has changed"),
        ({f"{UNIX}/src/escape.c": "case NV_ESC_RM_TOY:"}, "NV_ESC_RM_TOY is new"),
        ({"src/nvidia/generated/g_toy_nvoc.c": ""}, "not in a form that this script knows"),
    ],
)
def test_a_tree_that_is_not_understood_gives_no_table(tmp_path, changes, complaint):
    process = add_version(tmp_path, changes)
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert complaint in process.stderr
    assert not list(tmp_path.glob("*.xz"))
