"""The mean and covariance of the posterior predictive, from the posterior and the likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import special

from conjucheck.backends.density import Points
from conjucheck.backends.protocol import PredictiveLikelihood
from conjucheck.errors import InputError
from conjucheck.validation.claims.claim import Claim
from conjucheck.validation.claims.moments import create_score_grid
from conjucheck.validation.claims.scipy_adapter import NoScoresError
from conjucheck.validation.corrections.identification import build_claim
from conjucheck.validation.corrections.search import merge_factors

_MAX_COVARIANCE_SIZE = 500
_MAX_QUADRATURE_ERROR = 1e-4
_PILOT_COUNT = 2000
_VALUE_BUDGET, _MAX_DRAW_COUNT, _MAX_GRID_SIZE = 10**7, 200_000, 600
# A variance from draws is unreliable if one draw contributes more than this fraction of it.
_MAX_DRAW_SHARE = 0.05


@dataclass(frozen=True)
class PredictiveMoments:
    """The moments of the flattened value. `relative_error` bounds their errors, in sd."""

    mean: np.ndarray
    sd: np.ndarray
    cov: np.ndarray | None
    relative_error: float = 0.0


def compute_predictive_moments(
    likelihood: PredictiveLikelihood, posterior: Claim, rng: np.random.Generator
) -> PredictiveMoments | None:
    """Use quadrature if two rules agree, or else simulation. Return None for heavy tails."""
    merged_block = merge_factors(posterior, rng)
    posterior = posterior if merged_block is None else build_claim([merged_block])
    count = min(_MAX_DRAW_COUNT, _VALUE_BUDGET // (posterior.size + prod(likelihood.shape)))
    count = min(count, max(_PILOT_COUNT, 30 * _VALUE_BUDGET // posterior.point_cost))

    def simulate_values(count: int) -> np.ndarray:
        values = likelihood.simulate_observations(posterior.sample_interior(count, rng), rng)
        return values.reshape(count, -1).astype(float)

    values = simulate_values(min(count, _PILOT_COUNT))
    try:
        first, second = (
            _integrate_moments(likelihood, posterior.invert_scores(scores), weights, values)
            for scores, weights in _generate_rules(posterior.dimension, rng)
        )
    except NoScoresError, InputError:  # a user's function may be undefined in the far tails
        first = second = None
    if first and second:
        with np.errstate(all="ignore"):
            error = np.max((abs(first.mean - second.mean) + abs(first.sd - second.sd)) / first.sd)
        if error < _MAX_QUADRATURE_ERROR:
            return PredictiveMoments(first.mean, first.sd, first.cov, 1e-7 + 10 * float(error))
    values = simulate_values(count)
    squares = (values - values.mean(axis=0)) ** 2
    if not (squares.max(axis=0) < _MAX_DRAW_SHARE * squares.sum(axis=0)).all():
        return None
    error = 5 * max(1, np.max(squares.std(axis=0) / squares.mean(axis=0)) / 2) / np.sqrt(count)
    return _combine_moments(values, np.zeros_like(values), np.full(count, 1 / count), float(error))


def _generate_rules(
    dimension: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield two sets of normal scores, with their weights.

    Beyond two dimensions, the rules are exact for a quadratic in all scores but the last, which is
    the noise of a normal-inverse-gamma distribution.
    """
    for stretch in (1.0, 0.9):
        if (grid := create_score_grid(dimension)) is not None:
            yield stretch * grid, special.softmax(-((stretch * grid) ** 2).sum(axis=1) / 2)
            continue
        last_scores = stretch * np.linspace(-8, 8, 25)
        rotation = np.linalg.qr(rng.standard_normal((dimension - 1,) * 2))[0]
        axes = np.sqrt(dimension - 1) / stretch * np.vstack([rotation, -rotation, 0 * rotation[:1]])
        weights = np.append(np.full(len(axes) - 1, stretch**2 / (len(axes) - 1)), 1 - stretch**2)
        scores = np.column_stack(
            [np.repeat(axes, len(last_scores), axis=0), np.tile(last_scores, len(axes))]
        )
        yield scores, np.outer(weights, special.softmax(-(last_scores**2) / 2)).ravel()


