"""Tests of draws by the means of bounded functions of their scores, whose expectations are known.

Scores are standard normal when the draws follow the reference distribution. The central limit
theorem applies to bounded functions under any tails, which is not true of raw moments.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy import special

from conjucheck.parallel import map_chunks
from conjucheck.validation.comparison.mean_estimation import (
    estimate_dependent_chain_means,
    estimate_many_means,
    estimate_means,
    sum_lagged_products,
)
from conjucheck.validation.comparison.score_statistics import (
    CDF_STATISTICS,
    COVERAGE_STATISTICS,
    MOMENT_STATISTICS,
    ScoreStatistic,
)

CLIP_LIMIT = 4.0
MAX_SCORE = 40.0  # represents a draw whose tail probability is zero in float64
ALL_PARAMETERS = "all parameters"
_SCREENED_PAIR_COUNT = 24
_MAX_COORDINATES_FOR_SCALE_PAIRS = 100
_PAIR_CHUNK_SIZE = 2**23
_MANY_MEANS_THRESHOLD = 100  # the entry count above which `estimate_many_means` applies
# A measured bias is uncertain, and the rounding that causes it also adds variance.
_BIAS_MARGIN = 1.25

_NODES = np.linspace(-8, 8, 16001)
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
_CLIPPED_NODES = np.clip(_NODES, -CLIP_LIMIT, CLIP_LIMIT)


@dataclass(frozen=True)
class NullMoments:
    """The moments of a statistic of one draw, under the null hypothesis."""

    mean: Any  # a scalar, or one value for each coordinate
    var: Any
    skew: Any = 0.0


def _compute_null_moments(values: np.ndarray) -> NullMoments:
    # `@` is avoided because its last digit depends on the thread count.
    mean = float(np.average(values, weights=_WEIGHTS))
    var, third_moment = (float(np.average((values - mean) ** k, weights=_WEIGHTS)) for k in (2, 3))
    return NullMoments(mean, var, third_moment / var**1.5)


def _compute_event_moments(probability: float) -> NullMoments:
    var = probability * (1 - probability)
    return NullMoments(probability, var, (1 - 2 * probability) / np.sqrt(var))


_LOCATION_NULL, SPREAD_NULL, _MAGNITUDE_NULL = map(
    _compute_null_moments, (_CLIPPED_NODES, _CLIPPED_NODES**2, np.abs(_CLIPPED_NODES))
)
# Each event compares the score, or its square, with a bound: (statistic, is_squared, bound, null).
_EVENTS = [
    (statistic, False, float(special.ndtri(p)), _compute_event_moments(p))
    for p, statistic in CDF_STATISTICS.items()
] + [
    (statistic, True, float(special.ndtri((1 + p) / 2)) ** 2, _compute_event_moments(p))
    for p, statistic in COVERAGE_STATISTICS.items()
]


@dataclass(frozen=True)
class ScoreSet:
    """`values` has axes (coordinate, chain, draw). Pairs are tested only if `are_independent`.

    `allowances` bounds the bias that rounding gives each coordinate's statistics, in units of
    their sd for one draw. A coordinate whose allowance is inf is not tested.
    """

    names: Sequence[str]
    values: np.ndarray
    are_independent: bool = False
    allowances: np.ndarray | None = None

    def get_allowances(self) -> np.ndarray:
        return np.zeros(len(self.values)) if self.allowances is None else self.allowances

    @property
    def has_non_finite_scores(self) -> bool:
        return bool(max(self.values.max(), -self.values.min()) >= MAX_SCORE)


@dataclass(frozen=True)
class ErrorModel:
    """The inputs to a Monte Carlo error that a single series does not determine."""

    max_autocorrelation_time: float  # used for a series that is too nearly constant to estimate it
    multiplicity: float = 1.0  # the mean number of copies of a draw
    is_pooled: bool = False  # whether the chains depend on each other
    entry_count: int = 1


@dataclass(frozen=True)
class ScoreTestGroup:
    """One statistic's tests for several coordinates. `z` is standard normal under the null."""

    statistic: ScoreStatistic
    names: Sequence[str]
    expected: float | np.ndarray
    estimate: np.ndarray
    standard_error: np.ndarray
    degrees_of_freedom: np.ndarray
    skew: np.ndarray
    z: np.ndarray
    allowance: float | np.ndarray = 0.0  # the deviation that rounding explains
    is_unconditional: bool = False  # valid under any autocorrelation


