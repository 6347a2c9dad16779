"""Learning profiles, and judging by them."""

import gzip
import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gpuwarden.model import records
from gpuwarden.profiles.code import Code
from gpuwarden.profiles.images import Profiles
from gpuwarden.profiles.kernels import family, plain_name
from gpuwarden.profiles.patterns import Patterns, literal
from gpuwarden.profiles.profile import Profile
from gpuwarden.profiles.reading import DEFAULT, read_profiles
from gpuwarden.sources.detect import open_records
from tests.support.profiles import drift, judged, learnt, parsed
from tests.unit import calls

RECORDINGS = (
    *("cu_init", "cu_ctx_create", "cu_ctx_destroy", "cu_launch_null", "cu_mem_alloc", "matmul"),
)
CLIENT = 0xC1D00001
READ_MEMORY, WRITE_MEMORY, SET_COMPUTE_MODE = 0x83DE0315, 0x83DE0316, 0x20800130
# The channel, compute, copy and doorbell classes of each, from NVIDIA's class headers.
GENERATIONS = {
    "turing": (0xC46F, 0xC5C0, 0xC5B5, 0xC461),
    "ampere": (0xC56F, 0xC6C0, 0xC6B5, 0xC561),
    "hopper": (0xC86F, 0xCBC0, 0xC8B5, 0xC661),
    "blackwell": (0xC96F, 0xCDC0, 0xC9B5, 0xC761),
    "beyond the tables": (0xD26F, 0xD3C0, 0xD2B5, 0xD161),
}


def workload(*stream, image="team/train:1", role="workload"):
    start = [
        records.RuntimeStart(1, "create", "tenant", image=image),
        records.ProcessInfo(1, "python", role=role, start_id=1),
    ]
    return start + [replace(record, pid=1) for record in stream]


def control(command):
    return calls.control(CLIENT, calls.SUBDEVICE, command)


def allocations(*classes):
    return [calls.alloc(CLIENT, calls.DEVICE, 0x100 + n, n) for n in classes]


def sha256(content):
    return hashlib.sha256(content.encode()).hexdigest()


def module(content, *kernels, source=None, format="cubin", count=None):
    code = records.GpuCode(sha256(content), ("sm_80",), kernels, count or len(kernels))
    where = {"provenance": "file" if source else "anonymous", "source": source}
    return records.ModuleLoad(
        0, 1, "cuModuleLoadData", "libcuda.so", code.sha256, format=format, code=code, **where
    )


@pytest.fixture(scope="module")
def recordings(data):
    folder = data / "recordings/ioctl-payload"
    return {name: list(open_records(folder / f"{name}.jsonl.gz")) for name in RECORDINGS}


@pytest.mark.parametrize("teacher", RECORDINGS)
def test_one_real_recording_teaches_enough_for_the_others_and_no_more(recordings, teacher):
    profiles = learnt(recordings[teacher], "555.42.02")
    for stream in recordings.values():
        assert judged(profiles, stream, "555.42.02").findings == []
    added = [control(READ_MEMORY), module("other", "search")]
    findings = judged(profiles, [*recordings["matmul"], *added], "555.42.02").findings
    assert [(finding.rule, finding.evidence[0].item) for finding in findings] == [
        ("profile-driver-drift", "NV83DE_CTRL_CMD_DEBUG_READ_MEMORY"),
        ("profile-module-drift", sha256("other")),
    ]


@pytest.mark.parametrize("version", ["535.183.01", "595.45.04", None])
def test_a_profile_holds_under_another_drivers_names(recordings, version):
    assert drift(learnt(recordings["cu_init"], "555.42.02"), recordings["matmul"], version) == []


def test_a_real_strace_log_teaches_what_it_can(data, recordings):
    profiles = learnt(open_records(data / "recordings/strace/cu_init.strace"), None)
    assert drift(profiles, recordings["matmul"], None) == []


def test_the_default_takes_what_gvisor_allows_by_default_but_core_dumps(data):
    allowed = json.loads((data / "abi/nvproxy-allowlist-580.json").read_text())
    numbers = {
        section: [e["number"] for e in allowed[section].values() if "compute" in e["capabilities"]]
        for section in ("escapes", "uvm_ioctls", "controls", "classes")
    }
    stream = [*map(control, numbers["controls"]), *allocations(*numbers["classes"])]
    stream += [calls.uvm(number, bytes(64)) for number in numbers["uvm_ioctls"]]
    others = set(numbers["escapes"]) - {0x27, 0x2A, 0x2B}
    stream += [calls.record(0xC0044600 | number, bytes(4)) for number in others]
    steps = ("SET_MODE_MMU_DEBUG", "READ_MEMORY", "SUSPEND_CONTEXT", "RESUME_CONTEXT")
    assert set(drift(read_profiles(DEFAULT), workload(*stream), "580.65.06")) == {
        f"NV83DE_CTRL_CMD_DEBUG_{step}" for step in (*steps, "SET_MODE_ERRBAR_DEBUG")
    }


