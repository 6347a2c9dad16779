"""Makes rules from YAML text, and runs events through the engine."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from gpuwarden.model.events.driver import DriverIoctl
from gpuwarden.model.identity import Container, Process
from gpuwarden.policy.document import parse_documents
from gpuwarden.policy.parser import parse_rule

START = datetime(2026, 1, 1, tzinfo=UTC)
HEAD = "version: 1\nid: mine\nseverity: low\nmessage: hello\n"
ON_CALLS = HEAD + "events: [driver.ioctl]\n"


def rule_of(text):
    (document,) = parse_documents(text.encode(), Path("rule.yaml"))
    return parse_rule(document)


def at(seconds):
    return None if seconds is None else START + timedelta(seconds=seconds)


def event(seconds, container="a", pid=1, of=DriverIoctl, exe="/bin/job", **fields):
    return of(
        time=at(seconds),
        process=Process(pid, exe=exe),
        container=container and Container(container),
        **fields,
    )


def judged(engine, *events):
    return [finding for one in events for finding in engine.judge(one, "node")]
