"""A stand-in for the kubelet: makes a runc bundle of one container of a pod's spec.

It grants nothing that the spec does not ask for, and refuses settings that it does not know.
"""

import os
import sys
from pathlib import Path

from tests.support.containers import bundle
from tests.support.needs import ROOT

NODE_NAME = "gpu-node-1"
# containerd's defaults for a container that is not privileged.
MASKED = ("acpi", "kcore", "keys", "latency_stats", "timer_list", "sched_debug", "scsi")
READ_ONLY = ("bus", "fs", "irq", "sys", "sysrq-trigger")
KNOWN_SECURITY = {
    *("runAsUser", "runAsGroup", "readOnlyRootFilesystem", "allowPrivilegeEscalation"),
    *("capabilities", "seccompProfile", "appArmorProfile", "seLinuxOptions"),
}


def container_bundle(folder, pod, container, files):
    """`files` has the contents of each ConfigMap and Secret, by its name."""
    security = container["securityContext"]
    assert set(security) == KNOWN_SECURITY
    assert security["capabilities"]["drop"] == ["ALL"]
    assert security["seccompProfile"] == security["appArmorProfile"] == {"type": "Unconfined"}
    capabilities = [f"CAP_{name}" for name in security["capabilities"]["add"]]

    made = bundle(folder, container["name"], container["command"] + container.get("args", []))
    config, linux = made.config, made.config["linux"]
    config["root"]["readonly"] = security["readOnlyRootFilesystem"]
    config["process"] |= {
        "user": {"uid": security["runAsUser"], "gid": security["runAsGroup"]},
        "noNewPrivileges": not security["allowPrivilegeEscalation"],
        "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
        "env": [f"PATH={sys.prefix}/bin", *map(_variable, container.get("env", ()))],
    }
    shared = {"pid": pod.get("hostPID"), "network": pod.get("hostNetwork")}
    kinds = ("pid", "network", "mount", "uts", "ipc", "cgroup")
    linux["namespaces"] = [{"type": kind} for kind in kinds if not shared.get(kind)]
    linux["maskedPaths"] = ["/sys/firmware", *(f"/proc/{name}" for name in MASKED)]
    linux["readonlyPaths"] = [f"/proc/{name}" for name in READ_ONLY]
    linux["resources"] = {
        "devices": [{"allow": False, "access": "rwm"}],
        "memory": {
            "limit": int(container["resources"]["limits"]["memory"].removesuffix("Gi")) << 30
        },
    }
    config["mounts"].append({"destination": "/sys", "type": "sysfs", "options": ["ro"]})
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in container["volumeMounts"]:
        source = _volume(made.folder / mount["name"], volumes[mount["name"]], files)
        config["mounts"].append(_bind(source, mount["mountPath"], mount.get("readOnly")))
    config["mounts"] += [_bind(path, path, True) for path in _image()]
    return made


def _image():
    """In place of the image: Python and gpuwarden, with none of the host's programs."""
    paths = ["/lib", "/lib64", "/usr/lib", os.path.realpath(sys.executable), ROOT, sys.prefix]
    paths += ["/usr/bin/python3", *{sys.base_prefix} - {"/usr"}]
    return [path for path in dict.fromkeys(map(str, paths)) if os.path.exists(path)]


def _variable(entry):
    if "value" not in entry:
        assert entry["valueFrom"] == {"fieldRef": {"fieldPath": "spec.nodeName"}}
    return f"{entry['name']}={entry.get('value', NODE_NAME)}"


def _bind(source, target, read_only):
    options = ["rbind", "rprivate", "ro" if read_only else "rw"]
    return {"source": str(source), "destination": target, "type": "bind", "options": options}


def _volume(place, volume, files):
    if host_path := volume.get("hostPath"):
        if host_path["type"] == "DirectoryOrCreate":
            os.makedirs(host_path["path"], exist_ok=True)
        return Path(host_path["path"])
    place.mkdir()
    if "emptyDir" not in volume:
        name = volume["secret"]["secretName"] if "secret" in volume else volume["configMap"]["name"]
        # The kubelet's layout, which lets it swap all the files at once.
        (place / "..2026_01_01").mkdir()
        (place / "..data").symlink_to("..2026_01_01")
        for key, text in files[name].items():
            (place / "..data" / key).write_text(text)
            (place / key).symlink_to(f"..data/{key}")
    return place
