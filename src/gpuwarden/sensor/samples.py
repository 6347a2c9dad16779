"""Unpacks the ring's samples. Nothing here looks at the machine."""

from dataclasses import dataclass

from gpuwarden.model import devices, records
from gpuwarden.model.text import as_text
from gpuwarden.sensor import layouts
from gpuwarden.sensor.layouts import IoctlFlag, Kind, Node, Origin, Role, Stage, Tag, TextFlag

LOADER_VARIABLES = ("LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH", "GCONV_PATH")
CUT_MARK = b"/..."

NODE_NAMES: dict[int, str] = {
    Node.CONTROL: devices.CONTROL,
    Node.UVM: devices.UVM,
    Node.UVM_TOOLS: devices.UVM_TOOLS,
}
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
    origin: int
    flags: int
    strings: dict[int, list[bytes]]
    depth_in_rootfs: int  # how many components of the path lie below the rootfs

    def text(self, tag: Tag) -> str | None:
        return as_text(self.strings[tag][0]) if tag in self.strings else None

    def path(self) -> bytes:
        components = self.strings.get(Tag.PATH, [])
        if self.origin == Origin.ANONYMOUS:
            return b"".join(components)
        return (CUT_MARK if self.flags & TextFlag.PATH_CUT else b"") + _joined(components)

    def file(self) -> records.FileObject:
        container_path = None
        if self.origin == Origin.CONTAINER:
            components = self.strings.get(Tag.PATH, [])
            is_cut = self.flags & TextFlag.PATH_CUT and self.depth_in_rootfs == len(components)
            inside = _joined(components[: self.depth_in_rootfs])
            container_path = as_text((CUT_MARK if is_cut else b"") + inside)
        return records.FileObject(as_text(self.path()), _ORIGINS[self.origin], container_path)


def unpack_text(sample: bytes, time: int) -> TextSample:
    _, pid, kind, start_id, hook_pid, role, stage, _, _, number, related, _, origin, flags = (
        layouts.TEXT.unpack(sample)
    )
    strings: dict[int, list[bytes]] = {}
    depth = 0
    for string in filter(None, sample[layouts.TEXT.size :].split(b"\0")):
        if string[0] == Tag.ROOTFS:
            depth = len(strings.get(Tag.PATH, ()))
        strings.setdefault(string[0], []).append(string[1:])
    return TextSample(
        time,
        pid,
        kind,
        start_id,
        hook_pid,
        role,
        stage,
        number,
        related,
        origin,
        flags,
        strings,
        depth,
    )


def process_info(sample: TextSample) -> records.ProcessInfo:
    return records.ProcessInfo(
        pid=sample.pid,
        comm=sample.text(Tag.COMM) or "",
        exe=as_text(sample.path()) if Tag.PATH in sample.strings else None,
        ppid=sample.related_pid,
        uid=sample.number,
        cgroup=as_text(_joined(sample.strings.get(Tag.CGROUP, []))),
        role=_ROLES.get(sample.role, "runtime"),
        start_id=sample.start_id,
    )


def hook_record(sample: TextSample) -> records.Record:
    common = (sample.time, sample.pid, sample.hook_pid, sample.file())
    if sample.kind == Kind.HOOK_MAP:
        return records.HookMap(*common)
    if sample.kind == Kind.HOOK_OPEN:
        return records.HookOpen(*common, sample.text(Tag.REQUESTED), sample.number)
    assignments = (as_text(text).partition("=") for text in sample.strings.get(Tag.VARIABLE, ()))
    arguments = [as_text(argument) for argument in sample.strings.get(Tag.ARGUMENT, ())]
    return records.HookExec(
        *common,
        requested=sample.text(Tag.REQUESTED) or "",
        arguments=arguments + ["..."] * bool(sample.flags & TextFlag.ARGUMENTS_CUT),
        variables={name: value for name, _, value in assignments if name in LOADER_VARIABLES},
        first=bool(sample.flags & TextFlag.FIRST_EXEC),
        script=bool(sample.flags & TextFlag.SCRIPT),
        stage=_STAGES.get(sample.stage),
    )


def driver_open(sample: bytes, time: int) -> records.DriverOpen:
    _, pid, _, node, minor = layouts.OPEN.unpack(sample)
    return records.DriverOpen(time, pid, _device(node, minor))


def ioctl(sample: bytes, time: int) -> records.Ioctl:
    _, pid, _, node, minor, request, number, size, result, argument, block, flags = (
        layouts.IOCTL.unpack(sample)
    )
    entry = layouts.IOCTL.size
    exit_ = entry + argument + block
    return records.Ioctl(
        time,
        pid,
        _device(node, minor),
        request,
        number,
        size,
        result if flags & IoctlFlag.RETURNED else None,
        sample[entry : entry + argument] if flags & IoctlFlag.ARGUMENT_BEFORE else None,
        sample[exit_ : exit_ + argument] if flags & IoctlFlag.ARGUMENT_AFTER else None,
        sample[entry + argument : exit_] if flags & IoctlFlag.BLOCK_BEFORE else None,
        sample[exit_ + argument :] if flags & IoctlFlag.BLOCK_AFTER else None,
        bool(flags & IoctlFlag.WRAPPED),
    )


def _device(node: int, minor: int) -> str:
    return NODE_NAMES.get(node) or f"nvidia{minor}"


def _joined(leaf_first: list[bytes]) -> bytes:
    return b"/" + b"/".join(reversed(leaf_first))
