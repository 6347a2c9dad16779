"""Runs the kernel tests again under Debian's kernels, with those that watch the whole node."""

import compileall
import os
import shlex
import sys
from xml.etree import ElementTree

import pytest

from tests.guest import machine
from tests.support import chart, nvidia, programs
from tests.support.needs import ROOT

pytestmark = pytest.mark.guest
SUITE_SECONDS = 3600
# Emulation is slow, so these run on one kernel each, unless GPUWARDEN_GUEST_ALL is set.
ONLY_ON = {
    "6.1": ("driver", "floods", "launches", "libcuda", "real_clients", "tenants", "uvm_events"),
    "6.12": ("faults", "healthy_starts", "hooks", "pod", "podman", "scope", "whole_node"),
}
# Here LSM programs attach and never run. With no securityfs to say so, only the probe can find out.
WITHOUT_BPF_LSM = "6.1-without-bpf-lsm"
HIDING_SECURITYFS = ["sh", "-c", 'umount /sys/kernel/security && exec "$@"', "sh"]


@pytest.fixture(scope="module")
def guests(request, tmp_path_factory):
    """Boots every selected kernel at once, each for the whole suite."""
    # Emulation is slow and has no network, so all that can be is made beforehand.
    for name in programs.PROGRAMS:
        programs.compiled(name)
    nvidia.fetch_all()
    if chart.HAS_TOOLS:
        chart.render_for_guests()
    compileall.compile_dir(ROOT / "src", quiet=1)
    command = [
        *(sys.executable, "-m", "pytest", "-m", "not host_only", "--color=no"),
        *("-p", "no:cacheprovider", "--disable-plugin-autoload", "--durations=25"),
        "--junit-xml=/run/results/junit.xml",
        *shlex.split(os.environ.get("GPUWARDEN_GUEST_PYTEST", "")),
    ]
    selected = [item for item in request.session.items if item.get_closest_marker("guest")]
    started = {}
    try:
        for series in (item.callspec.params["series"] for item in selected):
            results = tmp_path_factory.mktemp(f"guest-{series}-")
            started[series] = (boot(series, command, results), results)
        yield started
    finally:
        for process, _ in started.values():
            process.kill()
            process.wait()


def boot(series, pytest_command, results):
    if series == WITHOUT_BPF_LSM:
        command = [*HIDING_SECURITYFS, *pytest_command, "tests/kernel/test_enforcement.py"]
        return machine.boot("6.1", command, results, "lsm=landlock,lockdown,yama")
    left_out = [name for other in ONLY_ON.keys() - {series} for name in ONLY_ON[other]]
    if os.environ.get("GPUWARDEN_GUEST_ALL"):
        left_out = []
    left_out += [] if chart.HAS_TOOLS else ["pod"]
    ignored = [f"--ignore=tests/kernel/test_{name}.py" for name in left_out]
    return machine.boot(series, [*pytest_command, "tests/kernel", *ignored], results)


@pytest.mark.parametrize("series", [*machine.KERNELS, WITHOUT_BPF_LSM])
def test_kernel_tests_pass(guests, series):
    process, results = guests[series]
    process.wait(SUITE_SECONDS)
    print((results / "console").read_text(errors="replace"))

    suite = ElementTree.parse(results / "junit.xml").find("testsuite").attrib
    assert int(suite["tests"]) > 0
    assert (suite["failures"], suite["errors"], suite["skipped"]) == ("0", "0", "0")
