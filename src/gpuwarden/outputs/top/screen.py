"""The screen of `top`, and the only user of Textual."""

import asyncio
import os
import signal
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from rich.console import Group
from rich.table import Table
from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import DataTable, Footer, Static

from gpuwarden.model.findings import Severity
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.top.snapshot import Row, Snapshot
from gpuwarden.outputs.words import clipped

REFRESH_SECONDS = 0.25
DETAIL_CHARACTERS = 5000
STYLES = {
    Severity.INFO: "bold #8ab4f8",
    Severity.LOW: "bold #5fd7d7",
    Severity.MEDIUM: "bold #e5c04b",
    Severity.HIGH: "bold #ff8a50",
    Severity.CRITICAL: "bold #ffffff on #c4162d",
}


class Column(NamedTuple):
    key: str
    label: str
    most: int = 24
    is_number: bool = False


FINDING_COLUMNS = (
    Column("severity", "Severity"),
    Column("time", "Last"),
    Column("container", "Container"),
    Column("count", "Count", is_number=True),
    Column("title", "Finding", 120),
)


def user_columns(is_live: bool) -> tuple[Column, ...]:
    return (
        Column("container", "Container"),
        Column("process", "Process"),
        Column("gpu", "GPU"),
        Column("contexts", "Ctx", is_number=True),
        Column("memory", "Memory" if is_live else "Peak memory", is_number=True),
        Column("calls", "Calls/s" if is_live else "Calls", is_number=True),
        Column("findings", "Findings"),
        Column("code", "Code", 60),
    )


def plain(text: str, style: str = "", limit: int = DETAIL_CHARACTERS) -> Text:
    """Never a str, which Textual would read as markup."""
    return Text(clipped(printable(text[: limit + 1]), limit), style)


class Listing(DataTable[Text]):
    """Keeps the cursor on its row while the rows change places."""

    def __init__(self, title: str, columns: tuple[Column, ...], id: str) -> None:
        super().__init__(cursor_type="row", cursor_foreground_priority="renderable", id=id)
        self.border_title = title
        self._layout_of_columns = columns
        self._shown: list[Row] = []

    def on_mount(self) -> None:
        for column in self._layout_of_columns:
            self.add_column(Text(column.label, justify="right" if column.is_number else "left"))

    @property
    def selected(self) -> Row | None:
        return self._shown[self.cursor_row] if self.cursor_row < len(self._shown) else None

    def show(self, rows: list[Row]) -> None:
        before, selected = self._shown, self.selected
        self._shown = rows
        if [(row.key, row.cells) for row in rows] == [(row.key, row.cells) for row in before]:
            return
        keys = [row.key for row in rows]
        # On the first row, the cursor stays with whatever is most pressing.
        follows = selected is not None and selected.key in keys and self.cursor_row > 0
        cursor = keys.index(selected.key) if selected and follows else self.cursor_row
        x, y = self.scroll_offset
        self.clear()
        for row in rows:
            self.add_row(*(_cell(row, column) for column in self._layout_of_columns))
        self.move_cursor(row=cursor, scroll=False)
        self.scroll_x = self.scroll_target_x = x
        self.scroll_y = self.scroll_target_y = y


def _cell(row: Row, column: Column) -> Text:
    cell = plain(row.cells[column.key], "dim" if row.has_ended else "", column.most)
    if row.severity and column.key in ("severity", "findings"):
        cell = Text.assemble((cell.plain, STYLES[row.severity]))
    cell.justify = "right" if column.is_number else "left"
    return cell


