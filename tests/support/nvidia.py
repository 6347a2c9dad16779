"""NVIDIA's real user-space programs, and the stand-in driver that they talk to in a guest."""

import contextlib
import os
import platform
import stat
import struct
import subprocess
import uuid
from pathlib import Path
from typing import NamedTuple

from demo.bundles import find_program
from tests.support import cudart, debian
from tests.support.needs import program

# What the stand-in says of itself. tests/guest/driver/ has the same values.
DEFAULT_VERSION = "535.261.03"
GPU_NAME = "Stand-in GPU"
GPU_MEMORY = 6 << 30
MAJOR, CONTROL_MINOR = 195, 255
LAST_BRANCH_WITH_FRONTEND = 535
FIRST_OS_ESCAPE = 0xC8  # the journal leaves these out

CONDA_VERSION = "595.45.04"
# The newer libcuda is conda-forge's. Skipping for want of it would skip every guest test.
_HAS_CONDA = platform.machine() == "x86_64" and find_program("micromamba")
BRANCHES = (535, 595) if _HAS_CONDA else (535,)


class Answer(NamedTuple):
    """A call to which the stand-in gave a status."""

    pid: int
    is_uvm: bool
    number: int
    target: int  # the class or control, or 0
    status: int


def gpu_uuid(instance=0):
    return uuid.UUID(bytes=b"stand-in-gpu-%03d" % instance)


def libcuda(branch):
    """The real library. Its licence keeps it out of the repository."""
    if branch == 535:
        return debian.real_libcuda()
    folder = debian.cached(f"libcuda-{CONDA_VERSION}", _unpack_conda_libcuda)
    return next(folder.rglob(f"libcuda.so.{CONDA_VERSION}"))


def _unpack_conda_libcuda(folder):
    command = [program("micromamba"), "create", "--quiet", "--yes", "--no-deps", "--always-copy"]
    command += ["--override-channels", "--channel=conda-forge", f"--prefix={folder}/environment"]
    subprocess.run([*command, f"cuda-compat-impl={CONDA_VERSION}"], check=True)


def version_of(library):
    return library.name.partition(".so.")[2]


def nvidia_smi():
    """The command that runs the real nvidia-smi, of the same version as libcuda(535)."""
    packages = ["nvidia-smi", "libnvidia-ml1"]
    folder = debian.cached("nvidia-smi", lambda target: debian.unpack(packages, target))
    library = next(folder.rglob("libnvidia-ml.so.1"))
    binary = next(
        path for path in folder.rglob("nvidia-smi") if os.access(path, os.X_OK) and path.is_file()
    )
    return ["env", f"LD_LIBRARY_PATH={library.parent}", binary]


def fetch_all():
    """Fills the cache, which a guest cannot do."""
    for branch in BRANCHES:
        libcuda(branch)
        for name in cudart.CLIENTS[branch]:
            cudart.client(name)
    nvidia_smi()


@contextlib.contextmanager
def stand_in(version=DEFAULT_VERSION, minors=(0,), **parameters):
    """Both of its modules. Like the next two, this is only for a guest."""
    with stand_in_rm(version, minors, **parameters), stand_in_uvm():
        yield


@contextlib.contextmanager
def stand_in_rm(version=DEFAULT_VERSION, minors=(0,), **parameters):
    """nvidia.ko, which ioctls enter as they do the real one of that version."""
    parameters["frontend"] = int(version.partition(".")[0]) <= LAST_BRANCH_WITH_FRONTEND
    settings = [f"version={version}", "minors=" + ",".join(map(str, minors))]
    settings += [f"{name}={int(value)}" for name, value in parameters.items()]
    names = {f"nvidia{minor}": minor for minor in minors} | {"nvidiactl": CONTROL_MINOR}
    with _module("nvidia", settings), _nodes(MAJOR, names):
        yield


@contextlib.contextmanager
def stand_in_uvm():
    with _module("nvidia-uvm"), _nodes(_uvm_major(), {"nvidia-uvm": 0, "nvidia-uvm-tools": 1}):
        yield


@contextlib.contextmanager
def _module(name, settings=()):
    path = Path(os.environ["GPUWARDEN_IN_GUEST"], f"{name}.ko")
    subprocess.run(["insmod", path, *settings], check=True)
    try:
        yield
    finally:
        subprocess.run(["rmmod", name], check=True)


@contextlib.contextmanager
def _nodes(major, minors):
    with contextlib.ExitStack() as undo:
        for name, minor in minors.items():
            node = Path("/dev", name)
            # One left by an earlier load may have another major.
            node.unlink(missing_ok=True)
            os.mknod(node, stat.S_IFCHR, os.makedev(major, minor))
            undo.callback(node.unlink)
            node.chmod(0o666)
        yield


def _uvm_major():
    listing = Path("/proc/devices").read_text().split()
    return int(listing[listing.index("nvidia-uvm") - 1])


def journal():
    """What the stand-in has answered since it was loaded, by its own account."""
    lines = Path("/proc/driver/nvidia/stand_in_journal").read_text().splitlines()
    return [
        Answer(int(pid), module == "uvm", *(int(number, 16) for number in numbers))
        for pid, module, *numbers in map(str.split, lines)
    ]


def as_answers(events):
    """What the journal must hold, if these driver.ioctl events are right."""
    return [
        Answer(
            event["process"]["pid"],
            event["device"] == "nvidia-uvm",
            event["number"],
            _target_of(event),
            event["status_id"],
        )
        for event in events
        if event["status_id"] is not None
        and (event["device"] == "nvidia-uvm" or event["number"] < FIRST_OS_ESCAPE)
        for _ in range(event["count"])
    ]


def _target_of(event):
    if event["class_id"] is None:
        return event["control_id"] or 0
    return event["results"].get("hClass", event["class_id"])


def report_xid(xid, text, pid=0, name="", gpu=0):
    """Has the stand-in print an Xid and, from version 575, fire its tracepoint."""
    order = struct.pack("<3I16s256s", gpu, xid, pid, name.encode(), text.encode())
    Path("/proc/driver/nvidia/stand_in_xid").write_bytes(order)


def uvm_count(name):
    """How many `va_spaces` exist, or how many trackers are `listening`, by the stand-in's count."""
    return int(Path("/sys/module/nvidia_uvm/parameters", name).read_text())