def create_exact_tests(
    statistic: ScoreStatistic,
    names: Sequence[str],
    expected: Any,
    estimate: np.ndarray,
    z: np.ndarray,
) -> ScoreTestGroup:
    """Return tests that need no Monte Carlo error."""
    ones = np.ones(len(names))
    return ScoreTestGroup(
        statistic, names, expected, estimate, np.nan * ones, ones, 0 * ones, z, 0.0, True
    )


@dataclass(frozen=True)
class ScoreTestResults:
    groups: list[ScoreTestGroup]
    test_count: int  # includes the pairs that screening excluded

    def add_support_violation(self) -> ScoreTestResults:
        z = np.array([MAX_SCORE])
        group = create_exact_tests(ScoreStatistic.SUPPORT, [ALL_PARAMETERS], np.nan, np.nan * z, z)
        return ScoreTestResults([*self.groups, group], self.test_count + 1)

    def select_unconditional_tests(self) -> ScoreTestResults:
        groups = [group for group in self.groups if group.is_unconditional]
        return ScoreTestResults(groups, self.test_count)

    def select_reported_test(self, threshold: float) -> tuple[ScoreTestGroup, int]:
        """Return the group and index of the largest |z|.

        A failed location or spread test has priority, because it is the easiest to interpret.
        """

        def get_priority(group: ScoreTestGroup) -> tuple[bool, float]:
            max_z = np.abs(group.z).max()
            return max_z > threshold and group.statistic in MOMENT_STATISTICS, max_z

        group = max(self.groups, key=get_priority)
        return group, int(np.abs(group.z).argmax())

    @property
    def max_z(self) -> float:
        return float(max((np.abs(group.z).max() for group in self.groups), default=0.0))

    def compute_threshold(self, false_alarm: float) -> float:
        """Return the Bonferroni threshold on |z|, which is valid under any dependence of tests."""
        return float(-special.ndtri(false_alarm / (2 * self.test_count)))

    def find_tests(self, statistic: ScoreStatistic) -> dict[str, tuple[ScoreTestGroup, int]]:
        """Return the group and index of each coordinate's test of `statistic`, by name."""
        return {
            name: (group, index)
            for group in self.groups
            if group.statistic is statistic
            for index, name in enumerate(group.names)
        }


def run_score_tests(score_sets: Sequence[ScoreSet], errors: ErrorModel) -> ScoreTestResults:
    """Run every test. To avoid a copy, this clips the float32 scores of `score_sets` in place."""
    groups: list[ScoreTestGroup] = []
    excluded_count = 0
    for scores in score_sets:
        extreme_tests = _test_extremes(scores)
        np.clip(scores.values, -CLIP_LIMIT, CLIP_LIMIT, out=scores.values)
        for chunk_groups in map_chunks(partial(_test_coordinates, scores, errors), scores.values):
            groups += chunk_groups
        groups.append(extreme_tests)
        if scores.are_independent and len(scores.values) > 1:
            joint_groups, excluded_pair_count = _test_dependence(scores, errors)
            groups += joint_groups
            excluded_count += excluded_pair_count
    return ScoreTestResults(groups, excluded_count + sum(len(group.names) for group in groups))


def _test_coordinates(scores: ScoreSet, errors: ErrorModel, rows: slice) -> list[ScoreTestGroup]:
    values = scores.values[rows]
    run_test = partial(run_mean_test, errors=errors, bias=scores.get_allowances()[rows])
    names, squares = scores.names[rows], values * values
    spread = run_test(ScoreStatistic.SPREAD, names, squares, SPREAD_NULL)
    location = run_test(ScoreStatistic.LOCATION, names, values, _LOCATION_NULL, min_time=0.5)
    groups = [location, spread]
    # A run with too few long tail excursions also underestimates their autocorrelation time.
    tail_time = spread.standard_error**2 * values[0].size / SPREAD_NULL.var / errors.multiplicity
    for statistic, is_squared, bound, null in _EVENTS:
        min_time = tail_time if null.var < 0.05 else 1.0
        indicators = (squares if is_squared else values) < bound
        groups.append(run_test(statistic, names, indicators, null, min_time=min_time))
    return groups


