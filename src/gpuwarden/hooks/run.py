"""What is remembered of one run of a hook, to explain its later records."""

import posixpath
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.events.hooks import Hook
from gpuwarden.model.records import FileObject, HookMount

FILE_LIMIT = 64


@dataclass(slots=True)
class Program:
    variables: dict[str, str] = field(default_factory=dict)
    arguments: list[str] = field(default_factory=list)
    unopened_script: str | None = None


@dataclass(slots=True)
class HookRun:
    hook: Hook
    program: Program = field(default_factory=Program)
    file: FileObject | None = None
    has_read_resolver: bool = False
    _opened: BoundedCache[int, FileObject] = field(default_factory=lambda: BoundedCache(FILE_LIMIT))
    _bound: BoundedCache[str, FileObject] = field(default_factory=lambda: BoundedCache(FILE_LIMIT))

    def mounted(self, record: HookMount) -> None:
        if record.operation == "bind" and record.source and record.file.container_path:
            self._bound[record.file.container_path] = record.source

    def opened(self, file: FileObject) -> None:
        self.has_read_resolver |= file.origin == "host" and file.path.endswith("resolv.conf")
        if file.type == "file" and file.size and file.origin != "anonymous":
            earlier = self._opened.get(file.size)
            # An image must not be able to claim a copy by holding a file of the same size.
            if not earlier or earlier.origin != "host":
                self._opened[file.size] = file

    def behind_binds(self, file: FileObject) -> FileObject:
        """A host file stays the host's where the hook itself has bound it into the container."""
        source = self._bound.get(file.container_path) if file.container_path else None
        if source and source.origin == "host" and source.inode in (None, file.inode):
            return replace(file, path=source.path, origin="host", inferred=source.inferred)
        return file

    def original_of(self, memfd: FileObject) -> FileObject | None:
        """A guess, by size, among the files that the hook has opened."""
        is_memfd = memfd.origin == "anonymous" and memfd.size
        original = self._opened.get(memfd.size or 0) if is_memfd else None
        return original and replace(original, inferred=True)

    def is_own_program(self, file: FileObject) -> bool:
        own = self.file
        return bool(own and own.inode and (own.device, own.inode) == (file.device, file.inode))


def name_of(file: FileObject) -> str:
    """A memfd's name is its creator's choice, so no rule should take it for a file's."""
    return "" if file.origin == "anonymous" else posixpath.basename(file.path)
