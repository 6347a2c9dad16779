"""The compiled samples, and containers to put GPU code in, written from the format's layout."""

import io
import json
import re
import struct
import zipfile

import lz4.block
import zstandard

from gpuwarden.gpucode.finder import find_in_file
from gpuwarden.gpucode.limits import Budget
from gpuwarden.gpucode.results import Image, Problem
from tests.support import cli
from tests.support.gpu_images import fatbin
from tests.support.needs import FIXTURES

SAMPLES = FIXTURES / "gpu_code"
FATBINS = ("zstd", "old-lz4", "relocatable")
CUBIN = (SAMPLES / "sm_90a.cubin").read_bytes()
KINDS = {"ptx": 1, "cubin": 2, "ir": 8}
FLAGS = {None: 0x11, "lz4": 0x2011, "zstd": 0x8011}


def sample(name):
    return (SAMPLES / f"{name}.fatbin").read_bytes()


def listed_by_cuobjdump(name):
    """The kernels' names and the targets of a sample."""
    listing = (SAMPLES / f"{name}.cuobjdump").read_text()
    return set(re.findall(r"Function (\S+):", listing)), set(re.findall(r"arch = (\S+)", listing))


def entry(payload, kind="cubin", compression=None, plain_size=0):
    """`payload` is already compressed."""
    padded = payload + bytes(-len(payload) % 8)
    sizes = (64, len(padded), len(payload) if compression else 0)
    fields = (KINDS[kind], 0x0101, *sizes, 90, FLAGS[compression], plain_size)
    return struct.pack("<HHIQI8xI8xQ8xQ", *fields) + padded


def compress(data, compression):
    if compression == "lz4":
        return lz4.block.compress(data, store_size=False)
    return zstandard.compress(data) if compression else data


def packed(data, kind="cubin", compression=None):
    plain_size = len(data) if compression else 0
    return fatbin(entry(compress(data, compression), kind, compression, plain_size))


def ptx(body="", name="k", parameters="", before=""):
    return (
        f".version 8.0\n.target sm_80\n.address_size 64\n{before}\n"
        f".visible .entry {name}({parameters})\n{{\n{body}\nret;\n}}\n"
    ).encode()


def wheel(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return file.getvalue()


def parse(data):
    """The images and the problems, found in this process and so without the worker's limits."""
    found = list(find_in_file(io.BytesIO(data), Budget(len(data))))
    return [[each for each in found if isinstance(each, kind)] for kind in (Image, Problem)]


def images_in(data):
    images, problems = parse(data)
    assert problems == []
    return images


def inspect(folder, data, *arguments, **options):
    (folder / "input").write_bytes(data)
    return cli.gpuwarden("inspect", folder / "input", *arguments, **options)


def kernels_of(process):
    return [kernel for image in json.loads(process.stdout)["images"] for kernel in image["kernels"]]
