"""Means of bounded functions of scores, measured on a trusted run and again on a later one.

Reference files store these means, so a change to any statistic needs a new file version. The
field names of `ScoreRegression` and `StatisticSummary` are keys of that file.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from conjucheck.validation.comparison.score_statistics import (
    CDF_STATISTICS,
    COVERAGE_STATISTICS,
    ScoreStatistic,
)
from conjucheck.validation.comparison.score_tests import (
    ALL_PARAMETERS,
    ErrorModel,
    NullMoments,
    ScoreSet,
    ScoreTestGroup,
    normalise_t_statistic,
    run_mean_test,
    subtract_allowance,
)

_CLIP_LIMIT = 4.0
_MEAN_MAGNITUDE = np.float32(np.sqrt(2 / np.pi))
_MAX_PAIR_COUNT = 600
# A smaller regression residual is mostly the interpolation error of the quantile table.
_MIN_RESIDUAL_SD = 0.03
_MIN_VARIANCE = 0.05  # of a statistic of residuals
# The regressions are fitted to this fraction of each chain, and measured on the remainder.
_TRAINING_FRACTION = 0.2
_CHUNK_SIZE = 2**20
_SCREENED_PAIR_COUNT, _SCREENING_ROW_COUNT = 24, 256


@dataclass(frozen=True)
class ScoreRegression:
    """The regression of one entry's score on those of earlier entries, to which it is linked.

    Each regression is one row of a whitening transform.
    """

    on: list[int]  # the indices of the predictors
    slopes: list[float]
    sd: float


@dataclass(frozen=True)
class StatisticSummary:
    """One statistic in the trusted run, for each entry or pair."""

    mean: list[float]
    var: list[float]  # of one draw
    skew: list[float]
    ess: list[float]
    freedom: list[float]  # the degrees of freedom of the ESS


class _StatisticSeries(NamedTuple):
    """A statistic of some entries or pairs, with axes (series, chain, draw)."""

    statistic: ScoreStatistic
    names: Sequence[str]
    values: np.ndarray
    min_variance: float = _MIN_VARIANCE
    # For a joint statistic, a column for each series that lists the residuals it depends on.
    entries: np.ndarray | None = None

    def run_test(self, null: NullMoments, errors: ErrorModel) -> ScoreTestGroup:
        # Antithetic draws are more efficient than independent ones only for an odd function.
        min_time = 0.5 if self.statistic is ScoreStatistic.LOCATION else 1.0
        return run_mean_test(self.statistic, self.names, self.values, null, errors, min_time)


def fit_regressions(scores: np.ndarray) -> list[ScoreRegression]:
    """Regress each entry on the earlier ones; beyond 25 entries, on the most correlated only."""
    rows = scores[..., : int(_TRAINING_FRACTION * scores.shape[2])].reshape(len(scores), -1)
    rows = rows.astype(float)
    products = rows @ rows.T
    max_predictor_count = max(2, _MAX_PAIR_COUNT // len(rows))
    regressions = []
    for index, row in enumerate(rows):
        predictors = np.sort(np.argsort(-np.abs(products[index, :index]))[:max_predictor_count])
        penalty = _MIN_RESIDUAL_SD**2 * row.size * np.eye(len(predictors))
        gram = rows[predictors] @ rows[predictors].T + penalty
        slopes = np.linalg.solve(gram, rows[predictors] @ row).round(5)
        sd = max(float(np.std(row - slopes @ rows[predictors])), _MIN_RESIDUAL_SD)
        regressions.append(ScoreRegression(predictors.tolist(), slopes.tolist(), round(sd, 5)))
    return regressions


def summarise_statistics(
    scores: np.ndarray, regressions: Sequence[ScoreRegression], max_autocorrelation_time: float
) -> dict[ScoreStatistic, StatisticSummary]:
    columns: dict[ScoreStatistic, list[np.ndarray]] = {}
    errors = ErrorModel(max_autocorrelation_time, entry_count=len(scores))
    training_length = int(_TRAINING_FRACTION * scores.shape[2])
    for series in _iterate_series(scores, [""] * len(scores), regressions, training_length):
        mean = series.values.mean(axis=(1, 2), dtype=float)
        deviations = series.values - mean[:, None, None]
        var = np.maximum((deviations * deviations).mean(axis=(1, 2)), series.min_variance)
        skew = (deviations * deviations * deviations).mean(axis=(1, 2)) / var**1.5
        group = series.run_test(NullMoments(mean, var), errors)
        fields = [mean.round(7), var.round(6), skew.round(2)]
        fields += [(var / group.standard_error**2).round(1), group.degrees_of_freedom.round(1)]
        columns.setdefault(series.statistic, []).append(np.array(fields))
    return {key: StatisticSummary(*np.hstack(parts).tolist()) for key, parts in columns.items()}


def run_two_sample_tests(
    scores: ScoreSet,
    regressions: Sequence[ScoreRegression],
    summaries: Mapping[ScoreStatistic, StatisticSummary],
    errors: ErrorModel,
    added_variances: np.ndarray,
) -> Iterator[ScoreTestGroup]:
    """Test each statistic of `scores` against its stored summary.

    `added_variances` is the mean squared error that rounding gives each entry's score.
    """
    biases = bound_residual_bias(regressions, added_variances)
    arrays = {key: np.array(list(vars(summary).values())) for key, summary in summaries.items()}
    offsets = dict.fromkeys(arrays, 0)
    for series in _iterate_series(scores.values, scores.names, regressions, 0):
        statistic, start = series.statistic, offsets[series.statistic]
        offsets[statistic] += len(series.values)
        # `m` and `n` are the ESS of the stored run and of the new draws.
        mean, var, skew, m, stored_dof = arrays[statistic][:, start : offsets[statistic]]
        group = series.run_test(NullMoments(mean, var), errors)
        n, new_dof = var / group.standard_error**2, group.degrees_of_freedom
        error = np.sqrt(var * (1 / n + 1 / m))
        dof = (1 / n + 1 / m) ** 2 / (1 / (n**2 * new_dof) + 1 / (m**2 * stored_dof))
        # The skewness of a beta-binomial count, multiplied by 1.5 for autocorrelation.
        skew = 1.5 * skew * (m + 2 * n) / np.sqrt(n * m * (n + m))
        allowance = np.zeros(len(series.values))
        if (entries := series.entries) is not None:
            allowance = biases[entries].max(axis=0)
            if len(entries) == 2:  # rounding also attenuates nonlinear dependence
                allowance = allowance + np.abs(mean) * added_variances[entries].sum(axis=0)
        z = normalise_t_statistic(
            subtract_allowance(group.estimate - mean, allowance) / error, dof, skew
        )
        yield replace(
            group, standard_error=error, degrees_of_freedom=dof, skew=skew, z=z, allowance=allowance
        )


def count_unlinked_pairs(regressions: Sequence[ScoreRegression]) -> int:
    return sum(index - len(regression.on) for index, regression in enumerate(regressions))


def bound_unlinked_pairs(scores: np.ndarray, regressions: Sequence[ScoreRegression]) -> list[float]:
    """Return each entry's largest mean product of residuals with an earlier, unlinked entry."""
    if not count_unlinked_pairs(regressions):
        return []
    training_length = int(_TRAINING_FRACTION * scores.shape[2])
    residuals = _compute_residuals(scores[..., training_length:], regressions)
    return _find_unlinked_maxima(residuals, regressions)[1].round(4).tolist()


