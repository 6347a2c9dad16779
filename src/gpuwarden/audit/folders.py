"""Lists the files of a folder that are worth auditing."""

import itertools
import os

from gpuwarden.model.errors import UserError, reason
from gpuwarden.model.text import as_text

ENTRY_LIMIT = 10_000
SUFFIXES = (".json", ".yaml", ".yml", ".toml")


def files_in(folder: str, suffixes: tuple[str, ...]) -> list[str]:
    """Not its subfolders: engines do not look there, and a bundle's holds a whole image."""
    name = as_text(folder)
    try:
        with os.scandir(folder) as scan:
            entries = list(itertools.islice(scan, ENTRY_LIMIT + 1))
    except OSError as error:
        raise UserError(f"Cannot read {name}: {reason(error)}.") from error
    if len(entries) > ENTRY_LIMIT:
        raise UserError(f"{name} has more than the {ENTRY_LIMIT:,} entries that a folder may have.")
    paths = sorted(entry.path for entry in entries if entry.name.endswith(suffixes))
    return [path for path in paths if not os.path.isdir(path)]


def files_in_named(folder: str) -> list[str]:
    """A mistaken folder must not pass as a healthy one."""
    if files := files_in(folder, SUFFIXES):
        return files
    raise UserError(
        f"{as_text(folder)} holds no .json, .yaml, .yml or .toml file, and its subfolders are "
        "not searched."
    )
