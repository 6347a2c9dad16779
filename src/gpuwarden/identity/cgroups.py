"""Recognises a container by its cgroup, for those whose start was not seen."""

import re

_ID = "([0-9a-f]{64})"
_SCOPE = re.compile(rf"(?:docker-|cri-containerd[-:]|crio-|libpod-|nerdctl-){_ID}(?:\.scope)?")
_BARE = re.compile(_ID)


def container_id_in(cgroup: str) -> str | None:
    """The outermost match counts: a workload may name the cgroups below its own."""
    for name in cgroup.split("/"):
        # containerd can name a cgroup "slice:cri-containerd:id".
        match = _BARE.fullmatch(name) or _SCOPE.fullmatch(name.partition(":")[2] or name)
        if match:
            return match[1]
    return None
