"""Unpacks Debian 12 packages into the cache, without installing them or touching apt's state."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.needs import CACHE, locked, program

STATE = CACHE / "apt"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


@functools.cache
def architecture():
    return subprocess.check_output([program("dpkg"), "--print-architecture"], text=True).strip()


def mirror():
    fields = "$(ORIGIN) $(LABEL) $(REPO_URI)"
    listing = subprocess.check_output([program("apt-get"), "indextargets", "--format", fields])
    own = re.search(r"^Debian Debian (\S+)$", listing.decode(), re.MULTILINE)
    found = os.environ.get("GPUWARDEN_DEBIAN_MIRROR") or (own and own[1])
    if not found or not KEYRING.exists():
        pytest.skip("needs debian-archive-keyring, and a mirror's URL in GPUWARDEN_DEBIAN_MIRROR")
    return found.rstrip("/")


def apt(tool, *arguments, cwd=None):
    settings = {
        "Dir::State": STATE,
        "Dir::State::status": "/dev/null",
        "Dir::Cache": STATE,
        "Dir::Etc::sourcelist": STATE / "sources.list",
        "Dir::Etc::sourceparts": "-",
        "APT::Sandbox::User": "root",
        "APT::Architecture": architecture(),
        "APT::Architectures": architecture(),
        "Acquire::Retries": 3,
    }
    options = [f"-o{name}={value}" for name, value in settings.items()]
    return subprocess.check_output([tool, "-qq", *options, *arguments], text=True, cwd=cwd)


@functools.cache
def update():
    url = mirror()
    (STATE / "lists/partial").mkdir(parents=True, exist_ok=True)
    with locked("apt"):
        (STATE / "sources.list").write_text(
            f"deb [signed-by={KEYRING}] {url} bookworm main non-free\n"
            f"deb [signed-by={KEYRING}] {url}-security bookworm-security main\n"
        )
        apt("apt-get", "update")


def dependencies(package, pattern):
    update()
    listing = apt("apt-cache", "show", "--no-all-versions", package)
    return re.findall(pattern, re.search(r"^Depends: (.*)$", listing, re.MULTILINE)[1])


def unpack(packages, target):
    update()
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as downloads, locked("apt"):
        apt("apt-get", "download", *packages, cwd=downloads)
        for package in Path(downloads).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, target], check=True)


def cached(name, fill):
    """A folder in the cache that `fill` has completed."""
    folder = CACHE / name
    if (folder / ".complete").exists():
        return folder
    with locked(name):
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            fill(folder)
            (folder / ".complete").touch()
    return folder


def real_libcuda():
    """NVIDIA's own library, which its licence keeps out of the repository."""
    folder = cached("libcuda", lambda target: unpack(["libcuda1"], target))
    return next(path for path in folder.rglob("libcuda.so.*") if not path.is_symlink())
