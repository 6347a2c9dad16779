"""The programs that a container's hooks ran, and which started which."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpuwarden.model.events.hooks import HookEvent, HookExecuted, HookStarted
from gpuwarden.model.findings import Severity
from gpuwarden.model.text import counted
from gpuwarden.outputs.words import clipped

PROGRAM_LIMIT = 100
ARGUMENT_CHARACTERS = 400
DEEDS = {
    "hook.library_load": ("library", "libraries"),
    "hook.file_open": ("open", "opens"),
    "hook.write": ("write", "writes"),
    "hook.mount": ("mount", "mounts"),
    "hook.socket": ("socket", "sockets"),
    "hook.ptrace": ("trace", "traces"),
}


@dataclass
class Program:
    pid: int | None
    path: str
    arguments: str = ""
    stage: str | None = None  # of a hook itself
    variables: dict[str, str] = field(default_factory=dict)
    from_container: bool = False
    worst: Severity | None = None
    kinds: Counter[str] = field(default_factory=Counter)
    children: list["Program"] = field(default_factory=list)

    def deeds(self) -> Iterator[str]:
        for kind, nouns in DEEDS.items():
            if self.kinds[kind]:
                yield counted(self.kinds[kind], *nouns)
        if self.kinds["denied"]:
            yield f"{self.kinds['denied']:,} denied"
        if self.kinds["hook.survivor"]:
            yield "outlived its hook"


class HookTree:
    """A program that replaced another by exec is its child, with the same pid."""

    def __init__(self) -> None:
        self.roots: list[Program] = []
        self.is_cut = False
        self._size = 0
        self._running: dict[tuple[int | None, int | None], Program] = {}

    def add(self, event: HookEvent) -> None:
        program = self._running.get((event.hook.pid, event.process.pid))
        is_exec = isinstance(event, HookStarted | HookExecuted)
        if program is None or (is_exec and not _was_denied(event)):
            program = self._new_program(event)
        if program:
            program.kinds["denied" if _was_denied(event) else event.kind] += event.count

    def mark(self, event: HookEvent, severity: Severity) -> None:
        program = self._running.get((event.hook.pid, event.process.pid))
        if program and (program.worst is None or severity.rank > program.worst.rank):
            program.worst = severity

    def _new_program(self, event: HookEvent) -> Program | None:
        hook, process = event.hook, event.process
        if self._size >= PROGRAM_LIMIT:
            self.is_cut = True
            self._running.pop((hook.pid, process.pid), None)
            return None
        self._size += 1
        program = Program(process.pid, process.exe or process.comm or "unknown")
        if isinstance(event, HookStarted | HookExecuted) and not _was_denied(event):
            program.path = event.path or program.path
            program.arguments = clipped(" ".join(event.arguments[1:]), ARGUMENT_CHARACTERS)
            program.from_container = event.origin == "container"
        kin = (self._running.get((hook.pid, pid)) for pid in (process.pid, process.ppid, hook.pid))
        parent = None if isinstance(event, HookStarted) else next(filter(None, kin), None)
        if parent:
            parent.children.append(program)
        else:
            program.stage, program.variables = hook.stage or "hook", event.variables
            self.roots.append(program)
        self._running[hook.pid, process.pid] = program
        return program


def _was_denied(event: HookEvent) -> bool:
    return event.verdict is not None and event.verdict.action == "denied"
