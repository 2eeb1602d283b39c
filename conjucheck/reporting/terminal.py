"""Rendering of results as plain text for a terminal."""

import textwrap
from collections.abc import Iterator, Sequence

from conjucheck.reporting import overview, report_builder, tables
from conjucheck.reporting.blocks import ReportTable, split_paragraphs
from conjucheck.reporting.escaping import escape_control_characters, truncate_middle
from conjucheck.result_records import ResultRecord

_LINE_WIDTH = 100
_MAX_CELL_WIDTH = 44


def to_text(result: ResultRecord) -> str:
    """Return the verdict, corrections, checks and parameter table of `result` as text."""
    verdict = (result.verdict or report_builder.UNCHECKED_LABEL).upper()
    blame = f" (blame: {result.blame})" if result.blame else ""
    message = "\n\n".join(map(_wrap_text, split_paragraphs(result.message)))
    sections = [
        [f"{escape_control_characters(result.case)}: {verdict}{blame}", message],
        _format_corrections(result),
        [_wrap_text(advice, "  -> ") for advice in result.advice],
        _format_checks(result),
        _format_table(tables.build_parameter_table(result)),
        *(
            _format_table(table, show_title=True)
            for table in report_builder.build_mismatch_tables(result)
        ),
        _format_attempts(result),
        [_wrap_text(note) for note in result.description.notes],
        _format_summary_fields(result),
    ]
    return "\n\n".join(filter(None, ("\n".join(lines) for lines in sections)))


def overview_text(results: Sequence[ResultRecord]) -> str:
    """Format several results as a table, followed by the count of each verdict.

    Parameters
    ----------
    results : sequence of Result
        The results, in row order.

    Returns
    -------
    str
        One row per result. If a sampler ran, the row includes its accuracy and its effective
        sample size (ESS) per second.

    Examples
    --------
    >>> import conjucheck as cc
    >>> results = [cc.Result("a", "pass", None, ""), cc.Result("b", "fail", "sampler", "")]
    >>> print(cc.reporting.overview_text(results))
      Case  Verdict  Blame
      a     pass
      b     fail     sampler
    <BLANKLINE>
    1 failed, 1 passed
    """
    table_lines = _format_table(overview.build_overview_table(results))
    return "\n".join([*table_lines, "", overview.format_verdict_counts(results)])


def _wrap_text(text: str, prefix: str = "  ") -> str:
    return textwrap.fill(
        escape_control_characters(text),
        _LINE_WIDTH,
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _format_corrections(result: ResultRecord) -> Iterator[str]:
    for correction in result.corrections:
        texts = (correction.claimed, correction.source_location, correction.symbolic)
        if all(text in result.message for text in texts if text):
            continue  # avoid printing the same correction twice
        yield _wrap_text(f"{correction.variable}:")
        if correction.source_location:
            yield _wrap_text(correction.source_location, "    drawn at           ")
        yield _wrap_text(correction.claimed, "    claimed            ")
        yield _wrap_text(
            correction.implied or tables.NO_CLOSED_FORM_LABEL, "    the model implies  "
        )
        if correction.symbolic:
            yield _wrap_text(correction.symbolic, "    in symbols         ")
        for error_pattern in correction.slips:
            yield _wrap_text(error_pattern, "    likely error       ")
    if listing := report_builder.build_counterexample_listing(result):
        yield _wrap_text(f"{listing.title}:")
        yield from (_wrap_text(line, "    ") for line in listing.lines)


def _format_checks(result: ResultRecord) -> Iterator[str]:
    """Yield the names of the passed checks, then the name and detail of every other check."""
    if passed_names := [check.name for check in result.checks if check.status == "pass"]:
        yield _wrap_text(", ".join(passed_names), "  Passed: ")
    for check in result.checks:
        if check.status != "pass":
            # `result.message` often includes the detail of the check that determined the verdict.
            detail = "" if check.detail in result.message else f". {check.detail}"
            label = "Failed" if check.status == "fail" else check.status.capitalize()
            yield _wrap_text(check.name + detail, f"  {label}: ")


def _format_summary_fields(result: ResultRecord) -> Iterator[str]:
    # The message of a passing result already states its resolution.
    include_resolution = result.verdict == "inconclusive"
    fields = [*report_builder.build_summary_fields(result, include_resolution=include_resolution)]
    if result.attempts:
        fields.append(("Sampler", result.attempts[-1].sampler))
    if result.provenance.seed is not None:
        fields.append(("Seed", str(result.provenance.seed)))
    if fields:
        yield _wrap_text(" ".join(f"{label}: {value}." for label, value in fields))


def _format_attempts(result: ResultRecord) -> Iterator[str]:
    if len(result.attempts) > 1:
        for run_number, attempt in enumerate(result.attempts, 1):
            settings = tables.format_sampler_settings(attempt)
            text = f"{attempt.purpose} ({settings}): {attempt.outcome}"
            yield _wrap_text(text, f"  Run {run_number}: ")


def _format_table(table: ReportTable | None, *, show_title: bool = False) -> Iterator[str]:
    if table is None:
        return
    if show_title:
        yield f"  {table.title}:"
    rows = [
        [truncate_middle(escape_control_characters(cell), _MAX_CELL_WIDTH) for cell in row]
        for row in ([column.title for column in table.columns], *table.rows)
    ]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(width) if column.style == "number" else cell.ljust(width)
            for cell, width, column in zip(row, widths, table.columns, strict=True)
        )
        yield "  " + "  ".join(cells).rstrip()
    if hidden_row_count := len(table.collapsed_rows) + table.omitted_row_count:
        yield f"  ... and {hidden_row_count:,} more in the report"
