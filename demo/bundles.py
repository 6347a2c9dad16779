"""Makes small OCI bundles that real runc starts. The tests use these too."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/sbin", "/usr/sbin", "/sbin"])


def find_program(name: str) -> str | None:
    return shutil.which(name, path=SEARCH_PATH)


class Bundle:
    def __init__(self, folder: Path, container_id: str, command: list[str]) -> None:
        self.folder = folder
        self.id = container_id
        self.rootfs = folder / "rootfs"
        self.add(Path(find_program("busybox") or "busybox"), "/bin/busybox")
        for applet in ("sh", "true", "sleep"):
            (self.rootfs / "bin" / applet).symlink_to("busybox")
        self.config: dict[str, Any] = {
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs"},
            "process": {
                "user": {"uid": 0, "gid": 0},
                "args": command,
                "env": ["PATH=/bin"],
                "cwd": "/",
            },
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
            ],
            "hooks": {},
            "annotations": {},
            "linux": {"namespaces": [{"type": kind} for kind in ("pid", "mount", "uts", "ipc")]},
        }

    def add(self, source: Path, inside: str) -> Path:
        target = self.rootfs / inside.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(source, target))

    def set_environment(self, **variables: object) -> None:
        """As an image's ENV lines would."""
        self.config["process"]["env"] += [f"{name}={value}" for name, value in variables.items()]

    def add_hook(self, stage: str, *command: object, env: list[str] | None = None) -> None:
        hook = {"path": str(command[0]), "args": [str(word) for word in command]}
        entry = hook if env is None else hook | {"env": env}
        self.config["hooks"].setdefault(stage, []).append(entry)

    def runtime(self, name: str = "runc") -> list[str]:
        return [find_program(name) or name, "--root", str(self.folder / "state")]

    def command(self, verb: str = "run", *options: str, runtime: str = "runc") -> list[str]:
        """Writes config.json, and returns the command that starts the container."""
        (self.folder / "config.json").write_text(json.dumps(self.config))
        return [*self.runtime(runtime), verb, *options, "--bundle", str(self.folder), self.id]
