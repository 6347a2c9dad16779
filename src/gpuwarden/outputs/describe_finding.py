"""The facts of a finding, which the text, the report and `top` all show."""

from collections.abc import Iterator
from datetime import datetime

from gpuwarden.model.events import Event
from gpuwarden.model.events.hooks import HookEvent, HookMounted, HookWrote
from gpuwarden.model.findings import Finding
from gpuwarden.model.text import counted
from gpuwarden.outputs import describe
from gpuwarden.outputs.words import timestamp

Row = tuple[str, str]

ACTIONS = {
    "denied": "denied: the operation did not happen",
    "killed": "killed: the process was ended, and the operation may have happened",
}
WOULD = {"deny": "denied it", "kill": "killed the process"}


def action_tag(finding: Finding) -> str:
    """A word or two, and none for a plain alert."""
    if finding.action != "alert":
        return finding.action
    return f"would {finding.would}" if finding.would else ""


def repetition(count: int, last: datetime | None) -> str:
    return counted(count, "more time") + (f", last at {timestamp(last)}" if last else "")


def finding_rows(finding: Finding) -> list[Row]:
    return [(label, text) for label, text in _rows(finding) if text]


def _rows(finding: Finding) -> Iterator[Row]:
    if finding.time:
        yield "time", timestamp(finding.time)
    if finding.action in ACTIONS:
        yield "action", ACTIONS[finding.action]
    elif finding.would:
        yield "action", f"none; --enforce would have {WOULD[finding.would]}"
    if finding.repeat_of:
        yield "repeated", f"{counted(finding.count, 'more time')}, after {finding.repeat_of}"
    elif finding.count > 1:
        yield "count", f"{finding.count:,} times"
    if finding.container:
        yield "container", describe.describe_container(finding.container)
    yield "process", describe.describe_process(finding.process)
    # Several events of one hook would each name it.
    yield from dict.fromkeys(row for event in finding.evidence for row in _circumstances(event))
    for event in finding.evidence:
        yield "evidence", f"{event.kind} {describe.describe_event(event)}"
    yield "rule", ", ".join([finding.rule, *finding.references])


def _circumstances(event: Event) -> Iterator[Row]:
    if isinstance(event, HookEvent):
        yield "hook", f"{event.hook.path or 'unknown'} ({event.hook.stage or 'hook'})"
        for name, value in event.variables.items():
            yield "variable", f"{name}={value}"
    if isinstance(event, HookWrote | HookMounted) and event.link:
        yield "link", f"{event.link} in the container led there"
