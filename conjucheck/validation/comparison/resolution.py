"""The smallest error that the score tests would detect."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from conjucheck.analytic.distributions import Normal, Univariate
from conjucheck.result import Resolution
from conjucheck.validation.comparison.score_statistics import MOMENT_STATISTICS, ScoreStatistic
from conjucheck.validation.comparison.score_tests import (
    CLIP_LIMIT,
    SPREAD_NULL,
    ScoreTestResults,
    compute_critical_t,
)

# By name: the response of the location test and of the spread test, relative to a Gaussian's.
Sensitivities = dict[str, tuple[float, float]]

# The quantile for 99.5% power, so that 99% holds although the standard errors are estimates.
_POWER_QUANTILE = 2.576
_NODES = np.linspace(-5, 5, 41)
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
_MIN_SENSITIVITY = 0.02
# Rounding that leaves a test less than this fraction of its sensitivity is too coarse.
MIN_RETENTION = 0.2
# A discrete entry that takes one value this often has too small an sd to serve as a unit.
_NEARLY_CONSTANT_FREQUENCY = 0.999


def compute_resolution(
    test_results: ScoreTestResults,
    threshold: float,
    names: Sequence[str],
    factors: Sequence[Sensitivities],
    discrete_sensitivities: Sensitivities,
) -> Resolution | None:
    """Return the resolution of the least well resolved of `names`.

    A shift of d sd moves the mean score of a continuous entry by at least d. Heavy tails and
    rounding reduce a test's response by the product of `factors`. `discrete_sensitivities`
    converts an error in the scores to one in the values.
    """
    included_names = set(names)
    shifts, sd_increases = [], []
    for group in test_results.groups:
        if group.statistic not in MOMENT_STATISTICS:
            continue
        rows = [index for index, name in enumerate(group.names) if name in included_names]
        if not rows:
            continue
        row_names = [group.names[row] for row in rows]
        column = int(group.statistic is ScoreStatistic.SPREAD)
        sensitivity = np.prod(
            [_get_sensitivities(factor, row_names, column) for factor in factors], axis=0
        )
        unit = _get_sensitivities(discrete_sensitivities, row_names, column)
        critical_t = compute_critical_t(threshold, group)[rows]
        margin = _POWER_QUANTILE * np.sqrt(1 + critical_t**2 / (2 * group.degrees_of_freedom[rows]))
        error = group.standard_error[rows] / sensitivity
        # The test subtracts the allowance, and the bias itself may oppose the error.
        offset = 2 * np.broadcast_to(group.allowance, group.z.shape)[rows] / sensitivity
        if group.statistic is ScoreStatistic.LOCATION:
            shifts.append((((critical_t + margin) * error + offset) / unit).max())
            continue
        # An increase of the sd is harder to detect than a decrease, because it also adds noise.
        variance = (1 + critical_t * error + offset) / np.maximum(1 - margin * error, 1e-3)
        sd_increases.append(np.sqrt(1 + ((variance - 1) / unit).max()) - 1)
    if not shifts or not 0 < max(shifts) + max(sd_increases) < np.inf:
        return None
    return Resolution(float(max(shifts)), 100 * float(max(sd_increases)))


def _get_sensitivities(
    sensitivities: Sensitivities, names: Sequence[str], column: int
) -> np.ndarray:
    return np.array([sensitivities.get(name, (1.0, 1.0))[column] for name in names])


def compute_sensitivities(
    names: Sequence[str], marginals: Sequence[tuple[np.ndarray, Univariate]]
) -> Sensitivities:
    """Return the sensitivities of the flat entries of `marginals`, which index `names`."""
    return {
        names[entry]: (1.0, float(ratio))
        for entries, marginal in marginals
        for entry, ratio in zip(entries, _compute_scale_sensitivity(marginal), strict=True)
    }


def _compute_scale_sensitivity(marginal: Univariate) -> np.ndarray:
    """Return how much a 5% change of scale moves the mean squared score, relative to a normal."""
    if isinstance(marginal, Normal) or marginal.discrete:
        return np.ones(marginal.dimension)
    with np.errstate(all="ignore"):
        values = marginal.invert_entry_scores(_NODES[:, None])
        centre = np.where(np.isfinite(marginal.mean), marginal.mean, values[len(_NODES) // 2])
        null_mean_square = _WEIGHTS @ np.clip(_NODES, -CLIP_LIMIT, CLIP_LIMIT) ** 2
        ratios = []
        for scale in (0.95, 1.05):
            scores = marginal.compute_entry_scores(centre + scale * (values - centre), 0)
            scaled_mean_square = _WEIGHTS @ np.clip(scores, -CLIP_LIMIT, CLIP_LIMIT) ** 2
            ratios.append(np.abs(scaled_mean_square - null_mean_square) / abs(scale**2 - 1))
    return np.clip(np.nan_to_num(np.min(ratios, axis=0), nan=1.0), 0.1, 1.0)


def measure_retention(first_scores: np.ndarray, second_scores: np.ndarray) -> np.ndarray:
    """Return the (2, coordinate) sensitivities that rounding leaves.

    The arguments (draw, coordinate) are scores of two points from each rounding interval.
    The fraction of a statistic's variance that lies within the intervals is lost.
    """
    first_scores, second_scores = (
        np.nan_to_num(np.clip(z, -CLIP_LIMIT, CLIP_LIMIT)) for z in (first_scores, second_scores)
    )
    location_loss = ((first_scores - second_scores) ** 2).mean(axis=0) / 2
    spread_loss = ((first_scores**2 - second_scores**2) ** 2).mean(axis=0) / (2 * SPREAD_NULL.var)
    # The factor 1.1 covers the sampling error of the loss.
    return np.maximum(1 - 1.1 * np.array([location_loss, spread_loss]), _MIN_SENSITIVITY)


def measure_discrete_sensitivity(values: np.ndarray) -> tuple[float, float]:
    """Return the sensitivities of one discrete entry; inf if it is nearly constant.

    The part of a randomized score that the value does not determine responds to no error.
    """
    frequencies = np.unique(values, return_counts=True)[1] / values.size
    if frequencies.max() > _NEARLY_CONSTANT_FREQUENCY:
        return np.inf, np.inf
    edges = np.array([-40.0, *special.ndtri(np.cumsum(frequencies)[:-1]), 40.0])
    density = np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi)
    mean, excess_square = (-np.diff(x) / frequencies for x in (density, edges * density))
    location = np.sqrt(frequencies @ mean**2)
    spread = max(np.sqrt(frequencies @ excess_square**2 / 2), 0.5)
    # The sd of a rare event changes by skewness / 2 times the shift of its mean.
    skewness = abs(frequencies @ mean**3) / location**3
    return float(location), float(min(spread, 1.4 * location / max(skewness, 1e-9)))
