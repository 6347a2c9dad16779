"""Finds GPU code wherever it lies in a file: fatbins are not confined to their own sections."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from gpuwarden.gpucode import cubin, elf, fatbin, ptx
from gpuwarden.gpucode.limits import IMAGE_BYTES, MIB, BadImageError, Budget, check_image_size
from gpuwarden.gpucode.results import Image, Problem
from gpuwarden.gpucode.window import Window
from gpuwarden.host.gpu_images import ELF_MAGIC, FATBIN_MAGIC, elf_size

ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
ARCHIVE_MAGIC = b"!<arch>\n"
BINARY_MAGICS = (ELF_MAGIC, FATBIN_MAGIC, ARCHIVE_MAGIC)
COMPRESSORS = {b"\x1f\x8b": "gzip", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bzip2"}
ZIP_ENCRYPTED = 0x1
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    ValueError,
    OverflowError,
)

# Code that handles fatbins holds their magic too, so the first entry's version must follow.
_EMBEDDED = re.compile(
    rb"\x50\xed\x55\xba\x01\x00\x10\x00.{9}\x00\x01\x01"
    rb"|\x7fELF\x02\x01\x01[\x33\x41].{8}[\x01\x02]\x00\xbe\x00",
    re.DOTALL,
)

Found = Iterator[Image | Problem]


def find_in_load(data: bytes, budget: Budget) -> Found:
    """What a process gave to libcuda, which takes all that it does not recognise for PTX."""
    window = Window(io.BytesIO(data).read)
    return _find(window, budget, is_ptx=not data.startswith(BINARY_MAGICS))


def find_in_file(file: IO[bytes], budget: Budget) -> Found:
    start = file.read(MIB)
    file.seek(0)
    if start.startswith(ZIP_MAGICS):
        yield from _find_in_zip(file, budget)
        return
    for magic, compressor in COMPRESSORS.items():
        if start.startswith(magic):
            raise BadImageError(f"it is compressed with {compressor}; unpack it first")
    recognised = start.startswith(BINARY_MAGICS)
    for found in _find(Window(file.read), budget, ptx.looks_like_ptx(start)):
        recognised = True
        yield found
    if not recognised:
        raise BadImageError(_why_unrecognised(start))


def _why_unrecognised(start: bytes) -> str:
    if not start:
        return "it is empty"
    if ptx.is_utf16_ptx(start):
        return "it is PTX in UTF-16; save it as ASCII or UTF-8"
    if b".target" in start and b".entry" in start:
        return "it looks like PTX, but does not start with .version"
    return "it is not a library, executable, archive, wheel, fatbin, cubin or PTX file"


def _find_in_zip(file: IO[bytes], budget: Budget) -> Found:
    try:
        archive = zipfile.ZipFile(file)
    except _ZIP_ERRORS as error:
        raise BadImageError("the wheel or zip file is cut off or damaged") from error
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    # zipfile gives no more than a member declares, so a bomb is known before it is unpacked.
    budget.spend(sum(member.file_size for member in members))
    for member in members:
        for found in _find_in_member(archive, member, budget):
            found.member = member.filename
            yield found


def _find_in_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, budget: Budget) -> Found:
    if member.flag_bits & ZIP_ENCRYPTED:
        yield Problem("the member is encrypted")
    elif member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # zipfile unpacks the others without a bound.
        yield Problem("the member is compressed with something other than deflate")
    else:
        try:
            with archive.open(member) as file:
                window = Window(file.read)
                yield from _find(window, budget, ptx.looks_like_ptx(window.peek(0, MIB)))
        except (*_ZIP_ERRORS, OSError):
            yield Problem("the member's data is damaged")


def _find(window: Window, budget: Budget, is_ptx: bool) -> Found:
    start = window.peek(0, elf.HEADER_SIZE)
    header = elf.header_of(start)
    try:
        if is_ptx:
            yield ptx.read_ptx(_all_of(window))
        elif header and header.machine == elf.MACHINE_CUDA:
            yield cubin.read_cubin(_all_of(window))
        else:
            if start.startswith(FATBIN_MAGIC):
                yield from fatbin.read_fatbin(window, budget)
            yield from _find_embedded(window, budget)
            # The section table comes last, so its absence shows that code may be missing too.
            end = header.sections_end if header else elf.HEADER_SIZE
            if start.startswith(ELF_MAGIC) and window.position < end:
                raise BadImageError("the ELF file is cut off")
    except BadImageError as error:
        yield Problem(str(error))


def _all_of(window: Window) -> bytes:
    if window.peek(IMAGE_BYTES, 1):
        raise BadImageError("the image is larger than the limit of 256 MiB")
    return window.take(IMAGE_BYTES)


def _find_embedded(window: Window, budget: Budget) -> Found:
    while window.advance_to(_EMBEDDED):
        if window.peek(0, len(FATBIN_MAGIC)) == FATBIN_MAGIC:
            yield from fatbin.read_fatbin(window, budget)
            continue
        offset = window.position
        try:
            image = _embedded_cubin(window)
            image.offset = offset
            yield image
        except BadImageError as error:
            yield Problem(str(error), offset=offset)


def _embedded_cubin(window: Window) -> Image:
    try:
        size = elf_size(window.peek)
        check_image_size(size)
        if not window.peek(size - 1, 1):
            raise BadImageError("a cubin is cut off")
    except (OSError, BadImageError) as error:
        window.skip(len(ELF_MAGIC))
        raise BadImageError("a cubin is cut off, or larger than the limit of 256 MiB") from error
    return cubin.read_cubin(window.take(size))
