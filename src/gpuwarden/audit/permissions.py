"""Finds out whether anyone but root can decide what a path leads to."""

import errno
import os
import stat

from gpuwarden.audit.report import Check, Place, Report, listed
from gpuwarden.host.paths import LINK_LIMIT
from gpuwarden.model.errors import reason
from gpuwarden.model.findings import Severity

WRITABLE_PROGRAM = Check(
    "writable-hook-program", Severity.HIGH, "Others can replace a program that runs as root"
)
WRITABLE_SETTINGS = Check(
    "writable-hook-settings", Severity.HIGH, "Others can choose the hooks that run as root"
)


def weakness(path: str) -> str | None:
    """Why a user other than root can change it, or None. Raises OSError if it cannot be reached.

    Walks as the kernel does, since every folder and link on the way decides the result.
    """
    pending = _parts(path if os.path.isabs(path) else os.path.join(os.getcwd(), path))
    current, links = "/", 0
    if found := _writers(current, os.stat(current), is_last=False):
        return found
    while pending:
        entry = os.path.normpath(os.path.join(current, pending.pop()))
        try:
            status = os.lstat(entry)
        except FileNotFoundError:
            if os.stat(current).st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                return f"{entry} is missing, and others may create it"
            raise
        if not stat.S_ISLNK(status.st_mode):
            if found := _writers(entry, status, is_last=not pending):
                return found
            current = entry
            continue
        if status.st_uid != 0 and os.stat(current).st_mode & stat.S_ISVTX:
            return f"the link {entry} belongs to user {status.st_uid}"
        if (links := links + 1) > LINK_LIMIT:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        target = os.readlink(entry)
        pending += _parts(target)
        current = "/" if os.path.isabs(target) else current
    return None


def _parts(path: str) -> list[str]:
    return [part for part in reversed(path.split("/")) if part not in ("", ".")]


def _writers(path: str, status: os.stat_result, is_last: bool) -> str | None:
    if status.st_uid != 0:
        return f"{path} belongs to user {status.st_uid}"
    if stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX and not is_last:
        return None  # as in /tmp: others can add entries, but cannot replace root's
    if status.st_mode & stat.S_IWOTH:
        return f"every user may write {path}"
    if status.st_mode & stat.S_IWGRP:  # also set when an ACL grants writing
        return f"group {status.st_gid}, or a user in its ACL, may write {path}"
    return None


class PathChecker:
    """Judges each path once, however many files name it."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._seen: set[str] = set()
        self._unknown: dict[str, list[str]] = {}

    def check(self, check: Check, path: str, place: Place | None = None) -> None:
        if path in self._seen:
            return
        self._seen.add(path)
        # Docker's /proc/PID/exe names a process of another time, or of another machine.
        if place and (not path.startswith("/") or path.startswith("/proc/")):
            self._unknown.setdefault("no fixed file", []).append(path)
            return
        try:
            found = weakness(path)
        except FileNotFoundError:
            if check is WRITABLE_PROGRAM:
                self._unknown.setdefault("not on this host", []).append(path)
        except OSError as error:
            self._unknown.setdefault(reason(error), []).append(path)
        else:
            if found:
                self._report.add(
                    check,
                    place or Place(path),
                    f"{path} can be changed without root: {found}.",
                    "Make it, and every folder above it, belong to root and writable by root alone "
                    "(chown root: PATH; chmod go-w PATH). Then check that it was not changed.",
                )

    def note_unknown(self) -> None:
        for why, paths in self._unknown.items():
            self._report.note(f"Who may write is unknown ({why}): {listed(paths)}.")
