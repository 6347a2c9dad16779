"""What is looked up on the host: command lines, bundles, cgroups, libraries and images."""

import hashlib
import json
import os
import re
import subprocess
import threading

import pytest

from gpuwarden.host import bundles, deadline, files, gpu_images, libcuda, paths, runtimes
from gpuwarden.host.runtimes import parse_invocation
from gpuwarden.model.cgroups import container_id_in, pod_uid_in
from tests.support import gpu_images as samples
from tests.support.needs import program
from tests.support.programs import compiled

ID = "0123456789abcdef" * 4


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "--root /r --log /l --systemd-cgroup create --bundle /b --pid-file /p id",
            ("create", "id", b"/b"),
        ),
        ("run -b=sub/../x -d id", ("run", "id", b"/cwd/x")),
        ("run id --bundle /late", ("run", "id", b"/late")),
        ("--root=create run create", ("run", "create", b"/cwd")),
        ("exec --env TOKEN=x --process /p id sh -c true", ("exec", "id", None)),
        ("delete --force id", ("delete", "id", None)),
        ("state id", None),
        ("--version", None),
    ],
)
def test_runc_command_lines(line, expected):
    invocation = parse_invocation([b"runc", *line.encode().split()], b"/cwd")
    assert (invocation and invocation[:3]) == expected


@pytest.mark.parametrize(
    ("cgroup", "expected"),
    [
        (f"/system.slice/docker-{ID}.scope", ID),
        (f"/docker/{ID}", ID),
        (f"/kubepods.slice/kubepods-pod1.slice/cri-containerd-{ID}.scope", ID),
        (f"/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:{ID}", ID),
        (f"/machine.slice/libpod-{ID}.scope/container", ID),
        (f"/kubepods/pod1/crio-{ID}", ID),
        (f"/kubepods.slice/crio-conmon-{ID}.scope", None),
        ("/user.slice/session-3.scope", None),
    ],
)
def test_container_ids_in_cgroups(cgroup, expected):
    assert container_id_in(cgroup) == expected


UID = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"


@pytest.mark.parametrize(
    ("cgroup", "expected"),
    [
        (f"/kubepods/burstable/pod{UID}/{ID}", UID),
        (f"/kubepods-besteffort-pod{UID.replace('-', '_')}.slice/crio-{ID}.scope", UID),
        (f"kubepods-pod{UID.replace('-', '_')}.slice:cri-containerd:{ID}", UID),
        (f"/docker/{ID}/pod{UID}/x", None),  # a workload's own naming
        (f"/system.slice/docker-{ID}.scope", None),
    ],
)
def test_pods_in_cgroups(cgroup, expected):
    assert pod_uid_in(cgroup, ID) == expected


@pytest.mark.parametrize("name", ["a/up/x", "absolute/x", "a/../relative/../x", "chain", "../x"])
def test_a_name_is_followed_as_realpath_does(tmp_path, name):
    (tmp_path / "a/b").mkdir(parents=True)
    links = {"a/up": "..", "absolute": tmp_path / "a", "relative": "a/b", "chain": "absolute/up"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    read = paths.link_reader(os.getpid(), 0)
    followed = paths.follow(b"/", bytes(tmp_path), name.encode(), False, read)
    assert (followed.path.decode(), followed.is_certain) == (
        os.path.realpath(tmp_path / name),
        True,
    )


def test_a_loop_of_links_ends_uncertain():
    assert not paths.follow(b"/", b"/", b"loop", False, lambda _: b"loop").is_certain


@pytest.mark.parametrize("distribution", ["k3s", "rke2"])
def test_the_runtimes_that_rancher_unpacks_are_found(tmp_path, monkeypatch, distribution):
    runc = tmp_path / f"var/lib/rancher/{distribution}/data/0123abcd/bin/runc"
    runc.parent.mkdir(parents=True)
    runc.touch()
    moved = [f"{tmp_path}{pattern}" for pattern in runtimes.FOLDER_PATTERNS]
    monkeypatch.setattr(runtimes, "FOLDER_PATTERNS", moved)
    assert str(runc) in runtimes.find_runtimes()


def test_a_bundles_labels_are_bounded_and_its_hooks_ordered():
    config = {
        "annotations": {"io.kubernetes.cri-o.ImageName": "x" * 9999, "io.kubernetes.pod.name": "p"},
        "hooks": {"poststop": [{"path": "/b"}], "prestart": [{"path": "/a"}], "poststart": None},
    }
    bundle = bundles.parse_config(json.dumps(config).encode(), "/b")
    assert (len(bundle.image), bundle.pod, bundle.namespace) == (1024, "p", None)
    assert [hook.path for hook in bundle.hooks] == ["/a", "/b"]


def test_a_fifo_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "config.json")
    with pytest.raises(OSError, match="regular file"):
        files.open_in_root(os.getpid(), bytes(tmp_path / "config.json"))


def test_stalled_reads_time_out_and_then_are_refused():
    release, runner = threading.Event(), deadline.Deadline(0.01)
    for _ in range(deadline.STALLED_LIMIT):
        with pytest.raises(OSError, match="in time"):
            runner.run(release.wait)
    with pytest.raises(OSError, match="Earlier reads"):
        runner.run(release.wait)
    release.set()


def test_function_offsets_agree_with_objdump(tmp_path):
    library = compiled("libcuda.so.1")
    listing = subprocess.check_output([program("objdump"), "-dF", library], text=True)
    offset = int(re.search(r"<cuModuleLoadData> \(File Offset: (\w+)\)", listing)[1], 16)
    with library.open("rb") as file:
        assert libcuda.load_function_offsets(file) == {"cuModuleLoadData": offset}
    (tmp_path / "cut").write_bytes(library.read_bytes()[:200])
    with (tmp_path / "cut").open("rb") as file, pytest.raises(OSError, match="well-formed"):
        libcuda.load_function_offsets(file)


def digest(memory):
    return gpu_images.digest_image(lambda offset, size: memory[offset : offset + size])


@pytest.mark.parametrize(
    "image", [samples.PTX, samples.fatbin(b"12345678"), samples.cubin(b"code")]
)
def test_what_lies_behind_an_image_is_not_hashed(image):
    assert digest(image + b"\0other data").sha256 == hashlib.sha256(image).hexdigest()
    with pytest.raises(OSError, match="not all in readable memory"):
        digest(image[:-1])


def test_an_absurd_size_is_refused():
    with pytest.raises(OSError, match="1 GiB"):
        digest(samples.fatbin(b"")[:8] + b"\xff" * 8)
