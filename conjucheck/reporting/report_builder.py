"""Construction of the `Report` for one result: its sections and their order."""

from collections.abc import Mapping
from dataclasses import replace

from conjucheck.reporting import correction_section, explanations, numbers, tables
from conjucheck.reporting.blocks import (
    CodeListing,
    FigureGroup,
    FormulaList,
    Paragraph,
    Report,
    ReportTable,
    Section,
    build_section,
    rename_columns,
    split_paragraphs,
)
from conjucheck.reporting.claims import (
    has_omitted_tests,
    has_unconfirmed_claim,
    has_unconfirmed_predictive,
    has_unreliable_draws,
)
from conjucheck.result_records import (
    ComparisonRow,
    Interval,
    IntervalKind,
    Resolution,
    ResultRecord,
    RowKind,
)

UNCHECKED_LABEL = "not checked"
_HEADLINES = {
    ("pass", None): "Pass",
    ("fail", "derivation"): "Fail: the derivation disagrees with the model",
    ("fail", "sampler"): "Fail: the sampler disagrees with the model",
    ("inconclusive", None): "Inconclusive",
    (None, None): "Not checked",
}
_ALGORITHM_HEADLINES = {
    "kernel": "Fail: the sampler's step changes the posterior",
    "variational": "Fail: the variational derivation disagrees with the model",
}
_Z_SCORE_NOTE = (
    "MC error is the Monte Carlo standard error of an estimate, and z is the difference from the "
    "exact value in those units."
)
_SHOWN_NOTE = "The status 'shown' means that a row establishes neither agreement nor a difference."
_OMITTED_TESTS_NOTE = "Only the tests with the largest deviations are listed."
_COVERAGE_STATUS_NOTE = "The MC error and the status refer to the coverage, not to the limits."
_TEST_NOTE = (
    "These tests decide the verdict. The exact distribution transforms each draw to a score that "
    "should be standard normal, and each row is the mean of a bounded function of the scores, so "
    "it is not in the parameter's units. '(joint)' marks a score given the preceding parameters."
)
_RANK_TEST_NOTE = (
    "A biased posterior changes the location of the ranks, and one that is too narrow or too wide "
    "changes their spread. z is the difference from uniform ranks, in standard errors."
)
_SCORE_TEST_NOTE = (
    "Each row is the mean of a function of the draws and of the gradient of the log density, whose "
    "exact value is known."
)


def _get_headline(result: ResultRecord) -> str:
    if result.verdict == "fail" and result.description.algorithm:
        return _ALGORITHM_HEADLINES[result.description.algorithm]
    return _HEADLINES.get((result.verdict, result.blame), str(result.verdict).capitalize())


def build_summary_fields(
    result: ResultRecord, *, include_resolution: bool = True
) -> tuple[tuple[str, str], ...]:
    """Return the (label, formatted value) pairs that are displayed with the verdict."""
    # If only the density identity ran, `resolution` duplicates `identity_resolution`.
    draw_resolution = None if result.resolution == result.identity_resolution else result.resolution
    draw_resolution_label = "Resolution of the draws" if result.attempts else "Resolution"
    exact_method = "exact tests" if result.description.algorithm else "density identity"
    resolution_fields = {
        draw_resolution_label: format_resolution(draw_resolution),
        f"Resolution of the {exact_method}": format_resolution(result.identity_resolution),
    }
    fields = {
        **(resolution_fields if include_resolution else {}),
        "Maximum false-alarm rate": f"{result.false_alarm:g}" if result.false_alarm else "",
        "Log evidence": numbers.format_fixed_point(result.log_evidence, 6),
        "Draws required per chain": numbers.format_count(result.draws_needed),
    }
    return tuple((label, value) for label, value in fields.items() if value)


def format_resolution(resolution: Resolution | None) -> str:
    if resolution is None:
        return ""
    mean, sd = map(numbers.format_significant, (resolution.mean_sd, resolution.sd_percent))
    return f"{mean} sd in a mean, {sd}% in an sd"


def build_counterexample_listing(result: ResultRecord) -> CodeListing | None:
    lines = tuple(f"{name} = {value}" for name, value in (result.counterexample or {}).items())
    return _build_listing("Smallest failing input", lines)


def _build_listing(title: str, lines: tuple[str, ...]) -> CodeListing | None:
    return CodeListing(title, lines) if any(lines) else None


def _build_paragraph(text: str, prefix: str = "") -> Paragraph | None:
    return Paragraph(prefix + text) if text else None


def _build_report(result: ResultRecord, sections: tuple[Section, ...]) -> Report:
    headline = _get_headline(result)
    paragraphs = split_paragraphs(result.message)
    if len(paragraphs) > 1 and headline.lower().endswith(paragraphs[0].lower().rstrip(".")):
        paragraphs = paragraphs[1:]  # the first one repeats the headline
    return Report(
        name=result.case,
        subject=result.description.title,
        status=result.verdict or UNCHECKED_LABEL,
        headline=headline,
        message_paragraphs=paragraphs,
        advice=result.advice,
        summary_fields=build_summary_fields(result),
        sections=sections,
    )


def _build_correction_section(
    result: ResultRecord, figure: FigureGroup | None = None
) -> tuple[Section, ...]:
    return build_section(
        "What to correct",
        correction_section.build_correction_table(result),
        correction_section.build_formula_list(result),
        build_counterexample_listing(result),
        figure,
        correction_section.build_marginal_table(result),
        correction_section.build_correlation_table(result),
    )


def build_mismatch_tables(result: ResultRecord) -> tuple[ReportTable | None, ReportTable | None]:
    rows = [row for row in result.rows if row.status == "differs"]
    intervals = [interval for interval in result.intervals if interval.status == "differs"]
    return (
        tables.build_comparison_table("Statistics that differ", rows),
        tables.build_interval_table("Intervals that differ", intervals),
    )


