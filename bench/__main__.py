"""Measures gpuwarden against its targets, and prints the table of docs/performance.md."""

import argparse
import os
import platform
import subprocess
import sys

from bench import calls, daemon, enforcing, replays, starts
from bench.harness import UnavailableError

PARTS = {
    "ioctl": calls.ioctl_cost,
    "flat-out": calls.flat_out,
    "start-ups": calls.start_ups,
    "burst": calls.burst,
    "syscalls": calls.other_calls,
    "containers": starts.container_starts,
    "enforce": enforcing.enforcing_cost,
    "replay": replays.replay_speed,
    "rules": replays.more_rules,
    "daemon": daemon.daemon_costs,
    "scaling": replays.scaling,
}
# These print their own figures, which stand on the pages of their subjects. They need the
# packages of `scripts/setup test` and download more, so they run only when named.
OTHERS = {
    "launches": ["-m", "bench.launches"],
    "gpu-code": ["bench/gpu_code.py"],
    "report": ["bench/report.py"],
}


def main() -> int:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help=f"by default {', '.join(PARTS)}; also {', '.join(OTHERS)}",
    )
    parser.add_argument("--quick", action="store_true", help="fewer and shorter rounds")
    parser.add_argument("--strict", action="store_true", help="status 1 if a target is missed")
    asked = parser.parse_args()
    if unknown := set(asked.parts) - {*PARTS, *OTHERS}:
        parser.error(
            f"there is no part '{min(unknown)}'; choose from {', '.join([*PARTS, *OTHERS])}"
        )

    print(f"{platform.machine()}, {os.cpu_count()} CPUs, Linux {platform.release()}", end=", ")
    print(f"Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}\n")
    print("| Work | Target | Result | Met |\n|---|---|---|---|", flush=True)
    is_all_met = True
    for name in sorted(asked.parts or PARTS, key=OTHERS.__contains__):
        if name in OTHERS:
            print(f"\n{name}:", flush=True)
            is_all_met &= subprocess.run([sys.executable, *OTHERS[name]]).returncode == 0
            continue
        try:
            for row in PARTS[name](asked.quick):
                is_all_met &= row.is_met is not False
                print(row, flush=True)
        except UnavailableError as why:
            is_all_met = False
            print(f"Left out of {name}: {why}.", file=sys.stderr)
    return int(asked.strict and not is_all_met)


if __name__ == "__main__":
    sys.exit(main())