def run_mean_test(
    statistic: ScoreStatistic,
    names: Sequence[str],
    series: np.ndarray,
    null: NullMoments,
    errors: ErrorModel,
    min_time: float | np.ndarray = 1.0,
    bias: float | np.ndarray = 0.0,
) -> ScoreTestGroup:
    """Test the mean of each of `series` against `null`.

    The variance of one draw is `null.var`. A series gives only its autocorrelation time, which is
    at least `min_time`. `bias` bounds the effect of rounding, in units of the null sd.
    """
    draw_count = series[0].size
    if errors.is_pooled:
        estimates = estimate_dependent_chain_means(series)
    elif errors.entry_count > _MANY_MEANS_THRESHOLD and statistic in MOMENT_STATISTICS:
        estimates = estimate_many_means(series)
    else:
        estimates = estimate_means(series)
    mean, dof = estimates.mean, estimates.degrees_of_freedom
    if series.dtype == bool:
        sample_var = mean * (1 - mean)
    else:
        sample_var = sum_lagged_products(series, 0) / draw_count - mean**2
    is_varying = sample_var > 1e-3 * null.var
    autocorrelation_time = np.where(
        is_varying,
        draw_count * estimates.variance / np.where(is_varying, sample_var, 1.0),
        errors.max_autocorrelation_time,
    )
    ess = draw_count / np.maximum(autocorrelation_time, min_time) / errors.multiplicity
    error = np.sqrt(null.var / ess)
    # At equal ESS, autocorrelation multiplies the skewness of a mean by up to 1.5.
    skew = 1.5 * null.skew / np.sqrt(ess)
    allowance = _BIAS_MARGIN * bias * np.sqrt(null.var)
    z = normalise_t_statistic(subtract_allowance(mean - null.mean, allowance) / error, dof, skew)
    return ScoreTestGroup(statistic, names, null.mean, mean, error, dof, skew, z, allowance)


def subtract_allowance(deviation: np.ndarray, allowance: float | np.ndarray) -> np.ndarray:
    return deviation - np.clip(deviation, -allowance, allowance)


def measure_statistic_bias(exact_scores: np.ndarray, rounded_scores: np.ndarray) -> np.ndarray:
    """Return each coordinate's largest change in the mean of a statistic, in units of its null sd.

    Both arguments are scores of the same draws, with axes (draw, coordinate).
    """
    exact_scores = np.clip(exact_scores, -CLIP_LIMIT, CLIP_LIMIT)
    rounded_scores = np.clip(rounded_scores, -CLIP_LIMIT, CLIP_LIMIT)

    def compute_means(z: np.ndarray) -> np.ndarray:
        squares = z * z
        means = [z.mean(axis=0), squares.mean(axis=0) / np.sqrt(SPREAD_NULL.var)]
        for _, is_squared, bound, null in _EVENTS:
            means.append(((squares if is_squared else z) < bound).mean(axis=0) / np.sqrt(null.var))
        if z.shape[1] <= _MAX_COORDINATES_FOR_SCALE_PAIRS:
            magnitudes = (np.abs(z) - _MAGNITUDE_NULL.mean) / np.sqrt(_MAGNITUDE_NULL.var)
            off_diagonal = (1 - np.eye(z.shape[1])) / len(z)
            for left, right in product((z, magnitudes), repeat=2):
                means += list(left.T @ right * off_diagonal)
        return np.array(means)

    bias = np.abs(compute_means(rounded_scores) - compute_means(exact_scores)).max(axis=0)
    if exact_scores.shape[1] > _MAX_COORDINATES_FOR_SCALE_PAIRS:
        # The bias of a product is at most of the order of the variance that rounding adds.
        bias = np.maximum(bias, ((rounded_scores - exact_scores) ** 2).mean(axis=0))
    return bias


