"""One HTML page that holds no script and fetches nothing."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup

from gpuwarden import __version__
from gpuwarden.model.events import Event
from gpuwarden.model.findings import Severity
from gpuwarden.model.identity import Container
from gpuwarden.model.text import counted
from gpuwarden.outputs import describe, describe_device, describe_finding, words
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.report import timeline
from gpuwarden.outputs.report.account import Account, Case, Tenant
from gpuwarden.outputs.report.sharing import Link, Traffic

TEMPLATES = Path(__file__).parent / "templates"
TEXT_LIMIT = 5000  # above PATH_MAX
FIELD_LIMIT = 80
FIELD_CHARACTERS = 500


@dataclass
class Section:
    anchor: str
    tenant: Tenant
    cases: list[tuple[str, Case]] = field(default_factory=list)
    links: list[tuple[Link, Traffic]] = field(default_factory=list)


def render(account: Account, source: str) -> Iterator[str]:
    style = (TEMPLATES / "style.css").read_text()
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    cases = [(f"finding-{n}", case) for n, case in enumerate(account.cases.entries(), 1)]
    return (
        _environment(account)
        .get_template("page.html")
        .generate(
            account=account,
            source=source,
            cases=cases,
            sections=_sections(account, cases),
            style=Markup(style),
            style_hash=Markup(digest),
        )
    )


def _sections(account: Account, cases: list[tuple[str, Case]]) -> list[Section]:
    tenants = dict(account.tenants)
    for _, case in cases:
        container = case.finding.container
        if _key(container) not in account.tenants:  # it was set aside, but its finding was not
            tenants.setdefault(_key(container), Tenant(container)).note(case.finding)
    ranked = sorted(tenants.items(), key=lambda item: -item[1].worst_rank)
    sections = {key: Section(f"container-{n}", tenant) for n, (key, tenant) in enumerate(ranked, 1)}
    for anchor, case in cases:
        sections[_key(case.finding.container)].cases.append((anchor, case))
    for link, traffic in account.sharing.links():
        keys = {_key(end.container) for end in (link.owner, link.taker) if end.process}
        for key in keys & sections.keys():
            sections[key].links.append((link, traffic))
    return list(sections.values())


def _key(container: Container | None) -> str | None:
    return container.id if container else None


def _environment(account: Account) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        finalize=_as_plain_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    is_log = account.closing is not None and account.closing.coverage.source != "sensor"
    environment.globals.update(
        version=__version__,
        no_container="unknown container" if is_log else "the host",
        clock=words.day_and_clock if _spans_days(account) else words.clock,
        counted=counted,
        describe=describe,
        describe_device=describe_device,
        describe_finding=describe_finding,
        words=words,
        timeline=timeline,
        time_at=_time_at,
        worst_first=_worst_first,
        fields_of=_fields_of,
    )
    environment.filters["number"] = "{:,}".format
    return environment


def _time_at(position: int) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=position)


def _spans_days(account: Account) -> bool:
    return len({words.timestamp(_time_at(end))[:10] for end in account.span or ()}) > 1


def _as_plain_text(value: object) -> object:
    """Every value passes here before Jinja escapes its HTML."""
    if isinstance(value, Markup):
        return value
    if isinstance(value, float):
        return f"{value:.1f}"
    return "" if value is None else printable(words.clipped(str(value), TEXT_LIMIT))


def _worst_first(severities: Counter[Severity]) -> list[tuple[Severity, int]]:
    return sorted(severities.items(), key=lambda item: -item[0].rank)


def _fields_of(event: Event) -> list[tuple[str, str]]:
    leaves = list(islice(words.flattened(msgspec.to_builtins(event)), FIELD_LIMIT + 1))
    rows = [(name, words.clipped(value, FIELD_CHARACTERS)) for name, value in leaves]
    return rows if len(rows) <= FIELD_LIMIT else [*rows[:-1], ("...", "The JSON lines have more.")]
