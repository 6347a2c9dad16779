"""Looking at the host's files from a container."""

import os

import pytest

from gpuwarden.host import libcuda, procfs, root, runtimes, toolkit


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A host on which every way to a file passes an absolute link."""
    files = {
        "opt/engine/runc": "",
        "opt/nvidia/ctk": "",
        "opt/nvidia/libcuda.so.580.126.20": "",
        "opt/etc/config.toml": '[nvidia-ctk]\npath = "/var/run/own-ctk"\n',
        "var/lib/rancher/k3s/data/1/bin/crun": "",
    }
    links = {
        "usr/bin/runc": "/opt/engine/runc",
        "var/run": "/run",
        "run/own-ctk": "../../../opt/nvidia/ctk",
        "usr/lib64": "/opt/nvidia",
        "etc/nvidia-container-runtime": "/opt/etc",
        "usr/sbin/crun": "crun",
    }
    for name in files | links:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    monkeypatch.setattr(root, "ROOT", str(tmp_path))
    return tmp_path


def test_the_hosts_programs_are_found_and_ours_are_not(host):
    assert runtimes.find_runtimes() == ["/usr/bin/runc", "/var/lib/rancher/k3s/data/1/bin/crun"]
    assert toolkit.find_toolkit().programs == ["/var/run/own-ctk"]
    assert libcuda.find_host_libcudas() == [f"{host}/opt/nvidia/libcuda.so.580.126.20"]


def test_a_file_is_identified_on_the_host(host):
    assert procfs.kernel_file_id("/usr/bin/runc")[0] == (host / "opt/engine/runc").stat().st_ino
    assert procfs.kernel_file_id("/proc/self/root")[0] == os.stat("/").st_ino


def test_links_stay_within_the_host(host):
    assert root.real_path("/var/run/cdi/absent") == "/run/cdi/absent"
    assert root.reach("/var/run/own-ctk") == f"{host}/opt/nvidia/ctk"
    assert not root.is_file("/usr/sbin/crun")