def _integrate_moments(
    likelihood: PredictiveLikelihood, points: Points, weights: np.ndarray, values: np.ndarray
) -> PredictiveMoments | None:
    """Return None unless the likelihood has a term for each entry, and those can be integrated.

    `values` are simulated observations, which locate the mass.
    """
    if len(weights) * values.shape[1] > _VALUE_BUDGET / 4:
        return None

    def compute_terms(value: np.ndarray) -> np.ndarray:
        return likelihood.compute_log_density(value.reshape(likelihood.shape), points)

    lower, centre, upper = np.quantile(values, [0.16, 0.5, 0.84], axis=0, method="nearest")
    if compute_terms(centre).shape[1] != values.shape[1]:
        return None
    with np.errstate(all="ignore"):
        if not likelihood.is_discrete:
            # A Gaussian log density has the same second differences at any step.
            step = (upper - lower) / 2
            left, middle, right, far_left, far_right = (
                compute_terms(centre + k * step) for k in (-1, 0, 1, -7, 7)
            )
            curvature = 2 * middle - left - right
            far_curvature = (2 * middle - far_left - far_right) / 49
            if (np.abs(far_curvature - curvature) < 1e-6 * curvature + 1e-11).all():
                means = centre + step * (right - left) / (2 * curvature)
                return _combine_moments(means, step**2 / curvature, weights)
        grid, widths = _create_value_grid(values, likelihood.is_discrete)
        if len(grid) * len(weights) * values.shape[1] > _VALUE_BUDGET or not len(grid):
            return None
        masses = np.exp([compute_terms(value) for value in grid]) * widths[:, None]
        means = (masses * grid[:, None]).sum(axis=0)
        variances = (masses * grid[:, None] ** 2).sum(axis=0) - means**2
        moments = _combine_moments(means, variances, weights)
        # The grid must contain all of the mass, and of the second moment.
        outer_moment = weights @ (masses * grid[:, None] ** 2)[-len(grid) // 8 :].sum(axis=0)
        is_contained = (outer_moment < 1e-6 * moments.sd**2).all()
        return moments if is_contained and abs(weights @ masses.sum(0) - 1).max() < 1e-7 else None


def _create_value_grid(values: np.ndarray, is_discrete: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes and widths, with axes (node, entry), for counts or for positive values."""
    lower, upper = values.min(axis=0), values.max(axis=0)
    if is_discrete and lower.min() >= 0 and 4 * upper.max() + 8 < _MAX_GRID_SIZE:
        grid = np.outer(np.arange(4 * upper.max() + 8), np.ones_like(lower))
        return grid, np.ones_like(grid)
    if is_discrete or lower.min() <= 0:
        return values[:0], values[:0]
    margin = 1.5 * np.log(upper / lower)
    log_grid = np.linspace(np.log(lower) - margin, np.log(upper) + margin, _MAX_GRID_SIZE // 2)
    return np.exp(log_grid), np.exp(log_grid) * (log_grid[1] - log_grid[0])


def _combine_moments(
    means: np.ndarray, variances: np.ndarray, weights: np.ndarray, relative_error: float = 0.0
) -> PredictiveMoments:
    """Apply the law of total covariance to entries that are independent given the parameters."""
    mean, noise_var = weights @ means, weights @ variances
    residuals, cov = means - mean, None
    if len(mean) <= _MAX_COVARIANCE_SIZE:
        cov = (weights[:, None] * residuals).T @ residuals + np.diag(noise_var)
    return PredictiveMoments(mean, np.sqrt(weights @ residuals**2 + noise_var), cov, relative_error)