def test_the_default_refuses_what_is_dangerous():
    controls = (WRITE_MEMORY, 0x83DE031D, 0x20800122, SET_COMPUTE_MODE, 0x2080C001, 0x12345678)
    stream = [*map(control, controls), *allocations(0xB2CC, 0x90CE, 0x3F, 0x81, 0x2082, 0xC640)]
    stream += [calls.uvm(62, bytes(40)), calls.record(0xC004464D, bytes(4))]
    assert len(drift(read_profiles(DEFAULT), workload(*stream))) == len(stream)


@pytest.mark.parametrize("generation", GENERATIONS)
def test_roles_hold_across_gpu_generations(generation):
    profiles = learnt(workload(*allocations(*GENERATIONS["turing"])))
    assert drift(profiles, workload(*allocations(*GENERATIONS[generation]))) == []
    assert drift(profiles, workload(*allocations(0xCB97))) == ["HOPPER_A"]


def test_what_has_no_role_is_learnt_one_by_one():
    stream = workload(control(SET_COMPUTE_MODE), control(0x2080C001))
    (profile,) = learnt(stream)
    assert profile.driver.operations == {
        "NV2080_CTRL_CMD_GPU_SET_COMPUTE_MODE_RULES",
        "control 0x2080c001",
    }
    assert drift([profile], stream + workload(control(0x2080C002))) == ["control 0x2080c002"]


def test_what_cannot_be_read_is_neither_learnt_nor_passed():
    hidden = replace(control(WRITE_MEMORY), before=None, after=None)
    stream = workload(hidden, replace(module("x"), sha256=None, code=None))
    rules = [finding.rule for finding in judged(learnt(stream), stream).findings]
    assert [rule for rule in rules if rule.startswith("profile")] == ["profile-cannot-judge"] * 2


def test_a_library_is_trusted_for_modules_that_it_had_not_loaded_yet():
    torch = "/opt/torch/libtorch_cuda.so"
    profiles = learnt(workload(module("add", "add", source=torch, format="fatbin")))
    later = [module("mul", "mul", source=torch), module("mul", "mul", source="/opt/other.so")]
    assert drift(profiles, workload(*later)) == [sha256("mul")]


@pytest.mark.parametrize(
    ("seen", "code", "accepted"),
    [
        ([module("a", "triton_poi_fused_0")], Code.AUTO, "triton_poi_fused_7"),
        ([module("a", "attention"), module("b", "attention")], Code.AUTO, "attention"),
        ([module("a", "attention")], Code.NAMES, "attention"),
        ([module("a", "attention")], Code.AUTO, None),
        ([module("a", "attention", source="/tmp/build/x.so")], Code.AUTO, None),
        ([module("a", "attention", source="/lib/x.so")], Code.HASHES, None),
        ([module("a", "triton_poi_fused_0")], Code.HASHES, None),
    ],
)
def test_jit_code(seen, code, accepted):
    profiles = learnt(workload(*seen), code=code)
    assert drift(profiles, workload(*seen)) == []
    name = accepted or seen[0].code.kernels[0]
    recompiled = module("new", name, source=seen[0].source)
    assert drift(profiles, workload(recompiled)) == ([] if accepted else [sha256("new")])
    smuggling = [module("1", name, "search"), module("2", name, count=2), module("3")]
    assert drift(profiles, workload(*smuggling)) == [sha256(n) for n in "123"]


@pytest.mark.parametrize(
    ("name", "plain", "pattern"),
    [
        ("_ZN2at6native18elementwise_kernelILi4EEEvi", "at::native::elementwise_kernel", "at::*"),
        ("_ZN45_GLOBAL__N__6a3f0b1c_12_SoftMax_cu_9f978f63_x7softmaxEv", "softmax", "softmax"),
        ("_Z6matmulPfS_S_i", "matmul", "matmul"),
        ("ampere_sgemm_128x64_nn", None, "*_sgemm_*"),
        ("sm80_xmma_fprop_tf32", None, "*_xmma_fprop_tf*"),
        ("md5_crack", None, "md5_crack"),
        ("*", None, "[*]"),
        ("_Z99x", None, "_Z99x"),
    ],
)
def test_kernel_names(name, plain, pattern):
    assert (plain_name(name), family(name)) == (plain or name, pattern)


