"""Unpacks the samples that hold files and strings. Nothing here looks at the machine."""

import stat
from dataclasses import dataclass, field

from gpuwarden.model import records
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.text import as_text
from gpuwarden.sensor import layouts
from gpuwarden.sensor.layouts import ObjectFlag, Origin, Role, Slot, Stage, Tag, TextFlag

CUT_MARK = b"/..."
UNFINISHED_LIMIT = 256

_ROLES: dict[int, records.Role] = {
    Role.NONE: "host",
    Role.HOOK: "hook",
    Role.WORKLOAD: "workload",
}
_STAGES: dict[int, records.Stage] = {
    Stage.CREATE_CONTAINER: "createContainer",
    Stage.START_CONTAINER: "startContainer",
}
_ORIGINS: dict[int, records.Origin] = {
    Origin.UNKNOWN: "unknown",
    Origin.HOST: "host",
    Origin.CONTAINER: "container",
    Origin.ANONYMOUS: "anonymous",
}
_TYPES: dict[int, records.FileType] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "link",
    stat.S_IFCHR: "char_device",
    stat.S_IFBLK: "block_device",
    stat.S_IFIFO: "fifo",
    stat.S_IFSOCK: "socket",
}


@dataclass(slots=True)
class KernelObject:
    inode: int
    parent_inode: int
    size: int
    device: int
    mode: int
    origin: int
    flags: int
    filesystem: str
    components: list[bytes] = field(default_factory=list)  # leaf first
    depth_in_rootfs: int = 0  # how many of them lie below the rootfs
    name: bytes = b""  # that the call looked up from here

    @property
    def path(self) -> bytes:
        if self.flags & ObjectFlag.NAMELESS:
            return b"".join(self.components)
        return (CUT_MARK if self.flags & ObjectFlag.PATH_CUT else b"") + _joined(self.components)

    @property
    def container_path(self) -> bytes | None:
        if self.origin != Origin.CONTAINER:
            return None
        is_cut = self.flags & ObjectFlag.PATH_CUT and self.depth_in_rootfs == len(self.components)
        return (CUT_MARK if is_cut else b"") + _joined(self.components[: self.depth_in_rootfs])

    def is_same_file(self, other: "KernelObject") -> bool:
        return (self.device, self.inode) == (other.device, other.inode)

    def file(self) -> records.FileObject:
        origin, inside = _ORIGINS[self.origin], self.container_path
        is_detached = origin == "anonymous" and not self.flags & ObjectFlag.NAMELESS
        if is_detached and self.filesystem != "proc":
            origin = "unknown"  # it can be a copy of any tree
        if self.flags & ObjectFlag.BIND_LOST:
            origin = "unknown"
        return records.FileObject(
            as_text(self.path),
            origin,
            as_text(inside) if inside else None,
            type=_TYPES.get(stat.S_IFMT(self.mode)),
            filesystem=self.filesystem,
            device=self.device,
            inode=self.inode or None,
            size=self.size,
            sealed=bool(self.flags & ObjectFlag.SEALED),
        )


@dataclass(slots=True)
class TextSample:
    time: int
    pid: int
    kind: int
    start_id: int
    hook_pid: int
    role: int
    stage: int
    number: int
    related_pid: int
    operation: int
    flags: int
    strings: dict[int, list[bytes]] = field(default_factory=dict)
    objects: dict[int, KernelObject] = field(default_factory=dict)

    def text(self, tag: Tag) -> str | None:
        return as_text(self.strings[tag][0]) if tag in self.strings else None

    def path(self) -> bytes:
        target = self.objects.get(Slot.TARGET)
        return target.path if target else b""


class TextUnpacker:
    def __init__(self) -> None:
        self._parts: BoundedCache[tuple[int, int], bytes] = BoundedCache(UNFINISHED_LIMIT)
        self.broken = 0

    def unpack(self, data: bytes, time: int) -> TextSample | None:
        """None for a part that is sent ahead, and for a sample that has lost one."""
        since_boot, pid, kind, start_id, hook_pid, role, stage, *rest = layouts.TEXT.unpack(data)
        _, _, number, sent_ahead, related, _, operation, flags, objects = rest
        ahead = (self._parts.pop((since_boot, pid)) or b"") if sent_ahead else b""
        text = ahead + data[layouts.TEXT.size :]
        if len(ahead) != sent_ahead:
            self.broken += not flags & TextFlag.PART
        elif flags & TextFlag.PART:
            self._parts[since_boot, pid] = text
        else:
            sample = TextSample(
                time, pid, kind, start_id, hook_pid, role, stage, number, related, operation, flags
            )
            return _filled(sample, text, objects)
        return None


def _filled(sample: TextSample, strings: bytes, objects: bytes) -> TextSample:
    current = None
    for string in filter(None, strings.split(b"\0")):
        tag, text = string[0], string[1:]
        if tag == Tag.PATH and current:
            if text != b"/":  # the name of a filesystem's root
                current.components.append(text)
        elif tag >= Tag.OBJECT:
            slot = tag - Tag.OBJECT
            inode, parent, size, device, mode, origin, object_flags = layouts.OBJECT.unpack(
                objects, slot * layouts.OBJECT.size
            )
            current = sample.objects[slot] = KernelObject(
                inode, parent, size, device, mode, origin, object_flags, as_text(text)
            )
        elif tag == Tag.ROOTFS and current:
            current.depth_in_rootfs = len(current.components)
        elif tag == Tag.NAME and current:
            current.name = text
        else:
            sample.strings.setdefault(tag, []).append(text)
    return sample


def process_info(sample: TextSample) -> records.ProcessInfo:
    admin, uid = divmod(sample.number, 1 << 32)
    return records.ProcessInfo(
        pid=sample.pid,
        comm=sample.text(Tag.COMM) or "",
        exe=as_text(sample.path()) or None,
        ppid=sample.related_pid,
        uid=uid,
        cgroup=as_text(_joined(sample.strings.get(Tag.CGROUP, []))),
        role=_ROLES.get(sample.role, "runtime"),
        start_id=sample.start_id,
        admin=bool(admin),
    )


def hook_exec(sample: TextSample, file: records.FileObject) -> records.HookExec:
    assignments = (as_text(text).partition("=") for text in sample.strings.get(Tag.VARIABLE, ()))
    arguments = [as_text(argument) for argument in sample.strings.get(Tag.ARGUMENT, ())]
    return records.HookExec(
        sample.time,
        sample.pid,
        sample.hook_pid,
        file,
        requested=sample.text(Tag.REQUESTED) or "",
        arguments=arguments + ["..."] * bool(sample.flags & TextFlag.ARGUMENTS_CUT),
        variables={key: value for key, _, value in assignments if key in records.LOADER_VARIABLES},
        first=bool(sample.flags & TextFlag.FIRST_EXEC),
        script=bool(sample.flags & TextFlag.SCRIPT),
        stage=_STAGES.get(sample.stage),
    )


def _joined(leaf_first: list[bytes]) -> bytes:
    return b"/" + b"/".join(reversed(leaf_first))
