"""A finding as a Falco alert."""

import re
from typing import Any

from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.finding_lines import FindingLine, first_gpu, moment_of, present

PRIORITIES = {
    "info": "Informational",
    "low": "Notice",
    "medium": "Warning",
    "high": "Error",
    "critical": "Critical",
}


def falco_alert(finding: FindingLine) -> dict[str, Any]:
    process, container = finding.get("process") or {}, finding.get("container") or {}
    event: FindingLine = next(iter(finding.get("evidence", ())), {})
    moment, priority = moment_of(finding), PRIORITIES[finding["severity"]]
    fields = {
        "evt.type": event.get("kind"),
        "proc.pid": process.get("pid"),
        "proc.ppid": process.get("ppid"),
        "proc.name": process.get("comm"),
        "proc.exepath": process.get("exe"),
        "user.uid": process.get("uid"),
        "fd.name": event.get("path"),
        "container.id": container.get("id") or "host",
        "container.image": container.get("image"),
        "k8s.ns.name": container.get("namespace"),
        "k8s.pod.name": container.get("pod"),
        "k8s.pod.uid": container.get("pod_uid"),
        "gpu.uuid": first_gpu(finding).get("uuid"),
        "gpu.minor": first_gpu(finding).get("minor"),
        **{
            f"gpuwarden.{key}": finding.get(key)
            for key in ("id", "severity", "action", "would", "count", "advice", "truncated")
        },
    }
    tags = [re.sub(r"^ATT&CK ", "", reference) for reference in finding.get("references", ())]
    return present(
        {
            "time": f"{moment:%Y-%m-%dT%H:%M:%S.%f}000Z",
            "rule": finding["rule"],
            "priority": priority,
            "source": "gpuwarden",
            "hostname": finding.get("node"),
            "output": f"{moment:%H:%M:%S.%f}000: {priority} {finding['message']}",
            "output_fields": present(fields),
            "tags": ["gpu", *map(printable, tags)],
        }
    )