def compare_unlinked_pairs(
    scores: ScoreSet,
    regressions: Sequence[ScoreRegression],
    bounds: Sequence[float],
    recorded_ess: float,
    errors: ErrorModel,
    added_variances: np.ndarray,
) -> ScoreTestGroup:
    """Test the pairs whose dependence most exceeds the `bounds` of the trusted run."""
    names, residuals = scores.names, _compute_residuals(scores.values, regressions)
    max_indices, maxima = _find_unlinked_maxima(residuals, regressions)
    second = np.flatnonzero(
        [len(regression.on) < index for index, regression in enumerate(regressions)]
    )
    second = second[np.argsort((maxima - bounds)[second])[-_SCREENED_PAIR_COUNT:]]
    first = max_indices[second]
    series = residuals[first] * residuals[second]
    pair_names = [
        f"{names[i]}, {names[j]}" for i, j in zip(first.tolist(), second.tolist(), strict=True)
    ]
    var = np.maximum(series.var(axis=(1, 2), dtype=float), 1.0)
    null = NullMoments(0.0, var)
    group = run_mean_test(ScoreStatistic.DEPENDENCE, pair_names, series, null, errors)
    error = np.sqrt(group.standard_error**2 + var / recorded_ess)
    biases = bound_residual_bias(regressions, added_variances)
    allowance = np.take(bounds, second) + np.maximum(biases[first], biases[second])
    t = subtract_allowance(group.estimate, allowance) / error
    z = normalise_t_statistic(t, group.degrees_of_freedom, group.skew)
    return replace(group, standard_error=error, z=z, allowance=allowance)


