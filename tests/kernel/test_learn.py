"""Learns from real runc and real libcuda, with stand-ins for the toolkit and the driver."""

import os
import shutil

import pytest

from gpuwarden.profiles.reading import read_profiles
from tests.support import cli, debian, gpu_images, ioctls, toolkit
from tests.support.containers import bundle, one_after_another
from tests.support.needs import program
from tests.support.programs import compiled

pytestmark = [pytest.mark.kernel, pytest.mark.host_only]


def drift(report):
    return [(event["section"], event["item"]) for event in report.events("profile.")]


def test_a_container_is_held_to_what_its_image_did(tmp_path):
    hook = toolkit.install(tmp_path / "usr/nvidia-cdi-hook")

    def container(name, tag, *calls):
        usual = ioctls.control(1, ioctls.GET_NAME_STRING)
        made = toolkit.furnish(bundle(tmp_path, name, ["/sender", "/dev/full", *usual, *calls]))
        made.add(compiled("sender"), "/sender")
        made.config["annotations"]["io.kubernetes.cri.image-name"] = f"example.com/train:{tag}"
        toolkit.add_cdi_hooks(made, hook)
        return made

    path, first = tmp_path / "profile.yaml", container("first", 1)
    learning = cli.gpuwarden("learn", "-o", path, *cli.STAND_IN, "--", *first.command())
    assert learning.returncode == 0, learning.stderr
    (profile,) = read_profiles(path)
    assert (profile.images, profile.driver.roles) == ({"example.com/train"}, {"query"})
    assert list(profile.hooks) == [str(hook)]
    assert any("ldconfig" in name for name in profile.hooks[str(hook)].runs.patterns)

    same, other = container("same", 2), container("other", 2, *ioctls.debugger_write())
    other.add_hook("prestart", program("true"))
    both = one_after_another(same.command(), other.command())
    report = cli.run(both, "--profile", path, *cli.STAND_IN)
    assert report.events("profile.", same.id) == []
    assert drift(report) == [
        ("hooks", program("true")),
        ("driver", "NV83DE_CTRL_CMD_DEBUG_WRITE_MEMORY"),
    ]


def test_a_module_that_real_libcuda_is_given(tmp_path):
    libcuda = shutil.copy(debian.real_libcuda(), tmp_path / "libcuda.so.1")
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    (tmp_path / "known").write_bytes(gpu_images.PTX)
    (tmp_path / "changed").write_bytes(gpu_images.PTX.replace(b"ret;", b"exit;"))

    def loading(*names):
        steps = [word for name in names for word in ("cuModuleLoadData", tmp_path / name)]
        return [*cli.AS_NOBODY, compiled("loader"), libcuda, *steps]

    path = tmp_path / "profile.yaml"
    cli.gpuwarden("learn", "-o", path, "--", *loading("known"), env=environment)
    assert "# noop" in path.read_text()
    report = cli.run(loading("known", "changed"), "--profile", path, env=environment)
    assert drift(report) == [("modules", report.events("gpu.module_load")[1]["sha256"])]
