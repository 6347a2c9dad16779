"""A stand-in for the NVIDIA Container Toolkit, which takes the steps of its recorded traces."""

import os
import shlex
import shutil

from tests.support.needs import program
from tests.support.programs import compiled

FD = "/proc/thread-self/fd"
SCRATCH = "/run/nvidia-ctk-hook/1"


def install(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(compiled("hook"), path)
    return path


def steps(text, **names):
    return shlex.split(text.format(**names))


def ldconfig():
    """The real one. Ubuntu's is a script beside it."""
    path = program("ldconfig")
    return f"{path}.real" if os.path.exists(f"{path}.real") else path


def furnish(container):
    """Gives an image what the hooks expect, and a library for ldconfig to scan."""
    container.add(compiled("libanswer.so"), "/usr/lib/libdemo.so.1.2")
    for folder in ("etc/ld.so.conf.d", "var/cache/ldconfig", "run", "proc"):
        (container.rootfs / folder).mkdir(parents=True, exist_ok=True)
    (container.rootfs / "etc/ld.so.conf").write_text("/usr/lib\n")
    (container.rootfs / "var/run").symlink_to("/run")
    (container.rootfs / "etc/params").touch()
    return container


def add_cdi_hooks(container, hook, env=None):
    """Those of 1.20: create-symlinks, chmod, enable-cuda-compat, params and update-ldcache."""
    for text in (
        "detached proc read self/status at {R}/usr/lib symlink libdemo.so.1 new "
        "rename new libdemo.so",
        "thread chmod {R}/dev",
        "read {R}/usr/lib/libdemo.so.1.2 at {R}/etc/ld.so.conf.d create 00.conf fchmod 00.conf",
        "mkdir {R}/run/p hold 40 {R}/run/p mount tmpfs {fd}/40 create {R}/run/p/params "
        "hold 41 {R}/run/p/params create {fd}/41 hold 42 {R}/etc/params bind {fd}/41 {fd}/42",
        "isolate thread exec /proc/self/exe mount proc {R}/proc at {R}/run mkdir nvidia-ctk-hook "
        "mkdir nvidia-ctk-hook/1 hold 40 {R}{scratch} mount tmpfs {fd}/40 "
        "create {R}{scratch}/ldconfig "
        "hold 41 {R}{scratch}/ldconfig bind {ldconfig} {fd}/41 pivot {R} "
        "create /etc/ld.so.conf.d/00-nvcr.conf sealed {scratch}/ldconfig "
        "fexec ldconfig -f /etc/ld.so.conf -C /etc/ld.so.cache",
    ):
        names = {"fd": FD, "scratch": SCRATCH, "ldconfig": ldconfig()}
        words = steps(text, R=container.rootfs, **names)
        container.add_hook("createContainer", hook, *words, env=env)
    return container


def make_driver_root(folder):
    install(folder / "usr/bin/nvidia-smi")
    (folder / "sbin").mkdir()
    for name in ("nvidia-caps", "nvidia-caps-imex-channels"):
        (folder / "dev" / name).mkdir(parents=True)
    for name in ("dev/nvidia-caps-imex-channels/channel0", "usr/nvcubins.bin"):
        (folder / name).touch()
    shutil.copy(ldconfig(), folder / "sbin/ldconfig")
    shutil.copy(compiled("libanswer.so"), folder / "usr/libnvidia-ml.so.1")
    return folder


def legacy_steps(rootfs, driver_root, join=True, pivots=True):
    """nvidia-container-cli: NVML from the driver root, binds of single files, and ldconfig."""
    return steps(
        "create /dev/null socket 1 sealed {D}/sbin/ldconfig "
        "fork chroot {D} mprotect /usr/libnvidia-ml.so.1 exit {join} "
        "create {R}/usr/lib/libnvidia-ml.so.1 "
        "bind {D}/usr/libnvidia-ml.so.1 {R}/usr/lib/libnvidia-ml.so.1 "
        "remount {R}/usr/lib/libnvidia-ml.so.1 "
        "create {R}/bin/nvidia-smi bind {D}/usr/bin/nvidia-smi {R}/bin/nvidia-smi "
        "create {R}/usr/lib/libcompat.so.1 "
        "bind {R}/usr/lib/libdemo.so.1.2 {R}/usr/lib/libcompat.so.1 "
        "mkdir {R}/run/caps bind {D}/dev/nvidia-caps {R}/run/caps "
        "create {R}/run/imex bind {D}/dev/nvidia-caps-imex-channels/channel0 {R}/run/imex "
        "create {R}/run/cubins bind {D}/usr/nvcubins.bin {R}/run/cubins "
        "mkdir {R}/etc/nvidia mount tmpfs {R}/etc/nvidia "
        "isolate rbind {R} {R} {enter} mount proc /proc fexec ldconfig",
        R=rootfs,
        D=driver_root,
        join="join" if join else "",
        enter=f"pivot {rootfs}" if pivots else f"hold 40 {rootfs} move {rootfs} / chroot {FD}/40",
    )
