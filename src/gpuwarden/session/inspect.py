"""Inspects the GPU code in a file, and reports."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import BinaryIO

import msgspec

from gpuwarden.host.files import is_same_regular_file, open_regular
from gpuwarden.model.errors import UserError, reason
from gpuwarden.model.text import as_text, counted
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.sink import Sink

LARGE_INPUT_BYTES = 16 << 20


class InspectFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def inspect(path: Path, format: InspectFormat, output: Path | None, brief: bool) -> None:
    # Imported here, so that the other commands do not pay for it.
    from gpuwarden.gpucode import listing
    from gpuwarden.gpucode.inspection import inspect_file

    name = as_text(path)
    with _open(path) as file:
        if output and is_same_regular_file(path, output):
            raise UserError(f"{output} is being inspected, and writing it would destroy it.")
        size = os.fstat(file.fileno()).st_size
        sink = Sink.create(output) if output else Sink.standard(use_stderr=False)
        with _progress_bar(size) as on_progress:
            inspection = inspect_file(file.fileno(), size, on_progress)
    problems = inspection.problems
    if problems and not inspection.images:
        raise UserError(f"Cannot inspect {name}: {listing.describe(problems[0])}.")
    if output:
        sink.empty()
    if format == InspectFormat.JSON:
        sink.write(msgspec.json.encode(inspection) + b"\n")
    else:
        for line in listing.lines(name, inspection, with_kernels=not brief):
            sink.write(f"{printable(line)}\n".encode())
    sink.flush()
    if problems:
        more = f"; the report names {counted(len(problems) - 1, 'more problem')}"
        first = listing.describe(problems[0])
        raise UserError(f"Only part of {name} was read: {first}{more if problems[1:] else ''}.")


def _open(path: Path) -> BinaryIO:
    try:
        return open_regular(os.fsencode(path))
    except OSError as error:
        why = "it is a folder; name a file in it" if os.path.isdir(path) else reason(error)
        raise UserError(f"Cannot read {as_text(path)}: {why}.") from error


@contextlib.contextmanager
def _progress_bar(size: int) -> Iterator[Callable[[int], None]]:
    if size < LARGE_INPUT_BYTES or not (sys.stderr and sys.stderr.isatty()):
        yield lambda position: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Inspecting", total=size)
        yield lambda position: bar.update(task, completed=min(position, size))
