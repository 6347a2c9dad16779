"""Analyses a file."""

import os
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

from gpuwarden.model.errors import UserError
from gpuwarden.model.records import Gap, Record
from gpuwarden.model.text import as_text
from gpuwarden.outputs.progress import ProgressBar
from gpuwarden.session.analysis import EXIT_FINDINGS, Analysis, Options, ReportFormat
from gpuwarden.sources.detect import records_of
from gpuwarden.sources.stream import STANDARD_INPUT, Stream

BATCH_SECONDS = 0.1
RECORDS_PER_LOOK = 16  # at the clock


class Recording:
    """A capture or a log, read in batches between which progress can be shown."""

    def __init__(self, path: Path) -> None:
        self.name = name_of(path)
        self.stream = Stream(path)
        self._records = records_of(self.stream)
        self.size = os.path.getsize(path) if os.path.isfile(path) else None
        self.is_finished = False

    def batch(self) -> Iterator[Record]:
        end = time.monotonic() + BATCH_SECONDS
        for record in self._records:
            yield record
            yield from islice(self._records, RECORDS_PER_LOOK - 1)
            if time.monotonic() >= end:
                return
        self.is_finished = True

    def play(self, feed: Callable[[Iterable[Record]], None], shows_progress: bool) -> None:
        """A fault in the file is fed as a note, and then raised."""
        try:
            with ProgressBar(self.name, self.size, shows_progress) as bar:
                while not self.is_finished:
                    bar.show(self.stream.bytes_read)
                    feed(self.batch())
        except UserError as error:
            feed([incomplete(error)])
            raise


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else as_text(path.name)


def incomplete(error: UserError) -> Gap:
    return Gap(f"This account is incomplete: {as_text(str(error))}")


def replay(path: Path, options: Options) -> int:
    rules = options.checked_rules(path)
    recording = Recording(path)
    analysis = Analysis(options, rules)
    try:
        recording.play(analysis.feed, _leaves_room_for_a_bar(options))
    except UserError:
        analysis.finish()
        raise
    return EXIT_FINDINGS if analysis.finish() else 0


def _leaves_room_for_a_bar(options: Options) -> bool:
    if options.output:
        return True
    if sys.stdout.isatty():
        return options.format == ReportFormat.TEXT and not options.events
    # A pipe's reader, such as a pager, may be drawing on the same terminal.
    return not stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
