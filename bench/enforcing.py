"""What --enforce adds to calls and starts that it allows, in the best mode that this kernel has."""

import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.calls import best, unwatched
from bench.harness import DEBUG_WRITE, Row, Shell, need_root
from bench.starts import timed_starts

RULE = f"""\
version: 1
id: no-debug-writes
severity: high
action: deny
events: [driver.ioctl]
match:
  control_id: {DEBUG_WRITE}
message: A debugger wrote to the GPU.
"""
CALLS = {"same": "a folded ioctl", "other": "other syscalls"}


def enforcing_cost(quick: bool) -> Iterator[Row]:
    need_root()
    times: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        rule = Path(folder, "rule.yaml")
        rule.write_text(RULE)
        starting = timed_starts(Path(folder, "bundle"))

        def measure(way: str, run: Callable[[list[str]], str]) -> None:
            for how in CALLS:
                times[way, how].append(best(run, how, 5))
            times[way, "start"] += map(float, run(starting).split())

        for _ in range(1 if quick else 6):
            measure("bare", unwatched)
            with Shell("--rules", str(rule)) as watching:
                measure("watched", watching.run)
            with Shell("--rules", str(rule), "--enforce") as enforcing:
                measure("enforced", enforcing.run)

    mode, ways = enforcing.summary["coverage"]["enforcement"], ("bare", "watched", "enforced")
    for how, what in CALLS.items():
        bare, watched, enforced = (min(times[way, how]) for way in ways)
        result = f"{enforced - bare:,.0f} ns, against {watched - bare:,.0f} without"
        yield Row(f"Time added to {what} with `--enforce`, in mode `{mode}`", "", result)
    bare, watched, enforced = (statistics.median(times[way, "start"]) for way in ways)
    result = f"{enforced / bare - 1:+.1%}, against {watched / bare - 1:+.1%} without"
    yield Row(f"Container start with `--enforce`, in mode `{mode}`", "", result)
