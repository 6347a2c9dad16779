"""Turns the records of hook processes into events that say which hook acted, and on what."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from gpuwarden.model.bounded import BoundedCache
from gpuwarden.model.events import Event, moment
from gpuwarden.model.events.hooks import (
    Hook,
    HookExecuted,
    HookLoadedLibrary,
    HookOpenedFile,
    HookStarted,
)
from gpuwarden.model.identity import Actor
from gpuwarden.model.records import DeclaredHook, HookExec, HookMap, HookOpen, Stage

HOOK_LIMIT = 4096
O_PATH = 0o10000000
CONTAINER_STAGES = ("createContainer", "startContainer")


@dataclass(slots=True)
class _Program:
    variables: dict[str, str] = field(default_factory=dict)
    arguments: list[str] = field(default_factory=list)
    unopened_script: str | None = None


class HookLayer:
    def __init__(self) -> None:
        # A hook's children can outlive it, so these stay until the pid is a hook's again.
        self._hooks: BoundedCache[int, tuple[Hook, _Program]] = BoundedCache(HOOK_LIMIT)
        self._programs: BoundedCache[int, _Program] = BoundedCache(HOOK_LIMIT)

    def executed(
        self, record: HookExec, actor: Actor, hooks_to_come: list[DeclaredHook]
    ) -> Iterator[Event]:
        script = record.requested if record.script else None
        program = self._programs[record.pid] = _Program(record.variables, record.arguments, script)
        if record.first:
            stage = _claim_stage(record, hooks_to_come)
            self._hooks[record.pid] = (Hook(record.requested, stage, record.pid), program)
        event_type = HookStarted if record.first else HookExecuted
        yield event_type(**self._common(record, actor), arguments=record.arguments)

    def mapped(self, record: HookMap, actor: Actor) -> Iterator[Event]:
        yield HookLoadedLibrary(**self._common(record, actor))

    def opened(self, record: HookOpen, actor: Actor) -> Iterator[Event]:
        common = self._common(record, actor)
        yield HookOpenedFile(**common, requested=record.requested, access=_access(record.flags))
        # An exec resolves only a script's interpreter. The script shows when that opens it.
        program = self._programs.get(record.pid)
        if program and program.unopened_script and program.unopened_script == record.requested:
            program.unopened_script = None
            yield HookExecuted(**common, arguments=program.arguments, script=True)

    def process_exited(self, pid: int) -> None:
        self._programs.pop(pid)

    def _common(self, record: HookExec | HookMap | HookOpen, actor: Actor) -> dict[str, Any]:
        hook, first_program = self._hooks.get(record.hook_pid) or (
            Hook(pid=record.hook_pid),
            _Program(),
        )
        return {
            "time": moment(record.time),
            "process": actor.process,
            "container": actor.container,
            "hook": hook,
            "path": record.file.path,
            "origin": record.file.origin,
            "container_path": record.file.container_path,
            "variables": (self._programs.get(record.pid) or first_program).variables,
        }


def _claim_stage(record: HookExec, hooks_to_come: list[DeclaredHook]) -> Stage | None:
    """Four stages look alike to the kernel. The runtime runs them in the bundle's order."""
    if record.stage:
        return record.stage
    for declared in hooks_to_come:
        if declared.path == record.requested and declared.stage not in CONTAINER_STAGES:
            hooks_to_come.remove(declared)
            return declared.stage
    return None


def _access(flags: int) -> Literal["read", "write", "read_write", "path"]:
    if flags & O_PATH:
        return "path"
    mode = flags & os.O_ACCMODE
    return "read" if mode == os.O_RDONLY else "write" if mode == os.O_WRONLY else "read_write"
