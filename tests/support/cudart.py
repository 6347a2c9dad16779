"""A small CUDA program, linked against NVIDIA's real runtimes from PyPI."""

import subprocess
import sys

from tests.support import debian, programs
from tests.support.needs import program

PACKAGES = {
    "11": "nvidia-cuda-runtime-cu11==11.8.89",
    "12": "nvidia-cuda-runtime-cu12==12.2.140",
    "13": "nvidia-cuda-runtime==13.0.96",
}
# The runtimes that each branch of libcuda can serve.
CLIENTS = {535: ("shared-11", "shared-12"), 595: ("shared-13", "static-13")}


def client(name):
    linking, major = name.split("-")
    install = [program("uv"), "pip", "install", "-q", "--python", sys.executable, "--no-deps"]
    install += ["--link-mode=copy", PACKAGES[major], "--target"]
    folder = debian.cached(f"cudart-{major}", lambda to: subprocess.run([*install, to], check=True))
    library = next(folder.rglob("libcudart_static.a" if linking == "static" else "libcudart.so.*"))
    flags = ("-rdynamic", str(library), f"-Wl,-rpath,{library.parent}", "-l:libstdc++.so.6")
    return programs.built(name, "tests/programs/cudart_client.c", flags)
