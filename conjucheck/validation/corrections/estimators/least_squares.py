"""Least squares on the sufficient statistics.

The log density is linear in them. If the family is correct, a few points therefore give the
parameters up to rounding error.
"""

from dataclasses import replace

import numpy as np

from conjucheck.analytic.distributions import Distribution
from conjucheck.backends.points import flatten_points
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.interior import move_to_interior
from conjucheck.validation.corrections.estimators.bounds import locate_bounds
from conjucheck.validation.corrections.estimators.target import (
    FitLimitError,
    RowDensity,
    compute_tolerance,
)
from conjucheck.validation.corrections.families.protocol import StatisticFamily
from conjucheck.validation.corrections.families.scalar import ScalarFamily, Support

MAX_STATISTIC_COUNT = 2000
_MAX_ITERATIONS = 3
# With more entries, each gets only the points that determine and test its parameters.
_MAX_OVERSAMPLED_SIZE = 20
_MAX_SCORE = 4.0


def fit_statistics(
    family: StatisticFamily, density: RowDensity, x: np.ndarray, rng: np.random.Generator
) -> Distribution | None:
    """Return the member of `family` that matches `density` at the rows `x` and in its own bulk."""
    if not isinstance(family, ScalarFamily) and family.statistic_count > MAX_STATISTIC_COUNT:
        raise FitLimitError(
            f"the {family.display_name} family has {family.statistic_count:,} parameters, and "
            f"the limit is {MAX_STATISTIC_COUNT:,}"
        )
    previous_fit = None
    # Points far from the bulk give an imprecise fit, so it is repeated in the bulk of that fit.
    for _ in range(_MAX_ITERATIONS):
        if not len(x := density.select_finite_rows(x)):
            return None
        family = family.standardise_statistics(x)
        if isinstance(family, ScalarFamily):
            if family.support is Support.TRUNCATED and family.bounds is None:
                family = replace(family, bounds=locate_bounds(density, x[0]))
            coefficients = _solve_entries(family, density, x)
        else:
            statistics = family.compute_statistics(x)
            coefficients = solve_log_densities(statistics[None], density.evaluate_rows(x)[None])
        if coefficients is None:
            return None
        fit = BoundDistribution(family.shapes, family.create_distribution(coefficients.T.ravel()))
        points = density.convert_to_points(x)
        if previous_fit and np.ptp(fit.logpdf(points) - previous_fit.logpdf(points)) < 1:
            break
        previous_fit, x = fit, _generate_bulk_rows(family, fit, rng)
    assert isinstance(fit.distribution, Distribution)
    return fit.distribution


def _count_entry_points(family: ScalarFamily) -> int:
    is_small = family.entry_count <= _MAX_OVERSAMPLED_SIZE
    return family.required_point_count if is_small else len(family.statistics) + 2


def _generate_bulk_rows(
    family: StatisticFamily, fit: BoundDistribution, rng: np.random.Generator
) -> np.ndarray:
    if isinstance(family, ScalarFamily):
        # Among many entries, some would have random draws that nearly coincide.
        scores = np.linspace(-_MAX_SCORE, _MAX_SCORE, _count_entry_points(family))
        points = fit.invert_scores(np.outer(scores, np.ones(family.entry_count)))
    else:
        points = fit.sample(family.required_point_count, rng)
    return flatten_points(move_to_interior(points, fit, rng), family.shapes)


def _solve_entries(family: ScalarFamily, density: RowDensity, x: np.ndarray) -> np.ndarray | None:
    """Return the natural parameters, with axes (entry, statistic), or None."""
    origin, x = x[0], x[: _count_entry_points(family)]
    if (gradient := density.compute_gradient(x)) is None:
        return solve_slices(family, x, density.evaluate_slices(origin, np.arange(len(origin)), x))
    # The imaginary part of a function after a tiny imaginary step is its derivative, to rounding.
    step = 1e-20 * np.abs(x) + 1e-200
    design = _split_by_entry(family.compute_statistics(x + 1j * step).imag, x) / step.T[..., None]
    response = (gradient - family.compute_log_base_measure(x + 1j * step).imag / step).T
    # A weight is the distance over which the statistics change by their range.
    ranges = np.ptp(_split_by_entry(family.compute_statistics(x), x), axis=1, keepdims=True)
    weights = 1 / np.abs(design / ranges).max(axis=-1)
    design, response = weights[..., None] * design, weights * response
    return _solve_linear_systems(design, response) if np.isfinite(design).all() else None


def _split_by_entry(statistics: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the statistics of a scalar family with axes (entry, point, statistic)."""
    return statistics.reshape(len(x), -1, x.shape[1]).transpose(2, 0, 1)


def solve_slices(family: ScalarFamily, x: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """Return the natural parameters of each column of `x`, given its log densities, or None."""
    statistics = _split_by_entry(family.compute_statistics(x), x)
    return solve_log_densities(statistics, (values - family.compute_log_base_measure(x)).T)


def solve_log_densities(statistics: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """Return the coefficients of `statistics` in `values`, or None if there is a residual.

    The leading axis indexes independent problems, and the second axis the points.
    """
    is_finite = np.isfinite(statistics).all() and np.isfinite(values).all()
    if not is_finite or values.shape[1] < statistics.shape[2] + 2:
        return None
    differences = values - values.max(axis=1, keepdims=True)
    # Rounding error grows with a value's magnitude, so high densities get the most weight.
    weights = 1 / (1 - differences[..., None]) ** 0.5
    # Subtracting the statistics of the highest point keeps outliers from rounding away the rest.
    reference = np.take_along_axis(statistics, values.argmax(axis=1)[:, None, None], axis=1)
    design = np.concatenate([weights, weights * (statistics - reference)], axis=-1)
    response = weights[..., 0] * differences
    coefficients = _solve_linear_systems(design, response)
    residuals = np.abs(np.matvec(design, coefficients) - response).max(axis=1)
    return coefficients[:, 1:] if (residuals <= compute_tolerance(response, values)).all() else None


def _solve_linear_systems(design: np.ndarray, response: np.ndarray) -> np.ndarray:
    norms = np.maximum(np.abs(design).max(axis=1, keepdims=True), np.finfo(float).tiny)
    if len(design) == 1:  # faster for one large system, since it forms no singular vectors
        return np.linalg.lstsq((design / norms)[0], response[0], rcond=1e-15)[0] / norms[0]
    left, singular_values, right = np.linalg.svd(design / norms, full_matrices=False)
    singular_values[singular_values < 1e-15 * singular_values[:, :1]] = np.inf
    return np.vecmat(np.vecmat(response, left) / singular_values, right) / norms[:, 0]
