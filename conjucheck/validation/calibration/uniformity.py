"""Tests of the uniformity of ranks, computed from their histogram."""

import itertools
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import optimize, special, stats

from conjucheck.result import Resolution
from conjucheck.validation.comparison.score_tests import normalise_t_statistic

RANK_COUNT = 100  # the ranks of the true value among 99 draws
GRID = np.arange(1, RANK_COUNT) / RANK_COUNT
_SCORES = special.ndtri((np.arange(RANK_COUNT) + 0.5) / RANK_COUNT)
# Functions of a rank, with mean 0 and variance 1 under uniformity.
MOMENTS = {
    moment: (values - values.mean()) / values.std()
    for moment, values in {"location": _SCORES, "spread": _SCORES**2}.items()
}
# A pass must exclude at least a shift of one sd, and an sd that is doubled.
COARSEST_RESOLUTION = Resolution(mean_sd=1.0, sd_percent=100.0)
_POWER_Z = float(special.ndtri(0.995))


def compute_band(count: int, false_alarm: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a simultaneous band, at level `false_alarm`, for the cumulative counts on GRID.

    Its limits are pointwise binomial intervals, at the level that makes the whole band exact
    (Säilynoja, Bürkner and Vehtari 2022, arXiv:2103.10522).
    """
    return _compute_limits(count, _find_pointwise_level(count, false_alarm))


def _compute_limits(count: int, level: float) -> tuple[np.ndarray, np.ndarray]:
    lower = stats.binom.ppf(level / 2, count, GRID).astype(int)
    return lower, count - lower[::-1]


@lru_cache(maxsize=32)
def _find_pointwise_level(count: int, false_alarm: float) -> float:
    valid_level, invalid_level = false_alarm / len(GRID), false_alarm
    # Below 1e-9, rounding error exceeds the exit probability, so Bonferroni's bound is used.
    for _ in range(8 if false_alarm > 1e-9 else 0):
        level = float(np.sqrt(valid_level * invalid_level))
        is_valid = 1 - compute_band_coverage(count, *_compute_limits(count, level)) <= false_alarm
        valid_level, invalid_level = (level, invalid_level) if is_valid else (valid_level, level)
    return valid_level


def compute_band_coverage(count: int, lower: np.ndarray, upper: np.ndarray) -> float:
    """Return the probability that the cumulative counts of uniform ranks stay within the limits.

    A histogram is independent Poisson counts given their sum, so each step is a convolution.
    """
    rate = count / RANK_COUNT
    step = stats.poisson.pmf(np.arange(int(rate + 12 * np.sqrt(rate) + 40)), rate)
    probabilities, first = np.ones(1), 0
    for low, high in zip([*lower, count], [*upper, count], strict=True):
        probabilities, first = np.convolve(probabilities, step)[low - first : high - first + 1], low
    return float(probabilities.sum() / stats.poisson.pmf(count, count))


def _compute_moment_z(total: np.ndarray, count: int, moment: str) -> np.ndarray:
    """Return the standard normal deviate of a sum of `count` values of one of the MOMENTS."""
    skew = np.mean(MOMENTS[moment] ** 3) / np.sqrt(count)
    return normalise_t_statistic(total / np.sqrt(count), np.array(1e12), skew)


@dataclass(frozen=True)
class UniformityTests:
    """The tests of each quantity's ranks. `band_excess` is the ECDF's distance outside its band."""

    z: dict[str, np.ndarray]
    threshold: float
    lower: np.ndarray
    upper: np.ndarray
    band_excess: np.ndarray

    @property
    def largest_z(self) -> np.ndarray:
        return np.abs(list(self.z.values())).max(axis=0)

    @property
    def is_rejected(self) -> np.ndarray:
        return (self.band_excess > 0) | (self.largest_z > self.threshold)


def run_uniformity_tests(
    counts: np.ndarray, false_alarm: float, unknown_count: int = 0
) -> UniformityTests:
    """Test each row of `counts`, with `unknown_count` more ranks at their most favourable values.

    Half of `false_alarm` goes to the bands, which detect any deviation. The moment tests get the
    other half, because they have more power against a wrong location or scale.
    """
    count, level = int(counts[0].sum()) + unknown_count, false_alarm / (2 * len(counts))
    lower, upper = compute_band(count, level)
    cumulative_counts = counts.cumsum(axis=1)[:, :-1]
    band_excess = np.maximum(
        cumulative_counts - upper, lower - cumulative_counts - unknown_count
    ).max(axis=1)
    z = {}
    for moment, values in MOMENTS.items():
        total = counts @ values
        smallest_total = np.clip(
            0, total + unknown_count * values.min(), total + unknown_count * values.max()
        )
        z[moment] = _compute_moment_z(smallest_total, count, moment)
    return UniformityTests(
        z, float(-special.ndtri(level / (2 * len(MOMENTS)))), lower, upper, band_excess
    )


def find_required_count(threshold: float) -> int:
    """Return the smallest multiple of 10 replicates that reaches `COARSEST_RESOLUTION`."""
    counts = itertools.count(10, 10)
    return next(
        count
        for count in counts
        if is_sufficient_resolution(compute_rank_resolution(count, threshold))
    )


def is_sufficient_resolution(resolution: Resolution | None) -> bool:
    return (
        resolution is not None
        and resolution.mean_sd <= COARSEST_RESOLUTION.mean_sd
        and resolution.sd_percent <= COARSEST_RESOLUTION.sd_percent
    )


def compute_rank_resolution(count: int, threshold: float) -> Resolution | None:
    """Return the shift and the change of scale that are detected, for Gaussian posteriors."""
    true_values = np.linspace(-8, 8, 321)
    weights = stats.norm.pdf(true_values) / stats.norm.pdf(true_values).sum()

    def compute_z_margin(moment: str, shift: float, scale: float) -> float:
        cdf_values = special.ndtr((true_values[:, None] - shift) / scale)
        probabilities = weights @ stats.binom.pmf(np.arange(RANK_COUNT), RANK_COUNT - 1, cdf_values)
        mean = probabilities @ MOMENTS[moment]
        margin = _POWER_Z * np.sqrt(count * probabilities @ (MOMENTS[moment] - mean) ** 2)
        lower_total = np.sign(mean) * max(count * abs(mean) - margin, 0)
        return float(abs(_compute_moment_z(lower_total, count, moment))) - threshold

    try:
        shift = optimize.brentq(lambda d: compute_z_margin("location", d, 1), 0, 3, xtol=1e-4)
        # The test has less power against a posterior that is too wide than too narrow.
        scale = optimize.brentq(lambda s: compute_z_margin("spread", 0, s), 1, 4, xtol=1e-4)
    except ValueError:  # even the largest of these errors could be missed
        return None
    return Resolution(shift, 100 * (scale - 1))
