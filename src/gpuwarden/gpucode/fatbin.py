"""Splits a fatbin into its images, and decompresses them."""

import hashlib
import struct
from collections.abc import Iterator
from typing import Literal, NamedTuple

import lz4.block
import zstandard

from gpuwarden.gpucode import cubin, ptx
from gpuwarden.gpucode.limits import BadImageError, Budget, check_image_size
from gpuwarden.gpucode.results import Image, Problem
from gpuwarden.gpucode.signals import clear_stubs
from gpuwarden.gpucode.window import Window
from gpuwarden.host.gpu_images import FATBIN_HEADER

KIND_PTX, KIND_CUBIN = 1, 2
FLAG_LZ4, FLAG_ZSTD = 0x2000, 0x8000
TARGET_SUFFIXES = {0x100000: "a", 0x200000: "f"}

_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")


class _Entry(NamedTuple):
    kind: int
    header_size: int
    padded_size: int
    compressed_size: int
    sm: int
    flags: int
    plain_size: int

    @property
    def suffix(self) -> str:
        return next((text for flag, text in TARGET_SUFFIXES.items() if self.flags & flag), "")

    @property
    def compression(self) -> Literal["lz4", "zstd"] | None:
        if self.flags & FLAG_ZSTD:
            return "zstd"
        return "lz4" if self.flags & FLAG_LZ4 else None


def read_fatbin(window: Window, budget: Budget) -> Iterator[Image | Problem]:
    """Reads the fatbin at the window's position. A bad image does not hide its neighbours."""
    digest = hashlib.sha256()
    images: list[Image] = []

    def take(size: int) -> bytes:
        data = window.take(size)
        if len(data) < size:
            raise BadImageError("a fatbin is cut off")
        digest.update(data)
        return data

    start = window.position
    try:
        header_size, entries_size = FATBIN_HEADER.unpack(take(FATBIN_HEADER.size))
        if header_size < FATBIN_HEADER.size:
            raise BadImageError("a fatbin's header is damaged")
        take(header_size - FATBIN_HEADER.size)
        end = window.position + entries_size
        while (offset := window.position) < end:
            entry = _Entry(*_ENTRY.unpack(take(_ENTRY.size)))
            _check(entry, end - offset)
            take(entry.header_size - _ENTRY.size)
            payload = take(entry.padded_size)
            try:
                images.append(_read_image(entry, payload, budget))
                images[-1].offset = offset + entry.header_size
            except BadImageError as error:
                yield Problem(str(error), offset=offset + entry.header_size)
    except BadImageError as error:
        yield Problem(str(error), offset=start)
    else:
        for image in images:
            image.fatbin_sha256 = digest.hexdigest()
    clear_stubs(images)
    yield from images


def _check(entry: _Entry, room: int) -> None:
    size = entry.header_size + entry.padded_size
    check_image_size(size)
    if entry.header_size < _ENTRY.size or size > room:
        raise BadImageError("an entry does not fit its fatbin")


def _read_image(entry: _Entry, payload: bytes, budget: Budget) -> Image:
    if entry.kind not in (KIND_PTX, KIND_CUBIN):
        # Link-time IR claims to be zstd, but is not.
        digest = hashlib.sha256(payload).hexdigest()
        arch = f"sm_{entry.sm}{entry.suffix}"
        return Image(kind="ir", arch=arch, sha256=digest, size=len(payload), kernels=[])
    data = _decompress(entry, payload, budget) if entry.compression else payload
    image = ptx.read_ptx(data) if entry.kind == KIND_PTX else cubin.read_cubin(data, entry.suffix)
    image.compression = entry.compression
    return image


def _decompress(entry: _Entry, payload: bytes, budget: Budget) -> bytes:
    check_image_size(entry.plain_size)
    budget.spend(entry.plain_size)
    compressed = memoryview(payload)[: entry.compressed_size]
    try:
        if entry.compression == "lz4":
            return bytes(lz4.block.decompress(compressed, uncompressed_size=entry.plain_size))
        # The library believes a size in the frame, whatever maximum it is given.
        if zstandard.frame_content_size(compressed) > entry.plain_size:
            raise BadImageError("an image unpacks to more than it claims")
        return zstandard.decompress(compressed, max_output_size=entry.plain_size)
    except (lz4.block.LZ4BlockError, zstandard.ZstdError) as error:
        raise BadImageError(
            f"an image's {entry.compression} data is damaged, or unpacks to more than it claims"
        ) from error
