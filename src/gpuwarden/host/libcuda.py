"""Finds copies of libcuda, and the places in them where GPU code is loaded."""

import errno
import os
import platform
from typing import BinaryIO

from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashTable, GNUHashTable

from gpuwarden.host import root

# The position is what the kernel reports. Each takes its image or file as the second argument.
IMAGE_FUNCTIONS = (
    "cuModuleLoadData",
    "cuLibraryLoadData",
    "cuModuleLoadDataEx",
    "cuModuleLoadFatBinary",
)
FILE_FUNCTIONS = ("cuModuleLoad", "cuLibraryLoadFromFile")
LOAD_FUNCTIONS = IMAGE_FUNCTIONS + FILE_FUNCTIONS

FILE_PREFIX = "libcuda.so"
FOLDERS = (
    f"/usr/lib/{platform.machine()}-linux-gnu",
    f"/usr/lib/{platform.machine()}-linux-gnu/nvidia/current",
    "/usr/lib64",
    "/usr/lib",
    "/usr/lib/wsl/lib",
    "/usr/local/cuda/compat",
    "/usr/local/nvidia/lib64",
    "/home/kubernetes/bin/nvidia/lib64",
    f"/run/nvidia/driver/usr/lib/{platform.machine()}-linux-gnu",
    "/run/nvidia/driver/usr/lib64",
    "/run/opengl-driver/lib",
)
LOADER_CACHE = "/etc/ld.so.cache"
READ_LIMIT = 200_000  # libcuda needs a few thousand
BYTE_LIMIT = 16 << 20


def find_host_libcudas() -> list[str]:
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), *FOLDERS]
    paths = [path for folder in folders for path in root.matching(folder, f"{FILE_PREFIX}*")]
    paths += _in_loader_cache()
    return sorted({root.reach(root.real_path(path)) for path in paths if root.is_file(path)})


def is_libcuda(path: bytes) -> bool:
    return os.path.basename(path).startswith(FILE_PREFIX.encode())


def load_function_offsets(file: BinaryIO) -> dict[int, int]:
    """File offsets by position in LOAD_FUNCTIONS, found as the dynamic loader would find them."""
    try:
        elf = ELFFile(_BudgetedFile(file))  # type: ignore[arg-type]
        offsets: dict[int, int] = {}
        for segment in elf.iter_segments():
            if isinstance(segment, DynamicSegment):
                offsets = _offsets(elf, segment)
                break
    # pyelftools can fail in any way on a file made to hurt it.
    except Exception as error:
        raise OSError(errno.ENOEXEC, "It is not a well-formed shared library") from error
    return offsets


def _offsets(elf: ELFFile, segment: DynamicSegment) -> dict[int, int]:
    symbols = _hash_table(elf, segment)
    functions: dict[int, int] = {}  # by offset, so that aliases get one probe
    for index, name in enumerate(LOAD_FUNCTIONS):
        symbol = symbols.get_symbol(name)
        if symbol and symbol["st_shndx"] != "SHN_UNDEF":
            for offset in elf.address_offsets(symbol["st_value"]):
                functions.setdefault(offset, index)
    return {index: offset for offset, index in functions.items()}


def _hash_table(elf: ELFFile, segment: DynamicSegment) -> GNUHashTable | ELFHashTable:
    """Reading every symbol instead would leave a new library unprobed for far longer."""
    if offset := segment.get_table_offset("DT_GNU_HASH")[1]:
        return GNUHashTable(elf, offset, segment)
    return ELFHashTable(elf, segment.get_table_offset("DT_HASH")[1] or 0, None, segment)


def _in_loader_cache() -> list[str]:
    try:
        with open(root.reach(LOADER_CACHE), "rb") as cache:
            strings = cache.read().split(b"\0")
    except OSError:
        return []
    return [os.fsdecode(text) for text in strings if text.startswith(b"/") and is_libcuda(text)]


class _BudgetedFile:
    """Bounds the time and memory that a container's own library can cost."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._reads = self._bytes = 0
        self.seek, self.tell = file.seek, file.tell

    def read(self, size: int) -> bytes:
        self._reads += 1
        self._bytes += size
        if size < 0 or self._reads > READ_LIMIT or self._bytes > BYTE_LIMIT:
            raise OSError(errno.EFBIG, "Its tables are too large")
        return self._file.read(size)