def build_summary_report(result: ResultRecord) -> Report:
    """Return a report of the verdict and the main tables, for display in a notebook."""
    section = build_section(
        "Checks" if result.corrections else "",
        tables.build_check_table(result),
        None if _has_corrected_claim(result) else tables.build_parameter_table(result),
        *build_mismatch_tables(result),
    )
    return _build_report(result, _build_correction_section(result) + section)


def _has_corrected_claim(result: ResultRecord) -> bool:
    """Return whether the corrections already tabulate the claim, beside what the model implies."""
    return has_unconfirmed_claim(result) and any(item.marginals for item in result.corrections)


def build_full_report(result: ResultRecord, figures: Mapping[str, FigureGroup]) -> Report:
    return _build_report(
        result,
        (
            *_build_correction_section(result, figures.get("corrections")),
            *build_section(
                "Checks", tables.build_check_table(result), *explanations.list_definitions(result)
            ),
            *_build_model_section(result),
            *_build_distribution_sections(result, figures),
            *build_section(
                "Sampler diagnostics",
                tables.build_attempt_table(result),
                tables.build_attempt_diagnostics_table(result),
                tables.build_parameter_diagnostics_table(result),
                *map(figures.get, ("trace", "rank", "energy")),
            ),
            *_build_provenance_section(result),
        ),
    )


def _build_distribution_sections(
    result: ResultRecord, figures: Mapping[str, FigureGroup]
) -> tuple[Section, ...]:
    densities, parameter_table = figures.get("densities"), tables.build_parameter_table(result)
    if result.exhibits.rank_ecdfs:
        test_table = _tabulate_rows(result, "test", "Tests of the ranks", _RANK_TEST_NOTE)
        return build_section("Calibration", figures.get("calibration"), test_table)
    if _has_corrected_claim(result):
        return ()
    if has_unconfirmed_claim(result):
        claimed_table = rename_columns(parameter_table, "Exact", "Claimed")
        return build_section("The claim", densities, claimed_table)
    if result.reference == "score identities":
        test_table = _tabulate_rows(result, "test", "", f"{_SCORE_TEST_NOTE} {_Z_SCORE_NOTE}")
        return (
            *build_section("Draws", densities, parameter_table),
            *build_section("Score identities", figures.get("errors"), test_table),
        )
    intervals = _tabulate_intervals(result, "posterior", "Posterior intervals")
    quantile_table = _tabulate_rows(result, "quantile", "Quantiles")
    predictive_table = _tabulate_intervals(result, "predictive", "")
    if has_unconfirmed_predictive(result):
        predictive_table = rename_columns(predictive_table, "Exact", "Claimed")
    return (
        *build_section(
            "Posterior",
            densities,
            _tabulate_rows(result, "mean", "Means", _Z_SCORE_NOTE) or parameter_table,
            _tabulate_rows(result, "sd", "Standard deviations"),
            None if result.attempts else intervals,
        ),
        *build_section(
            "Covariance", figures.get("covariance"), _tabulate_rows(result, "covariance", "")
        ),
        *build_section("Predictive", figures.get("band"), predictive_table),
        *build_section(
            "Quantiles and shape",
            figures.get("errors"),
            rename_columns(quantile_table, "Detail", "Level"),
            intervals if result.attempts else None,
            _tabulate_rows(result, "test", "Tests", _TEST_NOTE),
        ),
    )


def _tabulate_rows(
    result: ResultRecord, kind: RowKind, title: str, note: str = ""
) -> ReportTable | None:
    rows = _remove_unreliable_statuses(result, [row for row in result.rows if row.kind == kind])
    notes = [note, _OMITTED_TESTS_NOTE * (kind == "test" and has_omitted_tests(result))]
    notes += [_SHOWN_NOTE] * any(row.status == "shown" and row.estimate is not None for row in rows)
    return tables.build_comparison_table(title, rows, " ".join(filter(None, notes)))


def _remove_unreliable_statuses[Row: (ComparisonRow, Interval)](
    result: ResultRecord, rows: list[Row]
) -> list[Row]:
    """Replace the status "agrees" with "shown" if the sampler's diagnostics are poor."""
    if not has_unreliable_draws(result):
        return rows
    return [replace(row, status="shown") if row.status == "agrees" else row for row in rows]


def _tabulate_intervals(result: ResultRecord, kind: IntervalKind, title: str) -> ReportTable | None:
    intervals = [interval for interval in result.intervals if interval.kind == kind]
    table = tables.build_interval_table(title, _remove_unreliable_statuses(result, intervals))
    if table and any(interval.coverage is not None for interval in intervals):
        return replace(table, note=f"{table.note} {_COVERAGE_STATUS_NOTE}")
    return table


def _build_model_section(result: ResultRecord) -> tuple[Section, ...]:
    description = result.description
    claims_title = "Claimed posterior" if has_unconfirmed_claim(result) else "Closed form"
    return build_section(
        "Model",
        _build_paragraph(description.summary),
        FormulaList(description.formulas) if description.formulas else None,
        _build_paragraph(description.citation, "Source: "),
        _build_listing("Variables", description.model),
        _build_listing(claims_title, description.claims),
        *map(_build_paragraph, description.notes),
    )


def _build_provenance_section(result: ResultRecord) -> tuple[Section, ...]:
    provenance = result.provenance
    versions = ", ".join(f"{name} {version}" for name, version in provenance.versions.items())
    return build_section(
        "To repeat this run",
        _build_listing("", (provenance.command,)),
        _build_paragraph("" if provenance.seed is None else str(provenance.seed), "Seed: "),
        _build_paragraph(versions, "Versions: "),
    )
