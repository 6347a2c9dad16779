"""What /proc says about this process, others, and mounts."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpuwarden.host.root import reach
from gpuwarden.model.text import as_text

HOST_PID_NAMESPACE = 0xEFFFFFFC  # PROC_PID_INIT_INO
MINOR_BITS = 20


class Mount(NamedTuple):
    id: int
    device: int  # as the kernel encodes it
    root: str
    point: str
    type: str


class Mapping(NamedTuple):
    start: int
    end: int
    path: bytes

    def file_link(self, pid: int) -> str:
        """Leads to the mapped file itself, even if it has been renamed, covered or deleted."""
        return f"/proc/{pid}/map_files/{self.start:x}-{self.end:x}"


def kernel_device(major: int, minor: int) -> int:
    return major << MINOR_BITS | minor


def node_name() -> str:
    return as_text(os.uname().nodename)


def own_pid_namespace() -> int:
    """The namespace's inode, or 0 for the host's."""
    inode = os.stat("/proc/self/ns/pid").st_ino
    return 0 if inode == HOST_PID_NAMESPACE else inode


def own_capabilities() -> int:
    status = Path("/proc/self/status").read_bytes()
    return int(status.partition(b"\nCapEff:")[2].split()[0], 16)


def in_user_namespace() -> bool:
    path = Path("/proc/self/uid_map")
    return path.exists() and path.read_text().split() != ["0", "0", "4294967295"]


def mounts(pid: int | str = "self") -> Iterator[Mount]:
    for line in Path(f"/proc/{pid}/mountinfo").read_bytes().split(b"\n")[:-1]:
        fields = [os.fsdecode(_unescaped(field)) for field in line.split(b" ")]
        major, minor = map(int, fields[2].split(":"))
        filesystem = fields[fields.index("-", 6) + 1]
        yield Mount(int(fields[0]), kernel_device(major, minor), fields[3], fields[4], filesystem)


def kernel_file_id(path: str) -> tuple[int, int]:
    """The inode number and device as BPF sees them. stat gives others on btrfs and overlays."""
    handle = os.open(reach(path), os.O_PATH)
    try:
        lines = Path(f"/proc/self/fdinfo/{handle}").read_text().splitlines()
        info = dict(line.split(":", 1) for line in lines)
        status = os.fstat(handle)
    finally:
        os.close(handle)
    return int(info.get("ino", status.st_ino)), _mount_device(int(info["mnt_id"]), status.st_dev)


@functools.lru_cache(256)  # a busy node has thousands of mounts
def _mount_device(mount_id: int, stated: int) -> int:
    otherwise = kernel_device(os.major(stated), os.minor(stated))
    for viewer in ("self", 1):  # the host's files are on other mounts than a container's
        with contextlib.suppress(OSError, StopIteration):
            return next(mount.device for mount in mounts(viewer) if mount.id == mount_id)
    return otherwise


def program_of(pid: int) -> tuple[str, str | None]:
    """A process's comm and executable."""
    try:
        comm = Path(f"/proc/{pid}/comm").read_bytes().removesuffix(b"\n")
        return as_text(comm), as_text(os.readlink(f"/proc/{pid}/exe"))
    except OSError:
        return "", None


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] not in b"ZX"
    except OSError:
        return False


def mappings(pid: int, only_executable: bool = False) -> Iterator[Mapping]:
    with open(f"/proc/{pid}/maps", "rb") as maps:
        for line in maps:
            fields = line.rstrip(b"\n").split(None, 5)
            if b"x" in fields[1] or not only_executable:
                start, end = fields[0].split(b"-")
                yield Mapping(int(start, 16), int(end, 16), b"".join(fields[5:]))


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _unescaped(field: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field)
