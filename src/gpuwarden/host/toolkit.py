"""Where the NVIDIA Container Toolkit keeps its programs, settings and specs."""

import contextlib
import os
import tomllib
from typing import Any, NamedTuple

from gpuwarden.host.files import open_regular
from gpuwarden.host.root import is_file, reach

CLI = "nvidia-container-cli"
PROGRAMS = (
    CLI,
    "nvidia-ctk",
    "nvidia-cdi-hook",
    "nvidia-container-runtime",
    "nvidia-container-runtime-hook",
    "nvidia-container-toolkit",
)
# The GPU Operator's folders. Each program there is a wrapper around NAME.real.
OPERATOR_FOLDERS = ("/usr/local/nvidia/toolkit", "/home/kubernetes/bin/nvidia/toolkit")
PROGRAM_FOLDERS = ("/usr/bin", "/usr/local/bin", *OPERATOR_FOLDERS)
CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")
HOOKS_D_FOLDERS = ("/usr/share/containers/oci/hooks.d", "/etc/containers/oci/hooks.d")
CONFIG_NAME = "nvidia-container-runtime/config.toml"
CONFIG_LIMIT = 1 << 20

PROGRAM_TABLES = (CLI, "nvidia-ctk", "nvidia-container-runtime-hook")
_LOG_TABLES = (CLI, "nvidia-container-runtime")


class Toolkit(NamedTuple):
    """Apart from `programs`, these need not exist."""

    programs: list[str]
    configs: list[str]
    cdi_folders: list[str]
    logs: list[str]


def config_paths() -> list[str]:
    """Every place where config.toml may be, as the toolkit itself looks for it."""
    homes = [os.environ.get("XDG_CONFIG_HOME"), "/etc", *(f"{f}/.config" for f in OPERATOR_FOLDERS)]
    paths = [os.environ.get("NVIDIA_CTK_CONFIG_FILE_PATH")]
    paths += [os.path.join(home, CONFIG_NAME) for home in homes if home]
    return list(dict.fromkeys(os.path.abspath(path) for path in paths if path))


def find_toolkit() -> Toolkit:
    """A config that cannot be read is passed over here. Reporting that is `audit`'s job."""
    folders = dict.fromkeys([*os.get_exec_path(), *PROGRAM_FOLDERS])
    programs = [os.path.join(folder, name) for folder in folders for name in PROGRAMS]
    configs, cdi_folders, logs = config_paths(), list(CDI_FOLDERS), []
    for path in configs:
        with (
            contextlib.suppress(OSError, ValueError, RecursionError),
            open_regular(reach(path)) as file,
        ):
            config = tomllib.loads(file.read(CONFIG_LIMIT).decode("utf-8-sig"))
            programs += [p for table in PROGRAM_TABLES for p in _paths(config, table, "path")]
            logs += [p for table in _LOG_TABLES for p in _paths(config, table, "debug")]
            cdi_folders += _paths(config, "nvidia-container-runtime", "modes", "cdi", "spec-dirs")
    present = [path for path in dict.fromkeys(programs) if is_file(path)]
    present += [f"{path}.real" for path in present if is_file(f"{path}.real")]
    return Toolkit(present, configs, list(dict.fromkeys(cdi_folders)), logs)


def _paths(config: Any, *keys: str) -> list[str]:
    for key in keys:
        config = config.get(key) if isinstance(config, dict) else None
    values = config if isinstance(config, list) else [config]
    return [v for v in values if isinstance(v, str) and v.startswith("/") and "\0" not in v]
