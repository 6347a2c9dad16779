"""A finding as an OCSF Detection Finding."""

import re
from collections.abc import Mapping
from typing import Any

from gpuwarden import __version__
from gpuwarden.outputs.finding_lines import (
    FindingLine,
    epoch_microseconds,
    present,
)

OCSF_VERSION = "1.8.0"
SEVERITIES = {
    "info": (1, "Informational"),
    "low": (2, "Low"),
    "medium": (3, "Medium"),
    "high": (4, "High"),
    "critical": (5, "Critical"),
}
# action_id and disposition_id. A signal comes after the operation, so it has not denied it.
ACTIONS = {
    "alert": {"action_id": 3, "action": "Observed", "disposition_id": 19, "disposition": "Alert"},
    "denied": {"action_id": 2, "action": "Denied", "disposition_id": 2, "disposition": "Blocked"},
    "killed": {"action_id": 99, "action": "Killed", "disposition_id": 99, "disposition": "Killed"},
}
_UNMAPPED = ("references", "would", "truncated")


def detection_finding(finding: FindingLine) -> dict[str, Any]:
    severity_id, severity = SEVERITIES[finding["severity"]]
    node, advice = finding.get("node"), finding.get("advice")
    return present(
        {
            "category_uid": 2,
            "category_name": "Findings",
            "class_uid": 2004,
            "class_name": "Detection Finding",
            "activity_id": 1,
            "activity_name": "Create",
            "type_uid": 200401,
            "type_name": "Detection Finding: Create",
            "time": epoch_microseconds(finding) // 1000,
            "severity_id": severity_id,
            "severity": severity,
            "status_id": 1,
            "status": "New",
            "is_alert": True,
            **ACTIONS[finding.get("action", "alert")],
            "message": finding["message"],
            "count": finding.get("count"),
            "metadata": _metadata(finding),
            "finding_info": _finding_info(finding),
            "device": node and present({"type_id": 1, "type": "Server", "name": node}),
            "resources": _resources(finding.get("container") or {}),
            "evidences": [_evidence(event) for event in finding.get("evidence") or [finding]],
            "vulnerabilities": [{"cve": {"uid": cve}} for cve in _cited(finding, r"(CVE-[\d-]+)")],
            "remediation": advice and present({"desc": advice}),
            "unmapped": present({key: finding.get(key) for key in _UNMAPPED}),
        }
    )


def _metadata(finding: FindingLine) -> dict[str, Any]:
    return {
        "version": OCSF_VERSION,
        "uid": finding["id"],
        "profiles": ["host", "security_control"],
        "product": {"name": "gpuwarden", "vendor_name": "gpuwarden", "version": __version__},
    }


def _finding_info(finding: FindingLine) -> dict[str, Any]:
    techniques = _cited(finding, r"ATT&CK (T\d{4}(?:\.\d{3})?)")
    return present(
        {
            "uid": finding["id"],
            "title": finding.get("title") or finding["rule"],
            "analytic": present({"type_id": 1, "type": "Rule", "uid": finding["rule"]}),
            "attacks": [
                {"sub_technique" if "." in uid else "technique": {"uid": uid}} for uid in techniques
            ],
        }
    )


def _resources(container: Mapping[str, Any]) -> list[dict[str, Any]]:
    resources = [
        present({"type": "container", "uid": container.get("id")}),
        present({"type": "container image", "name": container.get("image")}),
        present({"type": "pod", "name": container.get("pod"), "uid": container.get("pod_uid")}),
        present({"type": "namespace", "name": container.get("namespace")}),
    ]
    return [resource for resource in resources if len(resource) > 1]


def _evidence(event: Mapping[str, Any]) -> dict[str, Any]:
    """Of a finding without evidence, this keeps the process and the container."""
    container = event.get("container") or {}
    image = container.get("image") and present({"uid": container["image"]})
    return present(
        {
            "name": event.get("kind"),
            "process": _process(event.get("process") or {}),
            "container": container.get("id") and present({"uid": container["id"], "image": image}),
            "data": event if "kind" in event else {"rule": event.get("rule")},
        }
    )


def _process(process: Mapping[str, Any]) -> dict[str, Any] | None:
    if process.get("pid") is None:
        return None
    uid, parent = process.get("uid"), process.get("ppid")
    return present(
        {
            "pid": process["pid"],
            "name": process.get("comm"),
            "path": process.get("exe"),
            "user": None if uid is None else {"uid": str(uid)},
            "parent_process": None if parent is None else {"pid": parent},
        }
    )


def _cited(finding: FindingLine, pattern: str) -> list[str]:
    matches = (re.fullmatch(pattern, text, re.ASCII) for text in finding.get("references", ()))
    return [match[1] for match in matches if match]
