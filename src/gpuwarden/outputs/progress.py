"""A bar on standard error for a file that takes a while."""

import sys
import time
from typing import TYPE_CHECKING, ClassVar, Self

from gpuwarden.outputs.escape import printable

if TYPE_CHECKING:
    from rich.progress import Progress

DELAY_SECONDS = 0.5


class ProgressBar:
    """Shows only on a terminal, and leaves nothing behind."""

    _on_screen: ClassVar["Progress | None"] = None

    def __init__(self, label: str, total: int | None, wanted: bool = True) -> None:
        self._label = printable(label)
        self._total = total
        self._wanted = wanted and sys.stderr is not None and sys.stderr.isatty()
        self._due = time.monotonic() + DELAY_SECONDS
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.make_way()

    def show(self, done: int) -> None:
        if not self._wanted or time.monotonic() < self._due:
            return
        self._bar = bar = self._bar or self._new_bar()
        if not bar.console.is_interactive:
            self._wanted = False
            return
        ProgressBar._on_screen = bar
        bar.update(bar.task_ids[0], completed=done)
        bar.start()
        bar.refresh()

    @classmethod
    def make_way(cls) -> None:
        """Clears the bar's line for other output, until the next `show`."""
        if cls._on_screen:
            cls._on_screen.stop()
            cls._on_screen = None

    def _new_bar(self) -> "Progress":
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.DownloadColumn(binary_units=True),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task(self._label, total=self._total)
        return bar
