"""The demo: a healthy container, a hostile image, and a client of the driver."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from demo.bundles import Bundle, find_program

HERE = Path(__file__).parent
GPUWARDEN = [sys.executable, "-m", "gpuwarden"]
RECORDING = HERE.parent / "tests/fixtures/capture-v1.capture"
FOUND = 3


def announce(heading: str, text: str) -> None:
    print(f"\n== {heading}\n{text}\n", flush=True)


def expect(status: int, *arguments: object) -> None:
    command = [*GPUWARDEN, *map(str, arguments)]
    actual = subprocess.run(command, stdin=subprocess.DEVNULL, stderr=sys.stdout).returncode
    if actual != status:
        sys.exit(f"The demo failed: gpuwarden exited with {actual}, not {status}.")


def compiled(source: str, target: Path, *flags: str) -> Path:
    subprocess.run(["cc", "-O1", *flags, "-o", target, HERE / source], check=True)
    return target


def runc_passes_image_environment() -> bool:
    output = subprocess.check_output([find_program("runc") or "runc", "--version"], text=True)
    return [int(part) for part in re.findall(r"\d+", output)[:2]] < [1, 3]


def healthy_start(folder: Path, hook: Path) -> None:
    announce(
        "1. A healthy container",
        "Real runc starts it, with a createContainer hook like NVIDIA's. Expect no finding.",
    )
    bundle = Bundle(folder / "healthy", f"healthy-{os.getpid()}", ["true"])
    bundle.add_hook("createContainer", hook)
    expect(0, "run", "--events", "--fail-on", "info", "--", *bundle.command())


def hostile_start(folder: Path, hook: Path) -> None:
    announce(
        "2. An image that makes the same hook preload its library (CVE-2025-23266)",
        "The library is harmless: it creates a marker file in the demo's own folder.",
    )
    bundle = Bundle(folder / "hostile", f"hostile-{os.getpid()}", ["true"])
    compiled("marker.c", bundle.rootfs / "libmarker.so", "-shared", "-fPIC")
    marker = folder / "marker"
    bundle.set_environment(LD_PRELOAD="/proc/self/cwd/libmarker.so", MARKER=marker)
    if runc_passes_image_environment():
        bundle.add_hook("createContainer", hook)
    else:
        print("This runc keeps an image's variables from hooks, so the demo passes them itself.\n")
        bundle.add_hook("createContainer", hook, env=bundle.config["process"]["env"])
    expect(FOUND, "run", "--fail-on", "critical", "--", *bundle.command())
    if not marker.exists():
        sys.exit("The demo failed: the library did not run.")
    print("\nThe marker exists: the image's code did run on the host.")


def driver_client(folder: Path) -> None:
    announce(
        "3. Driver ioctls, on a stand-in device",
        "A small client sends NVIDIA's ioctls to /dev/full, which refuses them with ENOTTY.",
    )
    client = compiled("client.c", folder / "client")
    stand_in = ("--device", "nvidiactl=/dev/full", "--driver-version", "580.126.20")
    expect(FOUND, "run", "--events", "--fail-on", "high", *stand_in, "--", client)


def recorded_part() -> None:
    announce(
        "A recording of an image that makes a hook preload its library (CVE-2025-23266)",
        "Replaying needs no root.",
    )
    expect(FOUND, "replay", "--fail-on", "critical", RECORDING)
    print("\nLeft out: the live containers and the driver client. For those: sudo scripts/demo")


def main() -> None:
    if os.geteuid() != 0:
        recorded_part()
        return
    if missing := [name for name in ("runc", "busybox", "cc") if not find_program(name)]:
        sys.exit(f"The demo needs {', '.join(missing)}.")
    with tempfile.TemporaryDirectory(prefix="demo-") as name:
        folder = Path(name)
        hook = Path(shutil.copy("/bin/true", folder / "gpu-hook"))
        healthy_start(folder, hook)
        hostile_start(folder, hook)
        driver_client(folder)


if __name__ == "__main__":
    main()
