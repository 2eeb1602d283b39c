"""The diagnosis of a claimed distribution, given the one that the model implies."""

from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np

from conjucheck.analytic.distributions import (
    SplitNormal,
    Univariate,
    get_parameters,
)
from conjucheck.analytic.distributions.formatting import MAX_DISPLAYED_ENTRIES, format_dataclass
from conjucheck.backends.points import concatenate_points
from conjucheck.result import Correction
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.corrections.error_patterns import match_error_patterns
from conjucheck.validation.corrections.families.registry import find_family
from conjucheck.validation.corrections.family_fitting import convert_block
from conjucheck.validation.corrections.input_patterns import match_scipy_location
from conjucheck.validation.corrections.marginal_pairs import add_block_marginals

_MAX_CORRELATION_SIZE = 500
# A larger conversion can stop at a size limit, which says nothing about the family.
_MAX_CONVERTED_SIZE = 60


@dataclass(frozen=True)
class ClaimDiagnosis:
    """The diagnosis of one incorrect variable, or of one group of dependent variables.

    error_summary: sentences that quantify the error, or "" if the moments do not show it.
    implied: the distribution that the model implies, if one was identified.
    is_search_complete: whether the claimed family and every other applicable one were fitted.
    is_family_excluded: whether the claimed family has no member that equals `implied`.
    """

    correction: Correction
    error_summary: str = ""
    implied: BoundDistribution | None = None
    is_search_complete: bool = True
    is_family_excluded: bool = False
    has_same_support: bool = True

    @property
    def is_quantified(self) -> bool:
        """Whether the paragraph states the size of the error. Moments understate one of support."""
        return bool(self.error_summary) and self.has_same_support

    def format_paragraph(self) -> str:
        """Return the diagnosis as one paragraph, without line breaks."""
        correction = self.correction
        message_prefix = f"For {correction.variable}, the claim is {correction.claimed}"
        if correction.implied is None and not self.is_search_complete:
            return f"{message_prefix}. No correction was found."
        if correction.implied is None:
            return (
                f"{message_prefix}, but no member of that family, or of any other supported "
                "family, matches the model."
            )
        parts = [f"{message_prefix}, but the model implies {correction.implied}."]
        if self.is_family_excluded:
            parts.append("No member of the claimed family matches the model.")
        if correction.slips:
            parts.append(f"Likely cause: {'; '.join(correction.slips)}.")
        if self.error_summary:
            parts.append(self.error_summary)
        return " ".join(parts)


def compare_blocks(
    label: str,
    claimed_block: BoundDistribution,
    implied_block: BoundDistribution,
    rng: np.random.Generator,
    prior: BoundDistribution | None = None,
) -> ClaimDiagnosis | None:
    """Return the diagnosis of `claimed_block`, or None if it equals `implied_block`."""
    if isinstance(claimed_block.distribution, SplitNormal):
        claimed_block = replace(
            claimed_block, distribution=claimed_block.distribution.flat_distribution
        )
    family, claimed_family = find_family(implied_block), find_family(claimed_block)
    assert family is not None
    expected, is_family_excluded = implied_block.distribution, False
    location_causes = tuple(match_scipy_location(claimed_block.distribution, expected))
    # Parameters are compared within the claimed family if possible, or else the implied one.
    if claimed_family and (equivalent := convert_block(implied_block, claimed_family, rng)):
        family, expected = claimed_family, equivalent.distribution
    elif claimed_family is None and not location_causes:
        claimed_block = convert_block(claimed_block, family, rng) or claimed_block
    elif claimed_family:
        is_family_excluded = implied_block.distribution.dimension <= _MAX_CONVERTED_SIZE
    actual = claimed_block.distribution
    if _is_equal(claimed_block, implied_block, rng):
        return None
    if is_dataclass(actual):
        causes = match_error_patterns(family, actual, expected, prior and prior.distribution)
        correction = Correction(label, *_format_distinctly(actual, expected), causes)
    else:
        correction = Correction(label, str(actual), str(expected), location_causes)
    sentences = (
        _describe_moment_errors(claimed_block, implied_block),
        _describe_largest_difference(actual, expected),
    )
    return ClaimDiagnosis(
        add_block_marginals(correction, claimed_block, implied_block),
        " ".join(filter(None, sentences)),
        implied_block,
        is_family_excluded=is_family_excluded,
        has_same_support=_has_support(actual, expected),
    )


