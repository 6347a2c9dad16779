"""Where things are, and skipping for what is absent."""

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


def program(name):
    return find_program(name) or pytest.skip(f"needs {name}, which scripts/setup test installs")
