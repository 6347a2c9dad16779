"""Sends one harmless finding to each destination, as the daemon would."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from gpuwarden.daemon import notices
from gpuwarden.destinations import DeliveryError, open_destination
from gpuwarden.host.procfs import node_name
from gpuwarden.model.errors import UserError
from gpuwarden.model.findings import Severity
from gpuwarden.model.text import as_text
from gpuwarden.outputs.jsonl import finding_line
from gpuwarden.policy.document import suggestion
from gpuwarden.session.config import load


def send(
    path: Path | None, names: list[str], severity: Severity | None, say: Callable[[str], None]
) -> None:
    if path is None:
        raise UserError("Give --config FILE, which lists the destinations.")
    config = load(path, {}, os.environ)
    known = {settings.name: settings for settings in config.destinations}
    if not known:
        raise UserError(f"{path} has no [[destinations]] that are enabled.")
    for name in names:
        if name not in known:
            raise UserError(f"{path} has no enabled destination '{name}'{suggestion(name, known)}")
    node = as_text(config.watching.node or node_name())
    failed = []
    for name in dict.fromkeys(names or known):
        alert = notices.trial(severity or known[name].min_severity)
        try:
            with contextlib.closing(open_destination(known[name])) as destination:
                destination.send([msgspec.json.decode(finding_line(alert, node))])
        except (DeliveryError, UserError) as error:
            failed.append(name)
            say(f"failed  {name}: {str(error).removeprefix(f'Destination {name}: ').rstrip('.')}")
        else:
            say(f"sent    {name}: id {alert.id}, severity {alert.severity}")
    if failed:
        raise UserError(f"The test alert did not reach {', '.join(failed)}.")
