"""Analyses a file."""

from pathlib import Path

from gpuwarden.model.errors import UserError
from gpuwarden.model.records import Gap
from gpuwarden.model.text import as_text
from gpuwarden.session.analysis import EXIT_FINDINGS, Analysis, Options
from gpuwarden.sources.detect import open_records


def replay(path: Path, options: Options) -> int:
    rules = options.checked_rules(path)
    records = open_records(path)
    analysis = Analysis(options, rules)
    try:
        analysis.feed(records)
    except UserError as error:
        analysis.feed([Gap(f"This account is incomplete: {as_text(str(error))}")])
        analysis.finish()
        raise
    return EXIT_FINDINGS if analysis.finish() else 0
