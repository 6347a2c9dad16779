"""Where things are, and skipping for what is absent."""

import contextlib
import fcntl
import os
from pathlib import Path

import pytest

from demo.bundles import find_program

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache"
FIXTURES = ROOT / "tests/fixtures"
IN_GUEST = "GPUWARDEN_IN_GUEST" in os.environ
# Only bounds a hang. Emulated guests are slow.
PATIENCE = 300


@contextlib.contextmanager
def locked(name):
    """Tests run in several processes, which share the cache."""
    (CACHE / "locks").mkdir(parents=True, exist_ok=True)
    with (CACHE / "locks" / name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def program(name):
    return find_program(name) or pytest.skip(f"needs {name}, which scripts/setup test installs")
