"""Turns what the system hands over into text that every output can carry."""

import os


def as_text(raw: bytes | str | os.PathLike[str]) -> str:
    """Bytes that are not UTF-8 become \\xNN."""
    return os.fsencode(raw).decode("utf-8", "backslashreplace")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
