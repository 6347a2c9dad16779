"""Puts each entry of `dmesg --json` or `journalctl -o json-pretty` on a line of its own.

It goes by their layout, so that a log of any size needs little memory, and a cut one still reads.
"""

from collections.abc import Iterable, Iterator

ENTRY_LIMIT = 1 << 16


def one_per_line(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """With the number of the line on which each begins. Any other log passes unchanged."""
    entry, first = "", 0
    is_json: bool | None = None
    for number, line in enumerate(lines, 1):
        text = line.strip()
        if is_json is None and text:
            is_json = text == "{"
        if not is_json:
            yield number, line
        elif text in ("{", "}", "},", "},{"):
            if entry:
                yield first, "{" + entry + "}"
            entry = ""
        elif entry or not text.startswith(('"dmesg":', "]")):
            first = first if entry else number
            entry += text if len(entry) < ENTRY_LIMIT else ""
    if entry:
        yield first, "{" + entry + "}"
