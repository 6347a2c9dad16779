"""What the tests of --enforce share."""

import json
import os
from pathlib import Path

from tests.support.containers import bundle
from tests.support.needs import IN_GUEST
from tests.support.programs import compiled

IMAGE = "io.kubernetes.cri.image-name"


def mode_of_guest():
    """None on the host, whose kernel may allow anything."""
    if not IN_GUEST or os.uname().machine != "x86_64":
        return None
    return "fmod_ret" if "lsm=" in Path("/proc/cmdline").read_text() else "lsm"


def rule(name, events, match, action="deny", **more):
    keys = {"version": 1, "id": name, "severity": "high", "events": events, "message": name}
    return keys | {"match": match, "action": action} | more


def write_rules(path, *rules):
    path.write_text("\n---\n".join(map(json.dumps, rules)))
    return path


def marking(folder, name):
    """A container whose workload leaves /started in its rootfs."""
    return bundle(folder, name, ["sh", "-c", ": > /started"])


def has_started(container):
    return any(container.folder.glob("*/started"))


def on_overlay(container):
    """The command that mounts its rootfs as engines do. Writes land in the bundle's `upper`."""
    image = container.rootfs.rename(container.folder / "image")
    upper, work = container.folder / "upper", container.folder / "work"
    for folder in (container.rootfs, upper, work):
        folder.mkdir()
    layers = f"lowerdir={image},upperdir={upper},workdir={work}"
    return ["mount", "-t", "overlay", "-o", layers, "overlay", container.rootfs]


def preloading(folder, name, hook):
    """The image's library would leave `marker` in the bundle, from inside the hook."""
    container = marking(folder, name)
    container.add(compiled("libmarker.so"), "/libmarker.so")
    variables = [f"LD_PRELOAD={container.rootfs}/libmarker.so", f"MARKER={container.folder}/marker"]
    container.add_hook("createContainer", hook, env=variables)
    return container
