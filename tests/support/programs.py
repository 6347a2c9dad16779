"""Compiles the tests' C programs, once per version of their source."""

import hashlib
import os
import subprocess

from tests.support.needs import CACHE, ROOT, program

STATIC = ("-static", "-pthread")
LIBRARY = ("-shared", "-fPIC")
PROGRAMS = {
    "libmarker.so": ("demo/marker.c", LIBRARY),
    "sender": ("tests/programs/sender.c", STATIC),
    "puppet": ("tests/programs/puppet.c", STATIC),
    "hook": ("tests/programs/hook.c", ("-pthread",)),
    "loader": ("tests/programs/loader.c", ()),
    "cuda_client": ("tests/programs/cuda_client.c", ("-rdynamic",)),
    "libcuda.so.1": ("tests/programs/stand_in_libcuda.c", LIBRARY),
    "libcuda.so.counting": ("tests/programs/counting_libcuda.c", LIBRARY),
    "caller": ("tests/programs/caller.c", ("-pthread",)),
    "libanswer.so": ("tests/programs/answer.c", LIBRARY),
}


def compiled(name):
    return built(name, *PROGRAMS[name])


def built(name, source, flags):
    version = hashlib.sha256((ROOT / source).read_bytes() + repr(flags).encode()).hexdigest()[:12]
    target = CACHE / "programs" / version / name
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_name(f"{os.getpid()}.tmp")
        command = [program("cc"), "-O1", "-Wall", "-Werror", ROOT / source, *flags]
        subprocess.run([*command, "-o", unfinished], check=True)
        unfinished.rename(target)
    return target