class Top(App[None]):
    CSS = """
    #heading { height: auto; padding: 0 1; }
    Listing, #pane {
        height: 1fr; background: $background; scrollbar-size: 0 1;
        border: round $foreground 30%; border-title-color: $text; border-title-style: bold;
        border-subtitle-color: $text;
    }
    Listing:focus, #pane:focus { border: heavy $accent; background-tint: transparent; }
    Listing > .datatable--header { background: $background; color: $text-primary; }
    Listing:focus > .datatable--header { background-tint: transparent; }
    Listing > .datatable--cursor { background: transparent; text-style: none; }
    Listing:focus > .datatable--cursor { background: $primary 45%; }
    Listing:nocolor:focus > .datatable--cursor { text-style: reverse; }
    #pane { padding: 0 1; }
    .zoomed Listing { display: none; }
    """
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,ctrl+c", "quit", "Quit", key_display="q", priority=True),
        Binding("tab", "switch", "Processes/findings", priority=True),
        Binding("enter", "zoom", "Details", priority=True),
        Binding("escape", "zoom(False)", show=False),
        Binding("n", "notes", "Notes"),
        Binding("space", "pause", "Pause"),
    ]

    def __init__(self, latest: Callable[[], Snapshot | None], is_live: bool) -> None:
        """`latest` gives None once its source has failed."""
        super().__init__(ansi_color=bool(os.environ.get("NO_COLOR")))
        self._latest = latest
        self._snapshot = Snapshot()
        self._is_paused = self._shows_notes = False
        self._users = self._chosen = Listing("GPU processes", user_columns(is_live), "users")
        self._findings = Listing("Findings", FINDING_COLUMNS, "findings")
        self._details = Static(id="details")
        self._pane = VerticalScroll(self._details, id="pane")
        self._heading = Static(id="heading")

    def compose(self) -> ComposeResult:
        yield from (self._heading, self._users, self._findings, self._pane, Footer())

    def on_mount(self) -> None:
        for number in (signal.SIGTERM, signal.SIGHUP):  # or the terminal would be left raw
            asyncio.get_running_loop().add_signal_handler(number, self.exit)
        self.set_interval(REFRESH_SECONDS, self._update)
        self.call_after_refresh(self._update)

    def on_descendant_focus(self) -> None:
        if isinstance(self.focused, Listing):
            self._chosen = self.focused
        self._show_details()

    def on_data_table_row_highlighted(self) -> None:
        self._show_details()

    def action_switch(self) -> None:
        self._chosen = self._findings if self._chosen is self._users else self._users
        self.action_zoom(False)

    def action_zoom(self, wanted: bool = True) -> None:
        zooms = wanted and not self.screen.has_class("zoomed")
        self._shows_notes = self._shows_notes and zooms
        self.screen.set_class(zooms, "zoomed")
        self.set_focus(self._pane if zooms else self._chosen)
        self._pane.scroll_home(animate=False)
        self._show_details()

    def action_notes(self) -> None:
        self._shows_notes = not self._shows_notes
        self.screen.remove_class("zoomed")
        self.action_zoom(self._shows_notes)

    def action_pause(self) -> None:
        self._is_paused = not self._is_paused
        self._show_heading()

    def _update(self) -> None:
        snapshot = self._latest()
        if snapshot is None:
            self.exit()
        elif snapshot is not self._snapshot and not self._is_paused:
            self._snapshot = snapshot
            self._users.show(snapshot.users)
            self._findings.show(snapshot.findings)
            self._users.border_subtitle = plain(snapshot.gpus)
            self._show_heading()
            self._show_details()

    def _show_heading(self) -> None:
        snapshot = self._snapshot
        first = [plain("gpuwarden", "bold"), plain(snapshot.title)]
        first += [plain(" paused ", "reverse")] * self._is_paused
        second = [
            plain(f"{count:,} {level}", STYLES[level]) for level, count in snapshot.severities
        ] or [plain("no findings")]
        lines = [Text("  ").join(first), Text("  ").join([*second, plain(snapshot.totals, "dim")])]
        if snapshot.notes:
            more = f"({len(snapshot.notes)} notes) " if len(snapshot.notes) > 1 else ""
            lines.append(plain(more + snapshot.notes[0], "italic"))
        grid = Table.grid()
        grid.add_column(no_wrap=True, overflow="ellipsis")
        for line in lines:
            grid.add_row(line)
        self._heading.update(grid)

    def _show_details(self) -> None:
        row = self._chosen.selected
        if self._shows_notes:
            heading = "What gpuwarden cannot see" if self._snapshot.notes else "No notes."
            details = [("note", note) for note in self._snapshot.notes]
        elif row:
            heading, details = row.heading, row.details
        else:
            is_users = self._chosen is self._users
            heading, details = "No process has used a GPU yet." if is_users else "No findings.", []
        grid = Table.grid(padding=(0, 2))
        grid.add_column(no_wrap=True)
        grid.add_column(overflow="fold")
        for label, text in details:
            grid.add_row(plain(label, "dim"), plain(text))
        self._details.update(Group(plain(heading, "bold"), grid))
