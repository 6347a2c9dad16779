"""Says what a call's object was, and whose, where the kernel could give only part of that."""

import errno
import os
from typing import NamedTuple

from msgspec.structs import replace

from gpuwarden.host import paths
from gpuwarden.host.deadline import Deadline
from gpuwarden.model.records import FileObject
from gpuwarden.model.text import as_text
from gpuwarden.sensor.layouts import ObjectFlag, Operation, Origin, Slot, TextFlag
from gpuwarden.sensor.text_samples import KernelObject, TextSample

UNRESOLVED = FileObject("", "unknown", inferred=True)


class Resolved(NamedTuple):
    file: FileObject
    link: str | None = None  # the container's link that led out of it


class Resolver:
    def __init__(self, sample: TextSample, rootfs: bytes | None, deadline: Deadline) -> None:
        self._sample = sample
        self._rootfs = rootfs
        self._deadline = deadline

    def exact(self, found: KernelObject | None) -> FileObject:
        """The kernel knows no rootfs in poststop hooks or under a lone nvidia-container-cli."""
        if found is None:
            return UNRESOLVED
        if found.origin != Origin.UNKNOWN or not self._rootfs or found.flags & ObjectFlag.PATH_CUT:
            return found.file()
        by_path = self._by_path(found.path)
        return replace(
            found.file(),
            origin=by_path.origin,
            container_path=by_path.container_path,
            inferred=True,
        )

    def object(self, slot: Slot, base_slot: Slot) -> Resolved:
        found = self._sample.objects.get(slot)
        if found is None:
            return self.named(base_slot)
        file = self.exact(found)
        return Resolved(file, self.named(base_slot).link if file.origin == "host" else None)

    def mount_source(self) -> Resolved:
        """The kernel gives the root of the attached mount, as a path within its filesystem."""
        found, base = (self._sample.objects.get(slot) for slot in (Slot.SOURCE, Slot.SOURCE_BASE))
        if found is None:
            return self.named(Slot.SOURCE_BASE)
        target = self._sample.objects.get(Slot.TARGET)
        # The host may know a rootfs that is bound onto itself by another path, as under LXC.
        if target and found.is_same_file(target) and found.origin != Origin.CONTAINER:
            place = self.exact(target)
            if place.container_path == "/":
                return Resolved(place)
        if self._sample.operation == Operation.MOVE_MOUNT:
            base = None  # that descriptor has moved with the mount, and now shows the target
        elif base and found.is_same_file(base) and not base.name:
            if base.origin != Origin.ANONYMOUS:
                return Resolved(self.exact(base))
            base = None
        file, on_host = found.file(), paths.path_on_host(found.device, found.path)
        if found.origin == Origin.CONTAINER:
            return Resolved(replace(file, path=as_text(on_host or found.path)))
        if on_host is None and found.path == b"/" and not (base and base.name):
            return Resolved(new_filesystem(found))
        named = self.named(Slot.SOURCE_BASE) if base else Resolved(UNRESOLVED)
        place = self._by_path(on_host) if on_host else named.file
        file = replace(
            file,
            path=place.path,
            origin=place.origin,
            container_path=place.container_path,
            inferred=on_host is None or place.origin == "container",
        )
        return Resolved(file, None if file.origin == "container" else named.link)

    def named(self, base_slot: Slot) -> Resolved:
        base, root = (self._sample.objects.get(slot) for slot in (base_slot, Slot.ROOT))
        if base is None or root is None:
            return Resolved(UNRESOLVED)
        start = self.exact(base)
        if not base.name:
            return Resolved(start)
        if start.origin == "anonymous" or base.flags & ObjectFlag.PATH_CUT:
            lexical = as_text(os.path.join(base.path, base.name))
            return Resolved(FileObject(lexical, start.origin, inferred=True))
        if base.container_path and root.container_path:
            return Resolved(self._confined(base, root))
        try:
            followed = self._follow(base, root)
        except OSError:
            return Resolved(replace(UNRESOLVED, path=as_text(os.path.join(base.path, base.name))))
        file = self._by_path(followed.path)
        if not followed.is_certain:
            file = replace(file, origin="unknown", container_path=None)
        links = (self._by_path(link).container_path for link in reversed(followed.links))
        return Resolved(
            file, None if file.origin == "container" else next(filter(None, links), None)
        )

    def _confined(self, base: KernelObject, root: KernelObject) -> FileObject:
        """No link leads out of a process's root, so none needs to be read."""
        top, start = root.container_path or b"/", base.container_path or b"/"
        inside = paths.follow(top, start, base.name, True, lambda _: None)
        path = base.path.removesuffix(start.rstrip(b"/")).rstrip(b"/") + inside.path
        if not inside.is_certain:
            return FileObject(as_text(path), "unknown", inferred=True)
        return FileObject(as_text(path), "container", as_text(inside.path), inferred=True)

    def _follow(self, base: KernelObject, root: KernelObject) -> paths.Followed:
        keeps_link = bool(self._sample.flags & TextFlag.KEEPS_LINK)
        start = base.path
        if self._rootfs and base.container_path:  # which a pivot may have moved
            start = os.path.normpath(self._rootfs + base.container_path)

        def work() -> paths.Followed:
            read = paths.link_reader(self._sample.pid, root.inode if root.path == b"/" else 0)
            return paths.follow(root.path, start, base.name, keeps_link, read)

        if not start.startswith(b"/"):
            raise OSError(errno.ENOTDIR, "Not a directory")
        return self._deadline.run(work)

    def _by_path(self, path: bytes) -> FileObject:
        if not self._rootfs:
            return FileObject(as_text(path), "unknown", inferred=True)
        if inside := paths.below(path, self._rootfs):
            return FileObject(as_text(path), "container", as_text(inside), inferred=True)
        return FileObject(as_text(path), "host", inferred=True)


def new_filesystem(root: KernelObject) -> FileObject:
    return FileObject(root.filesystem, "anonymous", type="directory", filesystem=root.filesystem)