def test_real_kernel_names_of_one_generation_cover_their_twins_in_another(data):
    def names(trace):
        with gzip.open(data / f"recordings/cupti/{trace}.jsonl.gz") as lines:
            events = map(json.loads, lines)
            return {event["name"] for event in events if event["cat"].lower() == "kernel"}

    families = Patterns(family(name) for name in names("training-v100") if "sgemm" in name)
    twins = [name for name in names("training-a100") if name.startswith("ampere_sgemm")]
    assert twins
    assert all(name in families for name in twins)


def test_launches_are_judged_only_if_some_were_learnt():
    def launch(name):
        return records.KernelLaunches(0, 1, name, 5)

    later = workload(launch("hopper_sgemm_64x64_tn"), launch("search"))
    assert drift(learnt(workload(launch("volta_sgemm_32x32_nn"))), later) == ["search"]
    assert drift(learnt(workload(control(0x201))), later) == []


@given(st.lists(st.text() | st.text("*[]_Z1N:a"), min_size=1, max_size=4))
def test_any_name_is_learnt_as_itself(names):
    names = [name for name in names if name] or ["k"]
    stream = workload(
        *(records.KernelLaunches(0, 1, name, 1) for name in names),
        *(module(name, name, source=f"/x{name}") for name in names),
        image=names[0],
    )
    assert drift(learnt(stream), stream) == []
    exact = Patterns([literal(names[0])])
    assert [name in exact for name in names] == [name == names[0] for name in names]


@pytest.mark.parametrize(
    ("image", "selected"),
    [
        ("team/train:1", "team/train:1"),
        ("docker.io/team/train:2", "team/train"),
        ("team/train@sha256:ab", "team/train"),
        ("team/trainer", "team/*"),
        ("docker.io/library/ubuntu:22.04", "ubuntu"),
        ("localhost:5000/app:1", "localhost:5000/app"),
        ("evil.example/team/train", "*"),
        (None, "<none>"),
    ],
)
def test_the_most_specific_profile_is_selected(image, selected):
    patterns = ["*", "team/*", "team/train", "team/train:1", "ubuntu", "localhost:5000/app"]
    profiles = [Profile(pattern, frozenset([pattern])) for pattern in (*patterns, "<none>")]
    assert Profiles(profiles).select(image).name == selected
    assert Profiles(profiles[::-1]).select(image).name == selected


def test_a_renamed_image_is_reported_once():
    stream = workload(control(0x201), control(0x201), image="renamed")
    assert drift(learnt(workload(control(0x201))), stream) == ["no profile"]


def test_a_nodes_daemons_and_the_toolkits_own_calls_are_not_judged():
    nothing = parsed("{version: 1, profile: p, images: '*', driver: {}}")
    daemon = [records.ProcessInfo(1, "persistenced"), replace(control(0x201), pid=1)]
    assert drift(nothing, [records.SourceInfo("sensor", "full", scope="node"), *daemon]) == []
    assert len(drift(nothing, [records.SourceInfo("sensor", "full", scope="tree"), *daemon])) == 1
    assert drift(nothing, workload(control(0x201), role="hook")) == []


def test_of_a_whole_node_only_images_that_use_the_gpu_are_learnt():
    program = records.FileObject("/usr/bin/dockerd", "host")
    hook = records.HookExec(0, 1, 1, program, program.path, [], {}, True, False, "prestart")
    node = [records.SourceInfo("sensor", "full", scope="node"), *workload(hook, image="web")]
    (profile,) = learnt(node + workload(hook, control(0x201), image="train"))
    assert (profile.images, list(profile.hooks)) == ({"train"}, ["/usr/bin/dockerd"])


@pytest.mark.parametrize("images", ["team/train", "team/other"])
def test_a_call_that_the_kernel_blocked_by_another_profile_is_still_reported(images):
    profiles = parsed(
        f"{{version: 1, profile: p, images: [{images}], driver: {{roles: [debugger]}}}}"
    )
    verdict = records.Verdict("denied", "profile-driver-drift")
    findings = judged(profiles, workload(replace(control(READ_MEMORY), verdict=verdict))).findings
    assert [f.rule for f in findings if f.action == "denied"] == ["profile-driver-drift"]
