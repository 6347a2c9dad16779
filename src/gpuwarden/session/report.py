"""Draws a capture, a log or a store as one page."""

import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from gpuwarden.model.errors import UserError
from gpuwarden.model.records import Record
from gpuwarden.model.text import as_text, counted
from gpuwarden.outputs.escape import printable
from gpuwarden.outputs.report.account import Account
from gpuwarden.outputs.report.page import render
from gpuwarden.outputs.report.selection import Selection
from gpuwarden.outputs.sink import Sink
from gpuwarden.pipeline import Pipeline
from gpuwarden.session.analysis import Options
from gpuwarden.session.config import load
from gpuwarden.session.replay import Recording, incomplete, name_of
from gpuwarden.store import DEFAULT_PATH
from gpuwarden.store.reader import Query, StoreReader, as_finding, is_store


def report(path: Path, options: Options, only: Selection) -> None:
    if only.since and only.until and only.since >= only.until:
        raise UserError("--since must be earlier than --until.")
    account = Account(only)
    read = _opened(path, options, account)
    sink = Sink.create(options.output) if options.output else Sink.standard(use_stderr=False)
    fault = None
    try:
        read()
    except UserError as error:  # what came before it still gets its page
        fault = error
    if options.output:
        sink.empty()
    for piece in render(account, name_of(path)):
        sink.write(piece.encode())
    sink.flush()
    if fault:
        raise fault
    if options.output and sys.stderr:
        findings = counted(account.severities.total(), "finding")
        print(f"Wrote {printable(as_text(options.output))}, with {findings}.", file=sys.stderr)


def daemons_store(config: Path | None) -> Path:
    store = load(config, {}, os.environ).watching.store
    if not store and not os.path.lexists(DEFAULT_PATH.parent):
        raise UserError(f"Name a capture, a log or a store; there is no store at {DEFAULT_PATH}.")
    return store or DEFAULT_PATH


def open_store(path: Path, options: Options) -> StoreReader:
    if options.rules or options.profile or options.driver_version:
        raise UserError(
            f"{path} is a store, whose findings are already made; "
            "--rules, --profile and --driver-version need a capture."
        )
    return StoreReader(path)


def _opened(path: Path, options: Options, account: Account) -> Callable[[], None]:
    """Bad input is refused here, before any file is written."""
    rules = options.checked_rules(path)
    if is_store(path):
        return partial(_read_store, open_store(path, options), account)
    pipeline = Pipeline(rules, account, True, options.driver_version)
    pipeline.use_profiles(options.profiles)
    return partial(_read_recording, Recording(path), pipeline, account)


def _read_store(store: StoreReader, account: Account) -> None:
    account.from_store, only = True, account.only
    with store:
        try:
            for stored in store.findings(Query(only.since, only.until, only.container)):
                fields = stored.fields
                account.stored_finding(as_finding(fields), fields.get("node"), stored.capture)
        except UserError as error:
            account.notes.append(incomplete(error).note)
            raise


def _read_recording(recording: Recording, pipeline: Pipeline, account: Account) -> None:
    def feed(records: Iterable[Record]) -> None:
        for record in records:
            pipeline.feed(record)

    try:
        recording.play(feed, shows_progress=True)
    finally:
        pipeline.finish()
        account.summary(pipeline.summary())
