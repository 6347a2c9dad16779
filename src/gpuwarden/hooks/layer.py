"""Turns the records of hook processes into events that say which hook acted, and on what."""

import os
import posixpath
import socket
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from gpuwarden.hooks.run import HookRun, Program, name_of
from gpuwarden.model import records
from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.events import Event, hooks, moment
from gpuwarden.model.events.hooks import Access, Hook, Source
from gpuwarden.model.identity import Actor, Declared
from gpuwarden.model.records import FileObject, HookRecord, Stage

HOOK_LIMIT = 4096
O_PATH = 0o10000000
CONTAINER_STAGES = ("createContainer", "startContainer")


class HookLayer:
    def __init__(self) -> None:
        # A hook's children can outlive it, so these stay until the pid is a hook's again.
        self._runs: BoundedCache[int, HookRun] = BoundedCache(HOOK_LIMIT)
        self._programs: BoundedCache[int, Program] = BoundedCache(HOOK_LIMIT)
        self.toolkit = records.ToolkitInfo([], [])

    def observe(self, record: HookRecord, actor: Actor, declared: Declared) -> Iterator[Event]:
        verdict: records.Verdict | None = getattr(record, "verdict", None)
        if isinstance(record, records.HookExec) and not (verdict and verdict.action == "denied"):
            self._executed(record, declared)
        run = self._runs.get(record.hook_pid) or HookRun(Hook(pid=record.hook_pid))
        common: dict[str, Any] = {
            "time": moment(record.time),
            "process": actor.process,
            "container": actor.container,
            "verdict": verdict,
            "hook": run.hook,
            "variables": (self._programs.get(record.pid) or run.program).variables,
        }
        match record:
            case records.HookOpen():
                yield from self._opened(record, run, common)
            case records.HookMap():
                yield hooks.HookLoadedLibrary(**common, **_code_fields(record.file, run))
            case records.HookExec() if record.first:
                yield hooks.HookStarted(
                    **common,
                    **_code_fields(record.file, run),
                    arguments=record.arguments,
                    inherited=_inherited(record, declared),
                )
            case records.HookExec():
                yield hooks.HookExecuted(
                    **common,
                    **_code_fields(record.file, run),
                    arguments=record.arguments,
                    sealed=record.file.sealed,
                    toolkit=self._is_toolkit(record.file, run),
                )
            case records.HookChange():
                is_log = not {record.file.path, record.requested}.isdisjoint(self.toolkit.logs)
                yield hooks.HookWrote(**common, **_change_fields(record, run), log=is_log)
            case records.HookMount():
                yield hooks.HookMounted(
                    **common, **_change_fields(record, run), host_namespace=record.host_namespace
                )
                run.mounted(record)
            case records.HookSocket():
                yield hooks.HookOpenedSocket(
                    **common,
                    family=_constant(socket.AddressFamily, record.family),
                    socket_type=_constant(socket.SocketKind, record.socket_type),
                    name_service=run.has_read_resolver and record.socket_type == socket.SOCK_DGRAM,
                )
            case records.HookPtrace():
                yield hooks.HookTraced(
                    **common,
                    operation=record.operation,
                    request=record.request,
                    target=record.target,
                )
            case records.HookSurvivor():
                yield hooks.HookOutlived(**common)

    def process_exited(self, pid: int) -> None:
        self._programs.pop(pid)

    def _executed(self, record: records.HookExec, declared: Declared) -> None:
        script = record.requested if record.script else None
        program = self._programs[record.pid] = Program(record.variables, record.arguments, script)
        if record.first:
            is_nvidia = self._names_toolkit(record.requested) or self._names_toolkit(
                record.file.path
            )
            stage = _claim_stage(record, declared.hooks_to_come)
            hook = Hook(record.requested, stage, record.pid, "nvidia" if is_nvidia else "other")
            self._runs[record.pid] = HookRun(hook, program, record.file)

    def _opened(
        self, record: records.HookOpen, run: HookRun, common: dict[str, Any]
    ) -> Iterator[Event]:
        file = run.behind_binds(record.file)
        fields = common | _file_fields(file)
        run.opened(file)
        yield hooks.HookOpenedFile(
            **fields, requested=record.requested, access=_access(record.flags)
        )
        # An exec resolves only a script's interpreter. The script shows when that opens it.
        program = self._programs.get(record.pid)
        if program and program.unopened_script and program.unopened_script == record.requested:
            program.unopened_script = None
            is_toolkit = program is run.program or self._is_toolkit(file, run)
            yield hooks.HookExecuted(
                **fields, arguments=program.arguments, script=True, toolkit=is_toolkit
            )

    def _names_toolkit(self, path: str) -> bool:
        return posixpath.basename(path).startswith("nvidia-") or path in self.toolkit.programs

    def _is_toolkit(self, file: FileObject, run: HookRun) -> bool:
        is_named = file.origin != "anonymous" and self._names_toolkit(file.path)
        return is_named or run.is_own_program(file)


def toolkit_changed(record: records.ToolkitChange, actor: Actor) -> Event:
    return hooks.ToolkitChanged(
        time=moment(record.time),
        process=actor.process,
        container=actor.container,
        path=record.path,
        part=record.part,
        operation=record.operation,
        inferred=record.inferred,
    )


def start_unseen(cause: records.Unseen, time: int | None, actor: Actor) -> Event:
    return hooks.StartUnseen(
        time=moment(time), process=actor.process, container=actor.container, cause=cause
    )


def _object_fields(file: FileObject) -> dict[str, Any]:
    return {
        "path": file.path,
        "name": name_of(file),
        "origin": file.origin,
        "container_path": file.container_path,
        "file_type": file.type,
        "filesystem": file.filesystem,
        "inferred": file.inferred,
    }


def _file_fields(file: FileObject, source: FileObject | None = None) -> dict[str, Any]:
    described = source and Source(**_object_fields(source))
    return _object_fields(file) | {"inode": file.inode, "source": described}


def _code_fields(file: FileObject, run: HookRun) -> dict[str, Any]:
    return _file_fields(run.behind_binds(file), run.original_of(file))


def _change_fields(record: records.HookChange | records.HookMount, run: HookRun) -> dict[str, Any]:
    is_write = isinstance(record, records.HookChange)
    return _file_fields(
        run.behind_binds(record.file) if is_write else record.file, record.source
    ) | {
        "operation": record.operation,
        "requested": record.requested,
        "link": record.link,
    }


def _inherited(record: records.HookExec, declared: Declared) -> list[str]:
    """Earlier stages get the runtime's environment, and startContainer is meant to get this one."""
    if record.stage != "createContainer":
        return []
    assignments = (f"{name}={value}" for name, value in record.variables.items())
    return [text.partition("=")[0] for text in assignments if text in declared.variables]


def _claim_stage(
    record: records.HookExec, hooks_to_come: list[records.DeclaredHook]
) -> Stage | None:
    """Four stages look alike to the kernel. The runtime runs them in the bundle's order."""
    if record.stage:
        return record.stage
    for declared in hooks_to_come:
        if declared.path == record.requested and declared.stage not in CONTAINER_STAGES:
            hooks_to_come.remove(declared)
            return declared.stage
    return None


def _constant(names: type[IntEnum], number: int) -> str:
    try:
        return names(number).name
    except ValueError:
        return str(number)


def _access(flags: int) -> Access:
    if flags & O_PATH:
        return "path"
    mode = flags & os.O_ACCMODE
    return "read" if mode == os.O_RDONLY else "write" if mode == os.O_WRONLY else "read_write"