def _describe_largest_difference(actual: Any, expected: Any) -> str:
    """Return a sentence that locates the error in parameters that are too long to print, or ""."""
    if type(actual) is not type(expected):
        return ""
    candidates, claimed_values = [], get_parameters(actual)
    for name, value in get_parameters(expected).items():
        if (
            np.size(value) > MAX_DISPLAYED_ENTRIES
            and np.shape(claimed_values.get(name, 0)) == value.shape
        ):
            with np.errstate(invalid="ignore"):
                errors = np.nan_to_num(np.abs(claimed_values[name] - value))
            index = np.unravel_index(errors.argmax(), value.shape)
            magnitude = np.abs(value[np.isfinite(value)]).max(initial=1e-100)
            candidates.append(
                (min(errors[index], magnitude) / magnitude, name, index, value[index])
            )
    error, name, index, implied_value = max(candidates, default=(0, "", (), 0))
    if error < 1e-8:
        return ""
    return (
        f"The largest difference is in {name}[{', '.join(map(str, index))}], which is "
        f"{claimed_values[name][index]:.9g} in the claim and {implied_value:.9g} in the model."
    )


def _is_equal(
    first: BoundDistribution, second: BoundDistribution, rng: np.random.Generator
) -> bool:
    points = concatenate_points([second.sample(20, rng), first.sample(20, rng)])
    with np.errstate(invalid="ignore"):
        log_ratio_range = np.ptp(first.logpdf(points) - second.logpdf(points))
    if first.is_discrete:  # the draws may all be one value, at which any ratio is constant
        return log_ratio_range < 1e-10 and np.allclose(first.mean, second.mean, 1e-10, 1e-10)
    # Random points do not reveal a support that is slightly too small.
    return log_ratio_range < 1e-10 and _has_support(first.distribution, second.distribution)


def _format_distinctly(first: Any, second: Any) -> tuple[str, str]:
    """Format two distributions with the fewest digits, from 6 to 12, that distinguish them."""
    for digits in range(6, 13):
        first_text, second_text = format_dataclass(first, digits), format_dataclass(second, digits)
        if first_text != second_text:
            break
    return first_text, second_text


def _has_support(actual: Any, expected: Any) -> bool:
    """Return whether the distribution `actual` has the support of `expected`."""
    if not (isinstance(actual, Univariate) and isinstance(expected, Univariate)):
        return True
    bound_pairs = zip(actual.support(), expected.support(), strict=True)
    # A bound that SciPy computes as loc + a * scale has an absolute rounding error.
    tolerance = 1e-14 * np.abs(np.ravel(expected.ppf(0.5)))
    return all(np.allclose(a.ravel(), b.ravel(), 1e-10, tolerance) for a, b in bound_pairs)


def _format_significant(value: float, digits: int) -> str:
    """Format `value` with `digits` significant digits, as 46,100 and not as 4.61e+04."""
    return f"{float(f'{value:.{digits}g}'):,g}"


def _describe_moment_errors(
    claimed_block: BoundDistribution, implied_block: BoundDistribution
) -> str:
    """Return a sentence with the largest errors in the means, scales and correlations, or ""."""
    if list(claimed_block.shapes) != list(implied_block.shapes):
        return ""
    with np.errstate(all="ignore"):
        implied_sd, claimed_sd = np.sqrt(implied_block.var), np.sqrt(claimed_block.var)
        shifts, ratios = (
            np.abs(claimed_block.mean - implied_block.mean) / implied_sd,
            claimed_sd / implied_sd,
        )
        if not (np.isfinite(shifts).all() and np.isfinite(np.log(ratios)).all()):
            return ""
        correlation_error = 0.0
        if 1 < len(implied_sd) < _MAX_CORRELATION_SIZE:
            correlation_error = np.abs(
                claimed_block.cov / np.outer(claimed_sd, claimed_sd)
                - implied_block.cov / np.outer(implied_sd, implied_sd)
            ).max()
    shift, ratio = shifts.max(), ratios[np.abs(np.log(ratios)).argmax()]
    percentage = _format_significant(100 * abs(ratio - 1), 3)
    direction = "large" if ratio > 1 else "small"
    errors = [
        (
            shift,
            f"a mean is in error by {_format_significant(shift, 2)} posterior standard deviations",
        ),
        (abs(ratio - 1), f"a standard deviation is {percentage}% too {direction}"),
        (correlation_error, f"a correlation is in error by {correlation_error:.2g}"),
    ]
    max_error = max(error for error, _ in errors)
    clauses = [clause for error, clause in errors if error > 1e-3 * max_error and error > 1e-12]
    return f"In the claim, {', and '.join(clauses)}." if clauses else ""
