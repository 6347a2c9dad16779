"""Audits this host or some files, and reports."""

from pathlib import Path

from gpuwarden.host.files import is_same_regular_file
from gpuwarden.model.errors import UserError
from gpuwarden.model.findings import Severity
from gpuwarden.outputs.sink import Sink
from gpuwarden.session.analysis import EXIT_FINDINGS, Format, reaches

PROBLEMS_NAMED = 5


def audit(
    files: list[str],
    runtimes: list[str],
    format: Format,
    output: Path | None,
    fail_on: Severity | None,
) -> int:
    # Imported here, so that the other commands do not pay for it.
    from gpuwarden.audit import auditor
    from gpuwarden.audit.installed import given_runtimes
    from gpuwarden.audit.output import write_jsonl, write_text

    given = given_runtimes(runtimes)
    if "" in files:
        raise UserError("One FILE is an empty name; is a shell variable unset?")
    if files:
        report = auditor.audit_files(files, given)
        if not report.files:  # "No findings" would mislead
            raise UserError(_sentence(report.problems))
    else:
        report = auditor.audit_host(auditor.this_host(), given)
    inputs = [*report.files, *report.failures]
    sink = _create(output, inputs) if output else Sink.standard(use_stderr=False)
    (write_jsonl if format == Format.JSONL else write_text)(report, sink)
    sink.flush()
    if report.problems:
        raise UserError(_sentence(report.problems))
    failed = reaches((finding.severity for finding in report.findings), fail_on)
    return EXIT_FINDINGS if failed else 0


def _create(output: Path, audited: list[str]) -> Sink:
    if any(is_same_regular_file(file, output) for file in audited):
        raise UserError(f"{output} is being audited, and writing it would destroy it.")
    sink = Sink.create(output)
    sink.empty()
    return sink


def _sentence(problems: list[str]) -> str:
    first, *rest = problems[:PROBLEMS_NAMED]
    clauses = [first, *(problem.replace("Cannot read", "cannot read", 1) for problem in rest)]
    if (more := len(problems) - PROBLEMS_NAMED) > 0:
        clauses.append(f"{more:,} more could not be audited.")
    return "; ".join([*(clause.rstrip(".?") for clause in clauses[:-1]), clauses[-1]])
