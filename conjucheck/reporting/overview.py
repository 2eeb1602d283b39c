"""The overview of several results: their verdicts, and each sampler's accuracy and speed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from conjucheck.reporting import explanations, numbers
from conjucheck.reporting.blocks import (
    Report,
    ReportTable,
    build_section,
    build_table,
    split_paragraphs,
)
from conjucheck.reporting.report_builder import UNCHECKED_LABEL, format_resolution
from conjucheck.result_records import ResultRecord, Verdict

# Ordered by decreasing severity.
_VERDICT_COUNT_LABELS: dict[Verdict | None, str] = {
    "fail": "failed",
    "inconclusive": "inconclusive",
    None: UNCHECKED_LABEL,
    "pass": "passed",
}
_INTRODUCTION = (
    "Each case tests a derivation, a sampler's draws or both. The table says what was checked, and "
    "the resolution: the smallest error that would have been detected."
)
_OVERVIEW_NOTE = (
    "Mean error is the largest error of a sampled mean, in exact posterior sd, and sd error is the "
    "largest relative error of a sampled sd. ESS is the smallest bulk effective sample size. "
    "All values refer to the last sampler run."
)


def get_severity_rank(result: ResultRecord) -> int:
    """Return a sort key that orders results by decreasing severity of their verdict."""
    return list(_VERDICT_COUNT_LABELS).index(result.verdict)


def format_verdict_counts(results: Sequence[ResultRecord]) -> str:
    counts = Counter(result.verdict for result in results)
    labelled_counts = [
        f"{counts[verdict]} {label}"
        for verdict, label in _VERDICT_COUNT_LABELS.items()
        if counts[verdict]
    ]
    return ", ".join(labelled_counts) or "No results"


def _format_max_mean_error(result: ResultRecord) -> str:
    errors = [
        abs(parameter.sample_mean - parameter.exact_mean) / parameter.exact_sd
        for parameter in result.parameters
        if parameter.sample_mean is not None
        and parameter.exact_mean is not None
        and parameter.exact_sd
    ]
    return numbers.format_fixed_point(max(errors, default=None), 3)


def _format_max_sd_error(result: ResultRecord) -> str:
    errors = [
        abs(parameter.sample_sd / parameter.exact_sd - 1)
        for parameter in result.parameters
        if parameter.sample_sd is not None and parameter.exact_sd
    ]
    return numbers.format_percent(max(errors, default=None), 1)


def _get_sampler_name(result: ResultRecord) -> str:
    return result.attempts[-1].sampler if result.attempts else ""


def _get_min_bulk_ess(result: ResultRecord) -> float | None:
    return result.attempts[-1].min_ess_bulk if result.attempts else None


def _format_ess_per_second(result: ResultRecord) -> str:
    ess = _get_min_bulk_ess(result)
    seconds = result.attempts[-1].seconds if result.attempts else None
    return numbers.format_count(ess / seconds) if ess is not None and seconds else ""


def _number_repeated_cases(results: Sequence[ResultRecord]) -> list[ResultRecord]:
    """Append the position in `results` to each case name that occurs more than once."""
    counts = Counter(result.case for result in results)
    return [
        replace(result, case=f"{result.case} ({number})") if counts[result.case] > 1 else result
        for number, result in enumerate(results, 1)
    ]


def _build_case_table(results: Sequence[ResultRecord]) -> ReportTable | None:
    return build_table(
        "",
        results,
        [
            ("Case", "name", lambda result: result.case),
            ("Verdict", "status", lambda result: result.verdict or UNCHECKED_LABEL),
            ("Model", "prose", lambda result: result.description.title),
            ("What was checked", "prose", explanations.describe_subjects),
            ("Method", "name", lambda result: result.method or ""),
            ("Resolution", "prose", lambda result: format_resolution(result.resolution)),
        ],
    )


def build_overview_table(results: Sequence[ResultRecord]) -> ReportTable | None:
    return build_table(
        "",
        results,
        [
            ("Case", "name", lambda result: result.case),
            ("Verdict", "status", lambda result: result.verdict or UNCHECKED_LABEL),
            ("Blame", "name", lambda result: result.blame or ""),
            ("Sampler", "name", _get_sampler_name),
            ("Mean error", "number", _format_max_mean_error),
            ("Sd error", "number", _format_max_sd_error),
            ("ESS", "number", lambda result: numbers.format_count(_get_min_bulk_ess(result))),
            ("ESS/s", "number", _format_ess_per_second),
        ],
        note=_OVERVIEW_NOTE if any(result.attempts for result in results) else "",
    )


def build_overview_report(
    results: Sequence[ResultRecord], links: Sequence[str], title: str
) -> Report:
    """Return the overview. `links` is empty, or contains the URL of each result's report."""
    results = _number_repeated_cases(results)
    not_passed_indices = [
        index for index, result in enumerate(results) if result.verdict in ("fail", "inconclusive")
    ]
    reason_table = build_table(
        "",
        [results[index] for index in not_passed_indices],
        [
            ("Case", "name", lambda result: result.case),
            ("Verdict", "status", lambda result: str(result.verdict)),
            ("Blame", "name", lambda result: result.blame or ""),
            # A Markdown table cell cannot contain a paragraph break.
            ("Reason", "prose", lambda result: " ".join(split_paragraphs(result.message))),
        ],
    )
    case_table = _build_case_table(results)
    if links:
        reason_links = tuple(links[index] for index in not_passed_indices)
        reason_table = reason_table and replace(reason_table, links=reason_links)
        case_table = case_table and replace(case_table, links=tuple(links))
    most_severe_verdict = min(results, key=get_severity_rank).verdict if results else None
    seeds = {result.provenance.seed for result in results} - {None}
    return Report(
        name=title,
        subject="",
        status=most_severe_verdict or UNCHECKED_LABEL,
        headline=format_verdict_counts(results),
        message_paragraphs=(_INTRODUCTION,),
        summary_fields=(("Seed", str(*seeds)),) if len(seeds) == 1 else (),
        sections=(
            *build_section("Not passed", reason_table),
            *build_section("All cases", case_table),
            *build_section("Terms", *explanations.list_overview_definitions(results)),
            *build_section(
                "Sampler accuracy and speed",
                build_overview_table([result for result in results if result.attempts]),
            ),
        ),
    )
