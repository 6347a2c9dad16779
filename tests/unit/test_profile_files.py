"""Profiles as files, and the commands that write and read them."""

import gzip
import json
import re
import shutil

import pytest

from gpuwarden.model.errors import UserError
from gpuwarden.profiles.profile import Driver
from gpuwarden.profiles.reading import load_profiles, read_profiles
from gpuwarden.profiles.writing import to_yaml
from tests.support import cli, ioctls
from tests.support.needs import FIXTURES, ROOT
from tests.support.profiles import parsed

FIXTURE = FIXTURES / "profile-v1.yaml"
TEXT = FIXTURE.read_text()


def read(tmp_path, content):
    path = tmp_path / "profile.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_profiles(path)


def log_of(*commands):
    arguments = [ioctls.control_argument(1, command).hex() for command in commands]
    common = {"type": "ioctl", "dev": "/dev/nvidiactl", "req": hex(ioctls.CONTROL), "ret": 0}
    return "".join(json.dumps(common | {"before": a, "after": a}) + "\n" for a in arguments)


def test_format_1_is_read_and_written_back_unchanged():
    (profile,) = read_profiles(FIXTURE)
    assert profile.driver.roles == {"query", "firmware", "compute"}
    assert "/usr/sbin/ldconfig" in profile.hooks["/usr/bin/nvidia-cdi-hook"].runs
    assert "triton_poi_fused_3" in profile.modules.jit
    assert parsed(to_yaml([profile], {})) == [profile]


def test_the_manuals_example_is_a_profile():
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/profiles.md").read_text(), re.DOTALL)
    assert parsed(example[1])[0].name == "train"


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        "".join(reversed(re.findall(r"(?m)^\w.*\n(?: .*\n)*", TEXT))),
        TEXT.replace("9f86d0", "9F86D0").replace("0x2080c001", "0x2080C001"),
    ],
    ids=["crlf", "bom", "utf-16", "key-order", "capitals"],
)
def test_however_it_is_saved(tmp_path, saved):
    assert read(tmp_path, saved) == read_profiles(FIXTURE)


@pytest.mark.parametrize("key", re.findall(r"(?m)^ *(\w+):", TEXT))
def test_every_misspelt_key_is_an_error(tmp_path, key):
    line = TEXT[: TEXT.index(f"{key}:")].count("\n") + 1
    with pytest.raises(UserError, match=f"yaml:{line}: .*'{key}x'; did you mean '{key}'"):
        read(tmp_path, TEXT.replace(f"{key}:", f"{key}x:"))


@pytest.mark.parametrize(
    ("right", "wrong", "phrase"),
    [
        ("version: 1", "version: 2", "'version: 1' only"),
        ("- compute", "- compte", "did you mean 'compute'"),
        ("MODE_RULES", "MODE_RULE", "did you mean 'NV2080_CTRL_CMD_GPU_SET_COMPUTE_MODE_RULES'"),
        ("write-container", "write", "not a known action"),
        ("9f86d0", "9f", "64 hex digits"),
        ("- at::*", "- 7", "put it in quotes"),
        ('  - at::*\n  - "*_sgemm_*"', "", "to allow nothing"),
        ("profile: train\n", "", "lacks the key 'profile'"),
    ],
)
def test_bad_values(tmp_path, right, wrong, phrase):
    with pytest.raises(UserError, match=phrase):
        read(tmp_path, TEXT.replace(right, wrong))


def test_profiles_of_the_same_images_merge_and_a_partial_overlap_is_refused(tmp_path):
    shutil.copy(FIXTURE, tmp_path / "a.yaml")
    more = "{version: 1, profile: b, images: [registry.example/team/train], driver: {roles: video}}"
    (tmp_path / "b.yml").write_text(more)
    (merged,) = load_profiles([tmp_path]).all
    assert merged.driver.roles == {"query", "firmware", "compute", "video"}
    assert merged.modules == read_profiles(FIXTURE)[0].modules
    (tmp_path / "b.yml").write_text(more.replace("train]", "train, other]"))
    with pytest.raises(UserError, match="both select"):
        load_profiles([tmp_path])


def test_learn_judge_and_learn_more(tmp_path):
    usual, odd, profile = tmp_path / "usual.gz", tmp_path / "odd", tmp_path / "p.yaml"
    usual.write_bytes(gzip.compress(log_of(ioctls.GET_NAME_STRING).encode()))
    odd.write_text(log_of(ioctls.GET_NAME_STRING, ioctls.DEBUG_WRITE))
    profile.write_text(cli.gpuwarden("learn", usual).stdout)
    report = cli.replay(odd, "--profile", profile)
    assert [event["role"] for event in report.events("profile.drift")] == ["debugger"]
    assert "profile-driver-drift" in {finding["rule"] for finding in report.findings}

    learning = cli.gpuwarden("learn", profile, odd, "-o", profile)
    assert "raised findings (debugger-writes-gpu-memory)" in learning.stderr
    assert read_profiles(profile)[0].driver == Driver(
        {"query"}, {"NV83DE_CTRL_CMD_DEBUG_WRITE_MEMORY"}
    )


def test_a_failure_costs_neither_the_input_nor_the_profile(tmp_path):
    log, profile = tmp_path / "log", tmp_path / "p.yaml"
    log.write_text(cut := log_of(1, 2)[:-20])
    profile.write_text(TEXT)
    cli.assert_refused(cli.gpuwarden("learn", log, "-o", log), "named twice")
    cli.assert_refused(cli.gpuwarden("learn", profile, log, "-o", profile), "cut off")
    cli.assert_refused(cli.gpuwarden("replay", log, "--profile", profile, "-o", profile), "twice")
    assert (log.read_text(), profile.read_text()) == (cut, TEXT)
