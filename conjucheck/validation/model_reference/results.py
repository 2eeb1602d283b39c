"""The result of a comparison of draws with a model, which says which reference decided it."""

from dataclasses import replace

from conjucheck.result import Check, Result
from conjucheck.validation import result_builder
from conjucheck.validation.comparison.score_statistics import ScoreStatistic
from conjucheck.validation.comparison.sequential_test import ComparisonOutcome
from conjucheck.validation.model_reference.quadrature.distribution import QuadratureDistribution
from conjucheck.validation.model_reference.selection import ModelReference

_REFERENCE_CHECK = "reference"
# What a negative and a positive z say about the draws, for a score identity.
_ERROR_ADJECTIVES = {
    ScoreStatistic.LOCATION: ("low", "high"),
    ScoreStatistic.SPREAD: ("narrow", "wide"),
}


def add_reference_comparison(
    result: Result, comparison: ComparisonOutcome, reference: ModelReference
) -> Result:
    """Add `comparison`, and adopt its verdict. `result.message` may describe earlier checks."""
    earlier_message, detail = result.message, _describe_reference(reference)
    result = replace(result, checks=(*result.checks, Check(_REFERENCE_CHECK, "pass", detail)))
    result = result_builder.add_comparison(result, comparison, "sampler")
    attempt, name = comparison.attempts[-1], _name_reference(reference)
    if comparison.verdict == "pass":
        assert comparison.resolution is not None
        resolution = result_builder.format_resolution(comparison.resolution)
        message = (
            f"The {attempt.chains} x {attempt.draws:,} draws agree with the model, by {name}. "
            f"They would have detected an error of {resolution}."
        )
    elif comparison.verdict == "fail":
        confirmation = " (confirmed on new draws)" if comparison.is_confirmation else ""
        size = result_builder.describe_largest_error(result.rows) or _describe_sign(comparison)
        message = (
            f"The draws disagree with the model, by {name}{confirmation}: {comparison.reason}. "
            f"{size}"
        )
    else:
        message = f"The draws cannot decide, by {name}: {comparison.reason}."
    if reference.distribution is None:
        result = replace(result, exhibits=replace(result.exhibits, covariances=None))
    return replace(
        result,
        message=f"{earlier_message}\n\n{message}".strip(),
        reference=reference.kind,
        log_evidence=reference.log_evidence if result.log_evidence is None else result.log_evidence,
    )


def _name_reference(reference: ModelReference) -> str:
    return "its closed form" if reference.kind == "closed form" else reference.kind


def _describe_reference(reference: ModelReference) -> str:
    distribution = reference.tested_distribution
    if reference.kind == "closed form":
        factors = "; ".join(distribution.describe_factors())
        return f"The density identity confirms the closed form {factors}."
    if not isinstance(distribution, QuadratureDistribution):
        return (
            "No closed form was found, and the model is too large or too irregular for quadrature. "
            "The draws are tested by score identities, with a search for other modes."
        )
    quadrature = distribution.quadrature
    rule = f"enumeration of {len(quadrature.weights):,} values"
    if quadrature.grids:
        mode_count = len(quadrature.modes)
        rule = f"quadrature on {len(quadrature.weights):,} nodes around {mode_count:,} mode"
        rule += "s" * (mode_count > 1)
    return (
        f"No closed form was found. By {rule}, the log evidence is {quadrature.log_evidence:z.9f}, "
        f"with an error below {quadrature.log_evidence_error:.0e}, and each marginal CDF has an "
        f"error below {reference.cdf_error:.0e}."
    )


def _describe_sign(comparison: ComparisonOutcome) -> str:
    test_results, threshold = comparison.draw_evaluation.test_results, comparison.threshold
    if test_results is None or threshold is None or comparison.draw_evaluation.stationary_bound:
        return ""
    group, index = test_results.select_reported_test(threshold)
    if group.statistic not in _ERROR_ADJECTIVES or abs(group.z[index]) <= threshold:
        return ""
    adjective = _ERROR_ADJECTIVES[group.statistic][int(group.z[index] > 0)]
    return f"The draws of {group.names[index]} are too {adjective}."
