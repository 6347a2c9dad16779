"""Picks out changes to the toolkit's own files. The kernel reports any with a likely name."""

import contextlib
import os
from collections.abc import Iterator

from gpuwarden.host import paths, procfs, toolkit
from gpuwarden.host.deadline import Deadline
from gpuwarden.host.root import real_path
from gpuwarden.model.records import Change, ToolkitChange, ToolkitPart
from gpuwarden.model.text import as_text
from gpuwarden.sensor import layouts
from gpuwarden.sensor.layouts import Slot, TextFlag
from gpuwarden.sensor.text_samples import KernelObject, TextSample

NAME_LIMIT = 256
SPEC_SUFFIXES = (b".json", b".yaml")  # engines pass over other files, such as half-written ones

FileId = tuple[int, int]


class GuardedFiles:
    """A file is known by its folder's inode too, as a pod that mounts it sees another path."""

    def __init__(self) -> None:
        self._files: dict[bytes, ToolkitPart] = {}
        self._spec_folders: dict[bytes, ToolkitPart] = {}
        self._folders: dict[FileId, bytes] = {}
        self._deadline = Deadline()

    def refresh(self, found: toolkit.Toolkit) -> None:
        usual = [
            f"{folder}/{name}" for folder in toolkit.PROGRAM_FOLDERS for name in toolkit.PROGRAMS
        ]
        self._files = _parts([*usual, *found.programs], "program") | _parts(found.configs, "config")
        self._spec_folders = _parts(found.cdi_folders, "cdi_spec") | _parts(
            list(toolkit.HOOKS_D_FOLDERS), "hooks_d"
        )
        self._folders = {}
        for folder in {*map(os.path.dirname, self._files), *self._spec_folders}:
            with contextlib.suppress(OSError):
                self._folders[procfs.kernel_file_id(os.fsdecode(folder))] = folder

    def kernel_names(self) -> dict[bytes, bytes]:
        names = sorted({os.path.basename(path) for path in (*self._files, *self._spec_folders)})
        size = layouts.SHORT_NAME.size - 1
        return {layouts.SHORT_NAME.pack(name[:size]): b"\1" for name in names[:NAME_LIMIT]}

    def changes_in(self, sample: TextSample, operation: Change) -> Iterator[ToolkitChange]:
        for slot, base_slot in ((Slot.TARGET, Slot.TARGET_BASE), (Slot.SOURCE, Slot.SOURCE_BASE)):
            found, base = sample.objects.get(slot), sample.objects.get(base_slot)
            if base and not base.name:  # the call gave a descriptor
                found = found or base
            path = self._host_path(found) if found else self._named_path(sample, base)
            if part := self._part_of(path):
                inferred = found is None
                yield ToolkitChange(
                    sample.time, sample.pid, as_text(path), part, operation, inferred
                )
                return

    def _host_path(self, found: KernelObject) -> bytes:
        name = os.path.basename(found.path)
        if folder := self._folders.get((found.parent_inode, found.device)):
            return os.path.join(folder, name)
        # Its folder may be newer than the last refresh.
        return self._confirmed(found.path, (found.parent_inode, found.device))

    def _confirmed(self, path: bytes, folder_id: FileId) -> bytes:
        """A container can have a file of its own at the same path."""
        with contextlib.suppress(OSError):
            folder = os.fsdecode(os.path.dirname(path))
            if self._part_of(path) and procfs.kernel_file_id(folder) == folder_id:
                return path
        return b""

    def _named_path(self, sample: TextSample, base: KernelObject | None) -> bytes:
        root = sample.objects.get(Slot.ROOT)
        if base is None or root is None or not self._may_be_guarded(base.name):
            return b""
        folder = self._folders.get((base.inode, base.device))
        if folder and b"/" not in base.name:
            return os.path.join(folder, base.name)
        with contextlib.suppress(OSError):
            return self._deadline.run(lambda: self._follow(sample, base, root))
        return b""

    def _follow(self, sample: TextSample, base: KernelObject, root: KernelObject) -> bytes:
        keeps_link = bool(sample.flags & TextFlag.KEEPS_LINK)
        read = paths.link_reader(sample.pid, root.inode)
        path = paths.follow(root.path, base.path, base.name, keeps_link, read).path
        if (root.inode, root.device) == procfs.kernel_file_id("/"):
            return path
        seen_from_root = os.path.dirname(paths.below(path, root.path) or path)
        folder_id = procfs.kernel_file_id(f"/proc/{sample.pid}/root{os.fsdecode(seen_from_root)}")
        folder = self._folders.get(folder_id)
        return os.path.join(folder, os.path.basename(path)) if folder else b""

    def _may_be_guarded(self, name: bytes) -> bool:
        last = b"/" + os.path.basename(name)
        return last.endswith(SPEC_SUFFIXES) or any(path.endswith(last) for path in self._files)

    def _part_of(self, path: bytes) -> ToolkitPart | None:
        is_spec = path.endswith(SPEC_SUFFIXES)
        return self._files.get(path) or (
            self._spec_folders.get(os.path.dirname(path)) if is_spec else None
        )


def _parts(listed: list[str], part: ToolkitPart) -> dict[bytes, ToolkitPart]:
    """Both a link and what it leads to, since changing either changes what is run or read."""
    links = [os.path.join(real_path(folder), name) for folder, name in map(os.path.split, listed)]
    return dict.fromkeys(map(os.fsencode, [*links, *map(real_path, listed)]), part)
