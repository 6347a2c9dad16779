"""The daemon's findings, in SQLite. docs/daemon.md describes the file."""

from pathlib import Path

DEFAULT_PATH = Path("/var/lib/gpuwarden/findings.db")
