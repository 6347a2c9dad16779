"""NVIDIA's real user-space programs, and the stand-in driver that they talk to in a guest."""

import contextlib
import os
import platform
import stat
import subprocess
import uuid
from pathlib import Path
from typing import NamedTuple

from tests.support import debian
from tests.support.needs import program

# What the stand-in says of itself. tests/guest/driver/ has the same values.
DEFAULT_VERSION = "535.261.03"
GPU_NAME = "Stand-in GPU"
GPU_MEMORY = 6 << 30
MAJOR, CONTROL_MINOR = 195, 255
LAST_BRANCH_WITH_FRONTEND = 535

CONDA_VERSION = "595.45.04"
# conda-forge's libcuda is taken only where its build is known to be on offer.
BRANCHES = (535, 595) if platform.machine() == "x86_64" else (535,)


class Answer(NamedTuple):
    """A call to which the stand-in gave a status."""

    pid: int
    is_uvm: bool
    number: int
    target: int  # the class or control, or 0
    status: int


def gpu_uuid(instance=0):
    return uuid.UUID(bytes=b"stand-in-gpu-%03d" % instance)


def gpu_bus(instance=0):
    return 0x21 + instance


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
    binary = next(path for path in folder.rglob("nvidia-smi") if os.access(path, os.X_OK) and path.is_file())
    return ["env", f"LD_LIBRARY_PATH={library.parent}", binary]


def fetch_all():
    """Fills the cache, which a guest cannot do."""
    for branch in BRANCHES:
        libcuda(branch)
    nvidia_smi()


@contextlib.contextmanager
def stand_in(version=DEFAULT_VERSION, minors=(0,), **parameters):
    """Loads both modules and makes their nodes, then undoes it all. Only for a guest.

    Ioctls enter as they do in the real driver of that version, unless `frontend` says otherwise.
    """
    modules = Path(os.environ["GPUWARDEN_IN_GUEST"])
    parameters.setdefault("frontend", int(version.partition(".")[0]) <= LAST_BRANCH_WITH_FRONTEND)
    settings = [f"version={version}", "minors=" + ",".join(map(str, minors))]
    settings += [f"{name}={int(value)}" for name, value in parameters.items()]
    with contextlib.ExitStack() as undo:
        for name, words in (("nvidia", settings), ("nvidia-uvm", [])):
            subprocess.run(["insmod", modules / f"{name}.ko", *words], check=True)
            undo.callback(subprocess.run, ["rmmod", name], check=True)
        nodes = {f"nvidia{minor}": (MAJOR, minor) for minor in minors}
        nodes["nvidiactl"] = (MAJOR, CONTROL_MINOR)
        nodes |= {"nvidia-uvm": (uvm_major(), 0), "nvidia-uvm-tools": (uvm_major(), 1)}
        for name, number in nodes.items():
            node = Path("/dev", name)
            # One left by an earlier load may have another major.
            node.unlink(missing_ok=True)
            os.mknod(node, stat.S_IFCHR, os.makedev(*number))
            undo.callback(node.unlink)
            node.chmod(0o666)
        yield


def uvm_major():
    listing = Path("/proc/devices").read_text().split()
    return int(listing[listing.index("nvidia-uvm") - 1])


def journal():
    """What the stand-in has answered since it was loaded, by its own account."""
    lines = Path("/proc/driver/nvidia/stand_in_journal").read_text().splitlines()
    return [
        Answer(int(pid), module == "uvm", *(int(number, 16) for number in numbers))
        for pid, module, *numbers in map(str.split, lines)
    ]
