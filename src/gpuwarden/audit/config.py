"""Judges the toolkit's config.toml."""

from typing import NamedTuple

from gpuwarden.audit.permissions import WRITABLE_PROGRAM, PathChecker
from gpuwarden.audit.report import Check, Place, Report
from gpuwarden.audit.syntax.nodes import boolean, elements, file_path, line_of, member, string
from gpuwarden.host.toolkit import CLI, PROGRAM_TABLES
from gpuwarden.model.findings import Severity
from gpuwarden.policy.document import Node

RUNTIME = "nvidia-container-runtime"
ENVVAR = "accept-nvidia-visible-devices-envvar-when-unprivileged"
_TOP_KEYS = {
    *(*PROGRAM_TABLES, RUNTIME, ENVVAR, "features", "disable-require", "swarm-resource"),
    *("accept-nvidia-visible-devices-as-volume-mounts", "supported-driver-capabilities"),
}
_LDCONFIG_CVES = ("CVE-2024-0136", "CVE-2024-0137")
LDCONFIG = Check(
    "ldconfig-from-container", Severity.HIGH, "The image's ldconfig runs as root", _LDCONFIG_CVES
)
COMPAT_MOUNTS = Check(
    "cuda-compat-mounts",
    Severity.HIGH,
    "The image chooses what the toolkit mounts",
    ["CVE-2025-23359"],
)
_MOUNTS = "brings back the mounts of the image's CUDA compat libraries, which can reach host files"


class Switch(NamedTuple):
    """A setting that is risky when true."""

    keys: tuple[str, ...]
    check: Check
    effect: str
    advice: str
    default: bool = False


SWITCHES = (
    Switch(
        ("features", "allow-ldconfig-from-container"),
        Check(
            "ldconfig-from-container-allowed",
            Severity.MEDIUM,
            "The guard against the image's ldconfig is off",
            _LDCONFIG_CVES,
        ),
        "lets an ldconfig path without '@' run the image's own program",
        "Remove the setting, and start the ldconfig path with '@'.",
    ),
    Switch(
        ("features", "allow-cuda-compat-libs-from-container"),
        COMPAT_MOUNTS,
        _MOUNTS,
        "Remove the setting. Toolkit 1.17.5 and later offer forward compatibility without it.",
    ),
    Switch(
        (ENVVAR,),
        Check("gpus-by-environment", Severity.LOW, "A container can ask for any GPU"),
        "lets an unprivileged container pick its GPUs with NVIDIA_VISIBLE_DEVICES",
        "On a host that tenants share, set it to false, and have the device plugin pass GPUs by "
        "CDI or as volume mounts. Docker's classic --gpus relies on the variable.",
        default=True,
    ),
    Switch(
        (CLI, "no-cgroups"),
        Check("no-device-cgroups", Severity.LOW, "The toolkit sets no device cgroup rules"),
        "leaves access to GPUs to the engine, which invites privileged containers",
        "Remove the setting, unless containers here are rootless.",
    ),
    Switch(
        ("disable-require",),
        Check("requirements-disabled", Severity.LOW, "Images' requirements are not checked"),
        "starts images on drivers and GPUs that they declare unfit",
        "Set it to false.",
    ),
)


def check_config(root: Node, file: str, paths: PathChecker, report: Report) -> None:
    if (keys := root.mapping("a config")) and not keys.keys() & _TOP_KEYS:
        raise root.error("this TOML file has no setting of the NVIDIA Container Toolkit.")
    for switch in SWITCHES:
        node, name = member(root, *switch.keys), ".".join(switch.keys)
        if boolean(node, name) if node else switch.default:
            place = Place(file, line_of(node) if node else None)
            text = f"{name} is true{'' if node else ' by default'}. That {switch.effect}."
            report.add(switch.check, place, text, switch.advice)
    mode = member(root, RUNTIME, "modes", "legacy", "cuda-compat-mode")
    if mode and string(mode, "cuda-compat-mode") == "mount":
        text = f'cuda-compat-mode is "mount". That {_MOUNTS}.'
        report.add(COMPAT_MOUNTS, Place(file, line_of(mode)), text, 'Set it to "ldconfig".')
    if ldconfig := member(root, CLI, "ldconfig"):
        _check_ldconfig(ldconfig, Place(file, line_of(ldconfig)), paths, report)
    programs = [member(root, table, "path") for table in PROGRAM_TABLES]
    programs += elements(member(root, RUNTIME, "runtimes"), "runtimes")
    for program in filter(None, programs):
        if (path := file_path(program, "a program's path")).startswith("/"):
            paths.check(WRITABLE_PROGRAM, path, Place(file, line_of(program)))


def _check_ldconfig(node: Node, place: Place, paths: PathChecker, report: Report) -> None:
    path = file_path(node, "ldconfig")
    if path.startswith("@/"):
        paths.check(WRITABLE_PROGRAM, path[1:], place)
    elif path and not path.startswith("@"):
        report.add(
            LDCONFIG,
            place,
            f"ldconfig is \"{path}\", without '@', so it names a program in the container's image.",
            'Name the host\'s program, as in "@/sbin/ldconfig" ("@/sbin/ldconfig.real" on '
            "Ubuntu). Toolkit 1.17.3 and later refuse the path as it is, unless "
            "allow-ldconfig-from-container is on.",
        )
