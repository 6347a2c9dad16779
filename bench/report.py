"""Measures the report on made-up captures of up to a million events, and opens it in Chromium.

Usage: .venv/bin/python bench/report.py

The status is 1 if memory grows by more than a tenth from the smaller capture to the larger, if the
page exceeds 10 MiB, or if it leaves out a hostile container.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.support import browser, scenes

CONTAINERS = 100  # as many as a page holds
HOSTILE_EVERY = 10
SIZES = (250_000, 1_000_000)
MOST_GROWTH = 1.1
MOST_PAGE_MIB = 10
MIB = 1 << 20
# A child's ru_maxrss would begin at this process's size.
MEASURED = """
import atexit, gpuwarden.cli
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
gpuwarden.cli.main()
"""


def page_cpu(session) -> float:
    metrics = session.send("Performance.getMetrics")["metrics"]
    return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")


def measure(events: int, folder: Path) -> tuple[float, float, bool]:
    capture = scenes.save(folder / "capture", scenes.crowd(CONTAINERS, events, HOSTILE_EVERY))
    page_file = folder / "report.html"
    command = [sys.executable, "-c", MEASURED, "report", capture, "-o", page_file]
    before = os.times()
    peak = int(subprocess.check_output(command, stderr=subprocess.DEVNULL)) / 1024
    after = os.times()
    cpu = sum(after[2:4]) - sum(before[2:4])
    size = page_file.stat().st_size / MIB
    with browser.chromium() as chromium:
        page = chromium.new_page(offline=True)
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")
        page.set_default_timeout(0)
        page.goto(page_file.as_uri())
        page.screenshot()
        opened = page_cpu(session)
        page.locator("#containers a").last.click()
        page.locator(".identity:target").wait_for()
        followed = page_cpu(session)
        counted = page.inner_text("#facts").split("·")[1].strip()
        is_whole = page.locator(".finding.critical").count() == CONTAINERS // HOSTILE_EVERY
    print(
        f"{counted}: {cpu:.0f} s of CPU, peak {peak:.0f} MiB, page {size:.1f} MiB, "
        f"drawn with {opened:.1f} s of CPU, a link followed with {followed - opened:.1f} s"
    )
    return peak, size, is_whole


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = (measure(events, Path(folder)) for events in SIZES)
    is_flat = large[0] <= MOST_GROWTH * small[0] and large[1] <= MOST_PAGE_MIB
    sys.exit(0 if is_flat and small[2] and large[2] else 1)


if __name__ == "__main__":
    main()
