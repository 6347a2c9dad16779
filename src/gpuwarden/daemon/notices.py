"""Findings about gpuwarden itself. No rule makes them, and they are in no report or capture."""

import os
from datetime import UTC, datetime

from gpuwarden.model.findings import Finding, Severity
from gpuwarden.model.identity import Process


def degraded(message: str) -> Finding:
    advice = "gpuwarden goes on watching. Its log says when this is over."
    return _notice(
        "gpuwarden-degraded", Severity.MEDIUM, "gpuwarden needs attention", message, advice
    )


def held_up(finding_id: str, rule: str, severity: Severity) -> Finding:
    """In the place of that finding, so it is as grave, and has none of a workload's text."""
    message = f"This receiver has failed to take the finding {finding_id} of the rule {rule}."
    advice = "Read it with 'gpuwarden findings' on the node."
    return _notice("gpuwarden-degraded", severity, "A finding is held up", message, advice)


def trial(severity: Severity) -> Finding:
    message = "This is a test of the path from gpuwarden to you. Nothing has happened."
    return _notice("gpuwarden-test-alert", severity, "Test alert", message, None)


def _notice(rule: str, severity: Severity, title: str, message: str, advice: str | None) -> Finding:
    return Finding(
        id=os.urandom(12).hex(),
        rule=rule,
        severity=severity,
        title=title,
        message=message,
        advice=advice,
        references=[],
        time=datetime.now(UTC),
        process=Process(os.getpid(), "gpuwarden"),
        container=None,
        evidence=[],
    )
