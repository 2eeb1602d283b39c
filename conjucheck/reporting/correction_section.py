"""The formulas and tables that compare an incorrect distribution with the implied one."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from conjucheck.reporting import numbers, tables
from conjucheck.reporting.blocks import (
    CellStyle,
    FormulaList,
    ReportTable,
    build_table,
    rename_columns,
)
from conjucheck.reporting.claims import get_claim_label, list_marginal_pairs
from conjucheck.result_records import Formula, MarginalPair, MarginalSummary, ResultRecord

_Column = tuple[str, CellStyle, Callable[[MarginalPair], str]]
# A smaller difference, in sd, is the rounding error of the fit that found the implied distribution.
_MIN_DIFFERENCE = 1e-10


def build_correction_table(result: ResultRecord) -> ReportTable | None:
    """Return the table of corrections, without the text of formulas that are typeset below it."""
    corrections = (
        replace(item, symbolic=None) if item.symbolic_tex else item for item in result.corrections
    )
    table = tables.build_correction_table(replace(result, corrections=tuple(corrections)))
    return rename_columns(table, "Claimed", get_claim_label(result).capitalize())


def build_formula_list(result: ResultRecord) -> FormulaList | None:
    equations = dict.fromkeys(tex for item in result.corrections for tex in item.symbolic_tex)
    formulas = tuple(Formula("", tex) for tex in equations)
    # A variational factor is not the full conditional, but has its expected natural parameters.
    is_variational = result.description.algorithm == "variational"
    subject = "The full conditional" if is_variational else "The model implies"
    return FormulaList(formulas, f"{subject}, in symbols") if formulas else None


def _format_distinctly(value: float | None, other_value: float | None, sd: float | None) -> str:
    """Format `value` to about 0.001 sd, or more precisely if that shows its difference."""
    if value is None:
        return ""
    scale = sd or abs(value)
    difference = abs(value - other_value) if other_value is not None else 0
    precision = min(0.01 * scale, difference if difference > _MIN_DIFFERENCE * scale else scale)
    return numbers.format_estimate(value, precision)


def _build_columns(
    statistic: str, label: str, get_values: Callable[[MarginalSummary], Sequence[float | None]]
) -> list[_Column]:
    def format_cell(summary: MarginalSummary, other_summary: MarginalSummary) -> str:
        other_values = get_values(other_summary) or (None, None)
        text = " to ".join(
            _format_distinctly(value, other_value, summary.sd)
            for value, other_value in zip(get_values(summary), other_values, strict=False)
        )
        # A distribution whose quantiles are known lacks only the moments that do not exist.
        return text or ("undefined" if summary.interval else "")

    return [
        (f"{label} {statistic}", "number", lambda pair: format_cell(pair.claimed, pair.implied)),
        (f"Implied {statistic}", "number", lambda pair: format_cell(pair.implied, pair.claimed)),
    ]


def build_marginal_table(result: ResultRecord) -> ReportTable | None:
    label = get_claim_label(result).capitalize()
    pairs = [pair for item in result.corrections for pair in list_marginal_pairs(result, item)]
    return build_table(
        f"{label} and implied values",
        pairs,
        [
            ("Quantity", "name", lambda pair: pair.name),
            *_build_columns("mean", label, lambda summary: [summary.mean]),
            *_build_columns("sd", label, lambda summary: [summary.sd]),
            *_build_columns("95% interval", label, lambda summary: summary.interval or ()),
        ],
        severity_key=lambda pair: (0,),
    )


def build_correlation_table(result: ResultRecord) -> ReportTable | None:
    label = get_claim_label(result).capitalize()
    return build_table(
        "Largest error in a correlation",
        [item.correlation for item in result.corrections if item.correlation],
        [
            ("Quantities", "name", lambda pair: ", ".join(pair.names)),
            (label, "number", lambda pair: _format_distinctly(pair.claimed, pair.implied, 1)),
            ("Implied", "number", lambda pair: _format_distinctly(pair.implied, pair.claimed, 1)),
        ],
    )
