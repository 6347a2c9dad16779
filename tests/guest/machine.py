"""Boots a Debian kernel in QEMU, on a throw-away overlay of this machine's files."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support import debian
from tests.support.needs import ROOT, program

KERNELS = {"6.1": "linux-image-{}", "6.12": "linux-image-6.12-{}"}
MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay")
DRIVER_SOURCE = Path(__file__).with_name("driver")
MACHINES = {
    # QEMU emulates the "fast" string instructions byte by byte.
    "x86_64": ("q35", "max,-erms,-fsrm,-la57", "ttyS0"),
    "aarch64": ("virt", "max", "ttyAMA0"),
}

# On a busy host the emulated timers look broken, and the kernel would panic or use a coarse clock.
KERNEL_OPTIONS = "quiet panic=-1 mitigations=off no_timer_check tsc=reliable"

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
set -e
for module in /modules/*; do insmod "$module"; done
mkdir -p /host /memory /root
options=trans=virtio,version=9p2000.L,msize=524288
mount -t 9p -o $options,ro,cache=loose host /host
mount -t tmpfs memory /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/host,upperdir=/memory/upper,workdir=/memory/work root /root
mount -t proc proc /root/proc
mount -t sysfs sys /root/sys
mount -t cgroup2 cgroup /root/sys/fs/cgroup
mount -t securityfs security /root/sys/kernel/security
mount -t devtmpfs dev /root/dev
mount -t tmpfs run /root/run
mkdir /root/run/tmp /root/run/results /root/dev/pts /root/dev/shm
mount -t devpts pts /root/dev/pts
ln -s /proc/self/fd /root/dev/fd
mount -t 9p -o $options results /root/run/results
cp /bin/busybox /root/run/busybox
ip link set lo up
exec switch_root /root /bin/sh -c 'sh /run/results/job; sync; /run/busybox poweroff -f'
"""


def unpacked_kernel(series):
    def fill(folder):
        meta = KERNELS[series].format(debian.architecture())
        (release,) = debian.dependencies(meta, r"linux-image-(\S+)")
        headers = f"linux-headers-{release}"
        tools = debian.dependencies(headers, r"linux-(?:headers|kbuild)-[^\s,]+")
        debian.unpack([f"linux-image-{release}", headers, *tools], folder)
        subprocess.run([program("depmod"), "-b", folder, release], check=True)
        (folder / "release").write_text(release)

    folder = debian.cached(f"kernel-{series}", fill)
    return folder, (folder / "release").read_text()


def stand_in_driver(series):
    """The folder of nvidia.ko and nvidia-uvm.ko, built for this kernel."""
    kernel, release = unpacked_kernel(series)
    sources = sorted(DRIVER_SOURCE.iterdir())
    version = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]

    def fill(folder):
        for source in sources:
            shutil.copy(source, folder)
        (common,) = kernel.glob("usr/src/linux-headers-*-common")
        headers = kernel / f"usr/src/linux-headers-{release}"
        # Debian's Makefile names the place where the package would have been installed.
        (headers / "Makefile").write_text(f"include {common}/Makefile\n")
        settings = [f"M={folder}", "CC=gcc", "CONFIG_DEBUG_INFO_BTF_MODULES="]
        subprocess.run([program("make"), "-s", "-C", headers, *settings, "modules"], check=True)

    return debian.cached(f"driver-{release}-{version}", fill)


def write_initramfs(series, target):
    kernel, release = unpacked_kernel(series)
    listing = subprocess.check_output(
        [program("modprobe"), "-d", kernel, "-S", release, "--show-depends", "-a", *MODULES],
        text=True,
    )
    modules = [line.split()[1] for line in listing.splitlines() if line.startswith("insmod")]
    with tempfile.TemporaryDirectory() as name:
        tree = Path(name)
        for part in ("bin", "modules"):
            (tree / part).mkdir()
        shutil.copy(program("busybox"), tree / "bin/busybox")
        for index, module in enumerate(dict.fromkeys(modules)):
            contents = subprocess.check_output(["xz", "-dcf", module])
            (tree / f"modules/{index:02}.ko").write_bytes(contents)
        (tree / "init").write_text(INIT)
        (tree / "init").chmod(0o755)
        archive = f"find . | {program('cpio')} --quiet -o -H newc -R 0:0"
        target.write_bytes(subprocess.check_output(archive, shell=True, cwd=tree))


def boot(series, command, results, kernel_options=""):
    """Starts a guest that runs the command in the checkout. It can write only to `results`."""
    qemu = program(f"qemu-system-{platform.machine()}")
    machine, cpu, console = MACHINES[platform.machine()]
    kernel, release = unpacked_kernel(series)
    environment = {
        "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin",
        "TMPDIR": "/run/tmp",
        "GPUWARDEN_IN_GUEST": stand_in_driver(series),
        "GPUWARDEN_REQUIRE_KERNEL_TESTS": 1,
    }
    words = ["env", *(f"{name}={value}" for name, value in environment.items()), *command]
    (results / "job").write_text(
        f"cd {shlex.quote(str(ROOT))} && {shlex.join(map(str, words))} </dev/null 2>&1 | cat\n"
    )
    write_initramfs(series, results / "initramfs")
    share = "local,security_model=none,multidevs=remap"
    with (results / "console").open("wb") as log:
        return subprocess.Popen(
            [
                *(qemu, "-machine", machine, "-accel", "tcg"),
                *("-cpu", cpu, "-m", "2G", "-nic", "none", "-nographic", "-no-reboot"),
                *("-kernel", kernel / f"boot/vmlinuz-{release}", "-initrd", results / "initramfs"),
                *("-append", f"console={console} {KERNEL_OPTIONS} {kernel_options}"),
                *("-virtfs", f"{share},path=/,mount_tag=host,readonly=on"),
                *("-virtfs", f"{share},path={results},mount_tag=results"),
            ],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
