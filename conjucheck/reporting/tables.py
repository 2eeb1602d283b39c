"""Table builders for one result. Each returns None if its table would have no rows."""

from collections.abc import Sequence

from conjucheck.reporting.blocks import ReportTable, build_table
from conjucheck.reporting.numbers import (
    format_count,
    format_estimate,
    format_fixed_point,
    format_level,
    format_percent,
    format_significant,
)
from conjucheck.result_records import Attempt, ComparisonRow, Interval, Parameter, ResultRecord

NO_CLOSED_FORM_LABEL = "no closed form was identified"
_COVERAGE_NOTE = "Coverage is the fraction of draws inside the exact interval."


def build_check_table(result: ResultRecord) -> ReportTable | None:
    return build_table(
        "",
        result.checks,
        [
            ("Check", "prose", lambda check: check.name),
            ("Status", "status", lambda check: check.status),
            ("Finding", "prose", lambda check: check.detail),
        ],
        severity_key=lambda check: (check.status == "fail", check.status == "inconclusive"),
    )


def build_correction_table(result: ResultRecord) -> ReportTable | None:
    return build_table(
        "",
        result.corrections,
        [
            ("Variable", "name", lambda correction: correction.variable),
            ("Source", "prose", lambda correction: correction.source_location or ""),
            ("Claimed", "prose", lambda correction: correction.claimed),
            (
                "The model implies",
                "prose",
                lambda correction: correction.implied or NO_CLOSED_FORM_LABEL,
            ),
            ("In symbols", "prose", lambda correction: correction.symbolic or ""),
            ("Likely error", "prose", lambda correction: "; ".join(correction.slips)),
        ],
    )


def build_parameter_table(result: ResultRecord) -> ReportTable | None:
    max_z_by_name: dict[str, float] = {}
    for row in result.rows:
        max_z_by_name[row.name] = max(max_z_by_name.get(row.name, 0), abs(row.z or 0))

    def format_moment(value: float | None, parameter: Parameter) -> str:
        # Without a Monte Carlo error, exact values are printed to a precision of about 1e-5 sd.
        return format_estimate(value, parameter.mcse_mean or (parameter.exact_sd or 0) * 1e-4)

    source = "Claimed" if result.blame == "derivation" else "Exact"
    return build_table(
        "Means and standard deviations",
        result.parameters,
        [
            ("Parameter", "name", lambda row: row.name),
            (f"{source} mean", "number", lambda row: format_moment(row.exact_mean, row)),
            ("Sampled mean", "number", lambda row: format_moment(row.sample_mean, row)),
            ("MC error", "number", lambda row: format_significant(row.mcse_mean)),
            (f"{source} sd", "number", lambda row: format_moment(row.exact_sd, row)),
            ("Sampled sd", "number", lambda row: format_moment(row.sample_sd, row)),
        ],
        severity_key=lambda row: (max_z_by_name.get(row.name, 0),),
    )


def build_comparison_table(
    title: str, rows: Sequence[ComparisonRow], note: str = ""
) -> ReportTable | None:
    has_multiple_kinds = len({row.kind for row in rows}) > 1
    return build_table(
        title,
        rows,
        [
            ("Quantity", "name", lambda row: row.name),
            ("Statistic", "name", lambda row: row.kind if has_multiple_kinds else ""),
            ("Detail", "name", lambda row: row.detail),
            ("Exact", "number", lambda row: format_estimate(row.exact, row.mcse) or "none"),
            ("Sampled", "number", lambda row: format_estimate(row.estimate, row.mcse)),
            ("MC error", "number", lambda row: format_significant(row.mcse)),
            ("z", "number", lambda row: format_fixed_point(row.z, 1)),
            ("Status", "status", lambda row: row.status if row.estimate is not None else ""),
        ],
        severity_key=lambda row: (row.status == "differs", row.status == "agrees", abs(row.z or 0)),
        note=note,
    )