def normalise_t_statistic(t: np.ndarray, dof: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """Return the standard normal equivalent of the t statistic `t`.

    The Wilson-Hilferty transform corrects the longer tail for `skew`, and Wallace's approximation
    corrects for a standard error with `dof` degrees of freedom.
    """
    tail_skew = np.where(t * skew > 0, np.abs(skew), 0.0) + 1e-9
    magnitude = 6 / tail_skew * np.expm1(np.log1p(tail_skew * np.abs(t) / 2) / 3)
    return np.sign(t) * np.sqrt(dof * np.log1p(magnitude**2 / dof))


def compute_critical_t(z: float, group: ScoreTestGroup) -> np.ndarray:
    """Return the |t| in the longer tail that `normalise_t_statistic` maps to `z`."""
    dof = group.degrees_of_freedom
    magnitude = np.sqrt(dof * np.expm1(np.minimum(z**2 / dof, 50)))
    tail_skew = np.abs(group.skew) + 1e-9
    return 2 / tail_skew * np.expm1(3 * np.log1p(tail_skew * magnitude / 6))


def _test_extremes(scores: ScoreSet) -> ScoreTestGroup:
    """Test the most extreme draw, by a union bound that holds under any autocorrelation."""
    draw_count = scores.values[0].size
    extremes = np.maximum(scores.values.max(axis=(1, 2)), -scores.values.min(axis=(1, 2)))
    extremes = extremes.astype(float)
    log_tail = special.log_ndtr(-extremes / (1 + scores.get_allowances()))
    z = -special.ndtri_exp(np.minimum(np.log(draw_count) + log_tail, np.log(0.5)))
    expected = -special.ndtri(0.35 / draw_count)
    return create_exact_tests(ScoreStatistic.EXTREME_VALUE, scores.names, expected, extremes, z)


def _test_dependence(scores: ScoreSet, errors: ErrorModel) -> tuple[list[ScoreTestGroup], int]:
    """Test the overall spread and the most dependent pairs. Also count the excluded pairs."""
    names, values, allowances = scores.names, scores.values, scores.get_allowances()
    dimension, run_test = len(values), partial(run_mean_test, errors=errors)
    null = NullMoments(
        SPREAD_NULL.mean, SPREAD_NULL.var / dimension, SPREAD_NULL.skew / np.sqrt(dimension)
    )
    mean_squares = np.einsum("sct,sct->ct", values, values)[None] / dimension
    bias = allowances.mean() * np.sqrt(dimension)
    groups = [
        run_test(ScoreStatistic.OVERALL_SPREAD, [ALL_PARAMETERS], mean_squares, null, bias=bias)
    ]
    products = [(ScoreStatistic.DEPENDENCE, values, values, NullMoments(0, _LOCATION_NULL.var**2))]
    if dimension <= _MAX_COORDINATES_FOR_SCALE_PAIRS:
        magnitudes = np.abs(values)
        magnitudes -= np.float32(_MAGNITUDE_NULL.mean)
        magnitudes /= np.float32(np.sqrt(_MAGNITUDE_NULL.var))
        null = NullMoments(0, 1, _MAGNITUDE_NULL.skew**2)
        products.append((ScoreStatistic.SPREAD_DEPENDENCE, magnitudes, magnitudes, null))
        null = NullMoments(0, _LOCATION_NULL.var)
        products.append((ScoreStatistic.LOCATION_SPREAD_DEPENDENCE, values, magnitudes, null))
    excluded_count, step = 0, max(1, _PAIR_CHUNK_SIZE // values[0].size)
    for statistic, left, right, null in products:
        left_indices, right_indices, pair_count = screen_pairs(
            partial(_sum_products, left, right), dimension, left is right
        )
        for start in range(0, len(left_indices), step):
            first, second = left_indices[start : start + step], right_indices[start : start + step]
            pair_names = [f"{names[i]}, {names[j]}" for i, j in zip(first, second, strict=True)]
            bias = np.maximum(allowances[first], allowances[second])
            groups.append(
                run_test(statistic, pair_names, left[first] * right[second], null, bias=bias)
            )
        excluded_count += pair_count - len(left_indices)
    return groups, excluded_count


def _sum_products(left: np.ndarray, right: np.ndarray, rows: slice) -> np.ndarray:
    columns = right[rows.start :] if left is right else right
    return left[rows].reshape(-1, left[0].size) @ columns.reshape(-1, left[0].size).T


def screen_pairs(
    compute_deviations: Callable[[slice], np.ndarray], dimension: int, is_symmetric: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the indices of the pairs with the largest deviations, and the total pair count.

    `compute_deviations` returns rows of the matrix; if it is symmetric, from their diagonal on.
    """
    candidates, limit = [], _SCREENED_PAIR_COUNT
    for start in range(0, dimension, 1000):  # bounds the memory
        column_offset = start if is_symmetric else 0
        sums = np.abs(compute_deviations(slice(start, start + 1000)))
        sums = (
            np.triu(sums, 1) if is_symmetric else sums * (1 - np.eye(len(sums), dimension, start))
        )
        flat_indices = np.argpartition(sums, -min(limit, sums.size), axis=None)[-limit:]
        indices = zip(*np.unravel_index(flat_indices, sums.shape), strict=True)
        candidates += [
            (sums[i, j], start + i, column_offset + j) for i, j in indices if sums[i, j] > 0
        ]
    _, first, second = zip(*sorted(candidates or [(0, 0, 1)])[-limit:], strict=True)
    pair_count = dimension * (dimension - 1) // (2 if is_symmetric else 1)
    return np.array(first), np.array(second), pair_count
