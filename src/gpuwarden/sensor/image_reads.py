"""Reads a loaded image from the kernel's copy, or after the call from its process or file."""

import errno
import os
from typing import BinaryIO, NamedTuple

from gpuwarden.gpucode.client import LARGEST_IMAGE
from gpuwarden.host import gpu_images
from gpuwarden.host.files import open_in_root
from gpuwarden.host.gpu_images import Digest

PATH_LIMIT = 4096


class Image(NamedTuple):
    digest: Digest
    data: bytes
    is_late: bool


def read_copy(copy: bytes) -> Image | None:
    try:
        digest = gpu_images.digest_image(lambda offset, size: copy[offset : offset + size])
    except OSError:
        return None
    return Image(digest, copy[: digest.size], is_late=False)


def file_name(copy: bytes) -> bytes:
    name, nul, _ = copy[:PATH_LIMIT].partition(b"\0")
    if not nul:
        raise OSError(errno.EFAULT, "The file's name could not be read")
    return name


def read_file(pid: int, name: bytes, called_at: int) -> Image:
    cwd = os.readlink(b"/proc/%d/cwd" % pid)
    with open_in_root(pid, os.path.join(cwd, name)) as file:
        read = _reader(file, 0)
        image = _with_bytes(gpu_images.digest_bytes(read, os.fstat(file.fileno()).st_size), read)
        if os.fstat(file.fileno()).st_ctime_ns > called_at:
            raise OSError(errno.ESTALE, "The file changed before it could be read")
        return image


def read_process_memory(pid: int, address: int, copy: bytes = b"") -> Image:
    """Reads after the call, so whatever the kernel did copy serves to check that it is the same."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        read = _reader(memory, address)
        image = _with_bytes(gpu_images.digest_image(read), read)
        if read(0, len(copy)) != copy:
            raise changed()
        return image


def changed() -> OSError:
    return OSError(errno.ESTALE, "The image changed before it could be read")


def _with_bytes(digest: Digest, read: gpu_images.Read) -> Image:
    """The parser hashes these again, so it notices if they have changed in between."""
    return Image(
        digest, read(0, digest.size) if digest.size <= LARGEST_IMAGE else b"", is_late=True
    )


def _reader(file: BinaryIO, base: int) -> gpu_images.Read:
    def read(offset: int, size: int) -> bytes:
        try:
            return os.pread(file.fileno(), size, base + offset)
        except (OSError, OverflowError):
            return b""

    return read
