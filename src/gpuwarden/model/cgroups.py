"""Reads a container's id, and its pod's, from the names that engines give their cgroups."""

import re

_ID = "([0-9a-f]{64})"
_SCOPE = re.compile(rf"(?:docker-|cri-containerd[-:]|crio-|libpod-|nerdctl-){_ID}(?:\.scope)?")
_BARE = re.compile(_ID)
# The kubelet's two spellings, of a UUID or a static pod's hash, and then Podman's two.
_POD = re.compile(
    r"(?:^|[/-])pod([0-9a-f][0-9a-f_-]{31,35})(?:\.slice)?[/:]"
    rf"|libpod_pod_{_ID}\.slice[/:]|/libpod_parent/{_ID}/libpod-"
)


def container_id_in(cgroup: str) -> str | None:
    """The outermost match counts: a workload may name the cgroups below its own."""
    for name in cgroup.split("/"):
        # containerd can name a cgroup "slice:cri-containerd:id".
        match = _BARE.fullmatch(name) or _SCOPE.fullmatch(name.partition(":")[2] or name)
        if match and f"/libpod_parent/{name}/" not in f"{cgroup}/":  # that is a pod
            return match[1]
    return None


def pod_uid_in(cgroup: str, container_id: str) -> str | None:
    """Takes a path, or a bundle's "slice:prefix:name". Only names above the container count."""
    above, found, _ = (
        cgroup.partition(container_id) if container_id_in(cgroup) else (cgroup, "/", "")
    )
    match = _POD.search(above) if found else None
    return match and str(match[match.lastindex or 0]).replace("_", "-")