def _find_unlinked_maxima(
    residuals: np.ndarray, regressions: Sequence[ScoreRegression]
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each entry, the index and the magnitude of its largest unlinked mean product."""
    rows = residuals.reshape(len(residuals), -1)
    max_indices, maxima = np.zeros(len(rows), int), np.zeros(len(rows))
    for start in range(0, len(rows), _SCREENING_ROW_COUNT):
        stop = start + _SCREENING_ROW_COUNT
        for index, sums in enumerate(np.abs(rows[start:stop] @ rows[:stop].T), start):
            sums[regressions[index].on] = sums[index:] = -1
            max_indices[index], maxima[index] = sums.argmax(), max(sums.max(), 0) / rows.shape[1]
    return max_indices, maxima


def _compute_residuals(scores: np.ndarray, regressions: Sequence[ScoreRegression]) -> np.ndarray:
    residuals = np.empty_like(scores)
    for index, regression in enumerate(regressions):
        response, predictors = (
            np.clip(scores[rows], -_CLIP_LIMIT, _CLIP_LIMIT) for rows in (index, regression.on)
        )
        prediction = np.tensordot(np.array(regression.slopes, np.float32), predictors, 1)
        residual = (response - prediction) / regression.sd
        residuals[index] = np.clip(residual, -_CLIP_LIMIT, _CLIP_LIMIT)
    return residuals


def bound_residual_bias(
    regressions: Sequence[ScoreRegression], added_variances: np.ndarray
) -> np.ndarray:
    """Bound the change in each residual's second moments when rounding attenuates correlations."""
    biases = np.zeros(len(regressions))
    for index, regression in enumerate(regressions if added_variances.any() else ()):
        slopes = np.abs(regression.slopes)
        pair_variances = added_variances[regression.on] + added_variances[index]
        biases[index] = (slopes * np.maximum(slopes, 1)) @ pair_variances / regression.sd**2
    return biases


def count_statistics(regressions: Sequence[ScoreRegression]) -> dict[ScoreStatistic, int]:
    """Return the number of series of each statistic that a file with `regressions` stores."""
    counts: Counter[ScoreStatistic] = Counter()
    entry_count = len(regressions)
    for series in _iterate_series(
        np.zeros((entry_count, 1, 1)), [""] * entry_count, regressions, 0
    ):
        counts[series.statistic] += len(series.names)
    return counts


def _iterate_series(
    scores: np.ndarray,
    names: Sequence[str],
    regressions: Sequence[ScoreRegression],
    training_length: int,
) -> Iterator[_StatisticSeries]:
    """Yield every statistic in chunks. Joint statistics omit the first `training_length` draws."""
    scores = scores.astype(np.float32, copy=False)
    np.clip(scores, -_CLIP_LIMIT, _CLIP_LIMIT, out=scores)  # in place, to avoid a copy
    dimension, step = len(scores), max(1, _CHUNK_SIZE // scores[0].size)
    for start in range(0, dimension, step):
        z, chunk_names = scores[start : start + step], names[start : start + step]
        yield _StatisticSeries(ScoreStatistic.LOCATION, chunk_names, z)
        yield _StatisticSeries(ScoreStatistic.SPREAD, chunk_names, z * z)
        for p, statistic in CDF_STATISTICS.items():
            yield _StatisticSeries(statistic, chunk_names, z < special.ndtri(p), p * (1 - p) / 2)
        for p, statistic in COVERAGE_STATISTICS.items():
            is_inside = np.abs(z) < special.ndtri((1 + p) / 2)
            yield _StatisticSeries(statistic, chunk_names, is_inside, p * (1 - p) / 2)
    if dimension == 1:
        return
    residuals = _compute_residuals(scores[..., training_length:], regressions)
    indices = np.arange(dimension)
    yield _StatisticSeries(
        ScoreStatistic.OVERALL_SPREAD,
        [ALL_PARAMETERS],
        np.einsum("sct,sct->ct", residuals, residuals)[None] / dimension,
        _MIN_VARIANCE / dimension,
        indices[:, None],
    )
    for start in range(1, dimension, step):
        yield _StatisticSeries(
            ScoreStatistic.CONDITIONAL_SPREAD,
            [f"{name} (joint)" for name in names[start : start + step]],
            residuals[start : start + step] ** 2,
            entries=indices[None, start : start + step],
        )
    pairs = [(i, j) for j, regression in enumerate(regressions) for i in regression.on]
    for start in range(0, len(pairs), step):
        pair_names = [f"{names[i]}, {names[j]}" for i, j in pairs[start : start + step]]
        entries = np.transpose(pairs[start : start + step])
        left, right = residuals[entries]
        left_magnitude = np.abs(left) - _MEAN_MAGNITUDE
        right_magnitude = np.abs(right) - _MEAN_MAGNITUDE
        for statistic, first, second in (
            (ScoreStatistic.DEPENDENCE, left, right),
            (ScoreStatistic.SPREAD_DEPENDENCE, left_magnitude, right_magnitude),
            (ScoreStatistic.LOCATION_SPREAD_DEPENDENCE, left, right_magnitude),
            (ScoreStatistic.SPREAD_LOCATION_DEPENDENCE, left_magnitude, right),
        ):
            yield _StatisticSeries(statistic, pair_names, first * second, entries=entries)
