"""Measures and hashes GPU code. A load call gives no size, so the image's own header must."""

import errno
import hashlib
import struct
from collections.abc import Callable
from typing import NamedTuple

# Returns up to `size` bytes from an offset in the image: fewer, or none, where it ends.
Read = Callable[[int, int], bytes]

SIZE_LIMIT = 1 << 30
STEP = 1 << 20
FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
ELF_MAGIC = b"\x7fELF"
SECTION_WITHOUT_BYTES = 8

FATBIN_HEADER = struct.Struct("<6xHQ")
_ELF = struct.Struct("<32xQQ6xHHHH2x")
_SECTION = struct.Struct("<4xI16xQQ24x")


class Digest(NamedTuple):
    sha256: str
    size: int
    format: str


def format_of(start: bytes) -> str:
    """Whatever is neither of the two binary formats, libcuda takes for PTX text."""
    if start.startswith(FATBIN_MAGIC):
        return "fatbin"
    return "cubin" if start.startswith(ELF_MAGIC) else "ptx"


def digest_image(read: Read) -> Digest:
    """The hash equals that of the file the image came from, so PTX goes without its NUL."""
    kind = format_of(read(0, 4))
    if kind == "ptx":
        return _digest_text(read)
    size = (
        sum(FATBIN_HEADER.unpack(_exactly(read, 0, FATBIN_HEADER.size)))
        if kind == "fatbin"
        else elf_size(read)
    )
    return digest_bytes(read, size)


def digest_bytes(read: Read, size: int) -> Digest:
    if size > SIZE_LIMIT:
        raise _too_large()
    digest = hashlib.sha256()
    for offset in range(0, size, STEP):
        digest.update(_exactly(read, offset, min(STEP, size - offset)))
    return Digest(digest.hexdigest(), size, format_of(read(0, 4)))


def _digest_text(read: Read) -> Digest:
    digest, size = hashlib.sha256(), 0
    while size <= SIZE_LIMIT:
        data = read(size, STEP)
        if not data:
            raise _incomplete()
        text, nul, _ = data.partition(b"\0")
        digest.update(text)
        size += len(text)
        if nul:
            return Digest(digest.hexdigest(), size, "ptx")
    raise _too_large()


def elf_size(read: Read) -> int:
    segments_at, sections_at, segment_size, segments, section_size, sections = _ELF.unpack(
        _exactly(read, 0, _ELF.size)
    )
    ends = [_ELF.size, segments_at + segments * segment_size, sections_at + sections * section_size]
    if max(ends) > SIZE_LIMIT:
        raise _too_large()
    # nvcc puts the tables last, but nothing obliges it to.
    if section_size == _SECTION.size:
        table = _exactly(read, sections_at, sections * section_size)
        ends += [
            offset + size
            for kind, offset, size in _SECTION.iter_unpack(table)
            if _occupies_file(kind)
        ]
    return int(max(ends))


def _occupies_file(section_type: int) -> bool:
    # Some of NVIDIA's own types, from 0x70000000, give a size in GPU memory and have no bytes.
    return 0 < section_type < 0x70000000 and section_type != SECTION_WITHOUT_BYTES


def _exactly(read: Read, offset: int, size: int) -> bytes:
    data = read(offset, size)
    if len(data) < size:
        raise _incomplete()
    return data


def _incomplete() -> OSError:
    return OSError(errno.EFAULT, "The image is not all in readable memory")


def _too_large() -> OSError:
    return OSError(errno.EFBIG, "The image claims more than 1 GiB")