def build_interval_table(title: str, intervals: Sequence[Interval]) -> ReportTable | None:
    def format_bounds(bounds: tuple[float, float] | None, interval: Interval) -> str:
        if bounds is None:
            return ""
        if all(float(bound).is_integer() and abs(bound) < 1e15 for bound in bounds):
            return "{:.0f} to {:.0f}".format(*bounds)
        width = interval.exact[1] - interval.exact[0]
        # The lower bound of a skewed interval can be many orders of magnitude below its width.
        return " to ".join(format_estimate(bound, min(width / 100, abs(bound))) for bound in bounds)

    def compute_severity(interval: Interval) -> tuple[float, ...]:
        coverage_error = abs((interval.coverage or 0) - interval.exact_coverage)
        return interval.status == "differs", coverage_error / interval.mcse if interval.mcse else 0

    def format_expected_coverage(interval: Interval) -> str:
        return "" if interval.coverage is None else format_percent(interval.exact_coverage)

    has_coverage = any(interval.coverage is not None for interval in intervals)
    return build_table(
        title,
        intervals,
        [
            ("Quantity", "name", lambda interval: interval.name),
            ("Level", "number", lambda interval: format_level(interval.level)),
            ("Exact", "number", lambda interval: format_bounds(interval.exact, interval)),
            ("Sampled", "number", lambda interval: format_bounds(interval.sampled, interval)),
            ("Coverage", "number", lambda interval: format_percent(interval.coverage)),
            ("Expected", "number", format_expected_coverage),
            ("MC error", "number", lambda interval: format_percent(interval.mcse)),
            ("Status", "status", lambda row: "" if row.coverage is None else row.status),
        ],
        severity_key=compute_severity if has_coverage else None,
        note=_COVERAGE_NOTE if has_coverage else "",
    )


def build_parameter_diagnostics_table(result: ResultRecord) -> ReportTable | None:
    return build_table(
        "Diagnostics of each parameter",
        [
            parameter
            for parameter in result.parameters
            if parameter.ess_bulk is not None or parameter.rhat is not None
        ],
        [
            ("Parameter", "name", lambda parameter: parameter.name),
            ("R-hat", "number", lambda parameter: format_fixed_point(parameter.rhat, 3)),
            ("Bulk ESS", "number", lambda parameter: format_count(parameter.ess_bulk)),
            ("Tail ESS", "number", lambda parameter: format_count(parameter.ess_tail)),
            ("MC error of the mean", "number", lambda row: format_significant(row.mcse_mean)),
        ],
        severity_key=lambda parameter: (-(parameter.ess_bulk or 0),),
    )


def format_sampler_settings(attempt: Attempt) -> str:
    settings = [f"{attempt.sampler}, {attempt.chains} x {attempt.draws:,} draws"]
    if attempt.tune:
        settings.append(f"{attempt.tune:,} tuning steps")
    if attempt.target_accept is not None:
        settings.append(f"target acceptance {attempt.target_accept:g}")
    if attempt.low_rank:
        settings.append("low-rank mass matrix")
    if attempt.seed is not None:
        settings.append(f"seed {attempt.seed}")
    return ", ".join(settings)


def build_attempt_table(result: ResultRecord) -> ReportTable | None:
    return build_table(
        "Sampler runs",
        list(enumerate(result.attempts, 1)),
        [
            ("Run", "name", lambda run: str(run[0])),
            ("Purpose", "prose", lambda run: run[1].purpose),
            ("Settings", "prose", lambda run: format_sampler_settings(run[1])),
            ("Outcome", "prose", lambda run: run[1].outcome),
        ],
    )


def build_attempt_diagnostics_table(result: ResultRecord) -> ReportTable | None:
    def format_tree_depth(attempt: Attempt) -> str:
        suffix = f" ({attempt.tree_depth_hits:,} at the limit)" if attempt.tree_depth_hits else ""
        return format_count(attempt.max_tree_depth) + suffix

    return build_table(
        "Worst-case diagnostics of each run",
        [run for run in enumerate(result.attempts, 1) if run[1].max_rhat or run[1].seconds],
        [
            ("Run", "name", lambda run: str(run[0])),
            ("R-hat", "number", lambda run: format_fixed_point(run[1].max_rhat, 3)),
            ("Bulk ESS", "number", lambda run: format_count(run[1].min_ess_bulk)),
            ("Tail ESS", "number", lambda run: format_count(run[1].min_ess_tail)),
            ("Divergences", "number", lambda run: format_count(run[1].divergences)),
            ("Tree depth", "number", lambda run: format_tree_depth(run[1])),
            ("BFMI", "number", lambda run: format_fixed_point(run[1].min_bfmi, 2)),
            ("Largest z", "number", lambda run: format_fixed_point(run[1].max_z, 1)),
            ("z threshold", "number", lambda run: format_fixed_point(run[1].threshold_z, 1)),
            ("Seconds", "number", lambda run: format_significant(run[1].seconds)),
        ],
    )
