import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.needs import IN_GUEST

pytest.register_assert_rewrite("tests.support.cli")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    # These are no skips: the guest tests run them.
    if not IN_GUEST:
        elsewhere = [item for item in items if item.get_closest_marker("whole_node")]
        config.hook.pytest_deselected(items=elsewhere)
        items[:] = [item for item in items if item not in elsewhere]


def pytest_runtest_setup(item):
    if item.get_closest_marker("kernel") and os.geteuid() != 0:
        pytest.skip("needs root, to load the sensor")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    required = item.get_closest_marker("kernel") or item.get_closest_marker("guest")
    if report.skipped and required and os.environ.get("GPUWARDEN_REQUIRE_KERNEL_TESTS"):
        report.outcome = "failed"
        report.longrepr = f"A kernel test may not be skipped here. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("GPUWARDEN_TEST_DATA")
    if not folder:
        pytest.skip("needs other people's recordings, which GPUWARDEN_TEST_DATA points to")
    return Path(folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A temporary folder for a fixture that a whole module shares."""
    return tmp_path_factory.mktemp("shared")
