"""The tests that the terms of each identity have mean zero, and their measured power."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from conjucheck.validation.comparison.resolution import Sensitivities
from conjucheck.validation.comparison.score_statistics import ScoreStatistic
from conjucheck.validation.comparison.score_tests import (
    ErrorModel,
    NullMoments,
    ScoreTestGroup,
    ScoreTestResults,
    run_mean_test,
    screen_pairs,
)
from conjucheck.validation.model_reference.score_identities.directions import (
    Directions,
    get_row,
    split_halves,
)
from conjucheck.validation.model_reference.score_identities.fluxes import Fluxes, has_light_tails

_CHUNK_SIZE = 2**19
_TILT_THRESHOLDS = special.ndtri(np.linspace(0.05, 0.95, 13))
_MIN_RESPONSE = 1e-3  # in standard errors, to an error of 1 sd
_MIN_TAIL_TEST_ESS = 1500
# A discrete entry is rarely varying if its less frequent values occur fewer times than this.
_RARE_COUNT = 200

type _Function = Callable[[np.ndarray], np.ndarray]


def _saturate_positions(y: np.ndarray) -> np.ndarray:
    return 3 * np.tanh(y / 3)


def _build_bump(centre: float) -> _Function:
    return lambda y: np.exp(-1.5 * np.square(np.minimum(np.abs(y - centre), 7)))


def _build_tail_functions(positions: np.ndarray) -> dict[ScoreStatistic, _Function]:
    """Return smooth steps at the 3% and 97% quantiles of each row, which detect truncation."""
    sample = positions[..., :: 1 + positions[0].size // 8000]
    quantiles = np.quantile(sample, [0.01, 0.03, 0.97, 0.99], axis=(1, 2), keepdims=True)
    quantiles = quantiles.astype(np.float32)

    def build_step(centre: np.ndarray, width: np.ndarray) -> _Function:
        return lambda y: (1 + np.tanh((y - centre) / width)) / 2

    lower_width, _, upper_width = np.maximum(np.diff(quantiles, axis=0), 0.3)
    return {
        ScoreStatistic.LOWER_TAIL: build_step(quantiles[1], -lower_width),
        ScoreStatistic.UPPER_TAIL: build_step(quantiles[2], upper_width),
    }


_MARGINAL_FUNCTIONS: dict[ScoreStatistic, _Function] = {
    ScoreStatistic.LOCATION: np.ones_like,
    ScoreStatistic.SPREAD: _saturate_positions,
    ScoreStatistic.LOWER_SHAPE: _build_bump(-1.2),
    ScoreStatistic.CENTRAL_SHAPE: _build_bump(0.0),
    ScoreStatistic.UPPER_SHAPE: _build_bump(1.2),
}
_CONDITIONAL_FUNCTIONS: dict[ScoreStatistic, _Function] = {
    ScoreStatistic.CONDITIONAL_LOCATION: np.ones_like,
    ScoreStatistic.CONDITIONAL_SPREAD: _saturate_positions,
}
_COMBINED_STATISTICS = (ScoreStatistic.COMBINED_LOCATION, ScoreStatistic.COMBINED_SPREAD)


@dataclass(frozen=True)
class IdentityTester:
    """`scores` has the empirical normal score of each table row, on the axes of `fluxes`.

    The signs are such that z is positive for draws that are too high or too wide.
    """

    fluxes: Fluxes
    combined_series: np.ndarray | None  # from `combine_identities`
    directions: Directions
    scores: np.ndarray
    is_discrete: np.ndarray  # of each direction
    errors: ErrorModel
    bias: float

    def run_tests(self) -> tuple[ScoreTestResults, Sensitivities]:
        groups: list[ScoreTestGroup] = []
        sensitivities: Sensitivities = {}
        for rows in self._iterate_rows(0, len(self.scores)):
            chunk_groups, series = self._test_functions(rows, _MARGINAL_FUNCTIONS)
            groups += chunk_groups
            errors = np.array([group.standard_error for group in chunk_groups])
            if self.scores[0].size > _MIN_TAIL_TEST_ESS * self.errors.max_autocorrelation_time:
                groups += self._test_functions(
                    rows, _build_tail_functions(self.fluxes.positions[rows])
                )[0]
            for index, row in enumerate(range(rows.start, rows.stop)):
                further_tests = [*self._run_further_tests(row)]
                groups += [group for group, _ in further_tests]
                sensitivities[self.directions.names[row]] = _measure_sensitivity(
                    np.vstack([series[:, index], *(terms for _, terms in further_tests)]),
                    np.hstack([errors[:, index], *(g.standard_error for g, _ in further_tests)]),
                    self.scores[row],
                )
        conditional_end = len(self.directions.names) - len(self.directions.alternatives)
        for rows in self._iterate_rows(len(self.scores), conditional_end):
            groups += self._test_functions(rows, _CONDITIONAL_FUNCTIONS)[0]
        test_count = sum(len(group.names) for group in groups)
        if len(self.scores) > 1:
            pair_groups, pair_count = self._test_pairs()
            groups, test_count = groups + pair_groups, test_count + pair_count
        return ScoreTestResults(groups, test_count), sensitivities

    def _run_further_tests(self, row: int) -> Iterator[tuple[ScoreTestGroup, np.ndarray]]:
        if (index := self.directions.alternatives.get(row)) is not None:
            rows = slice(index, index + 1)
            yield from zip(*self._test_functions(rows, _MARGINAL_FUNCTIONS), strict=True)
        if self.combined_series is None:
            return
        for statistic, series in zip(
            _COMBINED_STATISTICS, self.combined_series[:, [row]], strict=True
        ):
            if has_light_tails(series):
                names = [self.directions.names[row]]
                yield (
                    self._test_means(statistic, names, series, *_measure_moments(series), 1.0),
                    series,
                )

    def _iterate_rows(self, start: int, stop: int) -> Iterator[slice]:
        step = max(1, _CHUNK_SIZE // self.scores[0].size)
        return (slice(row, min(row + step, stop)) for row in range(start, stop, step))

    def _test_functions(
        self, rows: slice, functions: dict[ScoreStatistic, _Function]
    ) -> tuple[list[ScoreTestGroup], np.ndarray]:
        positions, half_steps = self.fluxes.positions[rows], self.fluxes.steps[rows] / 2
        results = [
            self._test_identities(
                statistic,
                self.directions.names[rows],
                rows,
                function(positions + half_steps),
                function(positions - half_steps),
            )
            for statistic, function in functions.items()
        ]
        return [group for group, _ in results], np.array([series for _, series in results])

    def _test_identities(
        self,
        statistic: ScoreStatistic,
        names: Sequence[str],
        rows: slice,
        upper: np.ndarray,
        lower: np.ndarray,
    ) -> tuple[ScoreTestGroup, np.ndarray]:
        fluxes = self.fluxes
        series = -fluxes.compute_series(rows, upper, lower)
        var, skew = _measure_moments(series)
        min_time = np.full(len(series), 0.5 if statistic is ScoreStatistic.LOCATION else 1.0)
        for index, row in enumerate(range(rows.start, rows.stop)):
            if not self._has_rare_events(row):
                continue
            # Unseen states have large terms. Detailed balance gives their share of the variance.
            sizes = 2 * (upper[index] ** 2 + lower[index] ** 2) / fluxes.steps[row] ** 2
            var[index] = max(var[index], np.mean(fluxes.weights[row] * sizes, dtype=float))
            skew[index] = max(skew[index], np.sqrt(sizes.mean() / var[index]) / 2)
            min_time[index] = self.errors.max_autocorrelation_time
        return self._test_means(statistic, names, series, var, skew, min_time), series

    def _test_means(
        self,
        statistic: ScoreStatistic,
        names: Sequence[str],
        series: np.ndarray,
        var: np.ndarray,
        skew: np.ndarray,
        min_time: np.ndarray | float,
    ) -> ScoreTestGroup:
        # A mean that is divided by its own standard error has twice the skewness.
        null = NullMoments(0.0, var, 2 * np.copysign(skew, series.mean(axis=(1, 2))))
        return run_mean_test(statistic, names, series, null, self.errors, min_time, self.bias)

    def _has_rare_events(self, row: int) -> bool:
        """Return whether few steps are accepted, or a discrete entry rarely leaves one value."""
        rare_count = self.fluxes.weights[row].sum(dtype=float)
        if self.is_discrete[row]:
            positions = self.fluxes.positions[row]
            rare_count = min(rare_count, np.count_nonzero(positions != np.median(positions)))
        elif self.fluxes.weights[row].mean() > 0.5:
            return False
        return bool(rare_count < _RARE_COUNT * self.errors.max_autocorrelation_time)

    def _test_pairs(self) -> tuple[list[ScoreTestGroup], int]:
        """Test each direction against a function of another entry, for the most deviant pairs."""
        fluxes, count = self.fluxes, len(self.scores)
        functions = _saturate_positions(fluxes.positions[:count])
        slopes = np.array([np.mean(1 - np.square(x / 3)) for x in functions])
        scores = fluxes.scores[:count].reshape(count, -1)
        norms = np.sqrt(np.einsum("st,st->s", scores, scores)) + 1e-20
        mean_weights = fluxes.weights[:count].mean(axis=(1, 2))

        def compute_deviations(rows: slice) -> np.ndarray:
            overlaps = sum(
                h.steps[:count][rows] @ h.projections[:count].T for h in self.directions.halves
            )
            sums = scores[rows] @ functions.reshape(count, -1).T
            sums += overlaps * (scores.shape[1] / 2 * np.outer(mean_weights[rows], slopes))
            return sums / norms[rows, None]

        groups = []
        first_rows, second_rows, pair_count = screen_pairs(compute_deviations, count, False)
        for first, second in zip(first_rows.tolist(), second_rows.tolist(), strict=True):
            shifts = fluxes.steps[[first]] / 2
            for half, h in zip(split_halves(shifts.shape[2]), self.directions.halves, strict=True):
                shifts[..., half] *= get_row(h.steps, first) @ get_row(h.projections, second)
            upper, lower = (
                _saturate_positions(fluxes.positions[second] + x) for x in (shifts, -shifts)
            )
            name = f"{self.directions.names[first]}, {self.directions.names[second]}"
            rows = slice(first, first + 1)
            groups.append(
                self._test_identities(ScoreStatistic.DEPENDENCE, [name], rows, upper, lower)[0]
            )
        return groups, pair_count


def _measure_moments(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the variance and the absolute skewness of each series."""
    deviations = series - series.mean(axis=(1, 2), dtype=float, keepdims=True)
    squares = deviations * deviations
    var = squares.mean(axis=(1, 2)) + 1e-20
    return var, np.abs((squares * deviations).mean(axis=(1, 2))) / var**1.5


def _measure_sensitivity(
    series: np.ndarray, errors: np.ndarray, scores: np.ndarray
) -> tuple[float, float]:
    """Return the response of the best test to an error in a mean, and to one in a variance.

    Multiplying the density by 1 + e h(x) changes the mean of a term by e times its covariance with
    h. For a mean, the least detectable h is taken from among the normal score and the steps at its
    quantiles. The responses are scaled to the standard errors of the first two tests.
    """
    series, scores = series.reshape(len(series), -1), scores.ravel() - scores.mean()
    if not scores.any():
        return max(errors[0], 1.0), 1.0
    series = (series - series.mean(axis=1, keepdims=True)) / errors[:, None]
    bins = np.searchsorted(_TILT_THRESHOLDS, scores)
    sums = np.cumsum([np.bincount(bins, row) for row in (scores, *series)], axis=1)[:, :-1]
    sums = np.column_stack([sums, [scores @ scores, *series @ scores]])
    sums = np.abs(sums[:, np.abs(sums[0]) > 1e-3 * sums[0, -1]])
    location = np.min(sums[1:].max(axis=0) / sums[0], initial=np.inf)
    squares = scores**2 - np.mean(scores**2)
    if not squares @ squares > 1e-9 * len(scores):  # two equally frequent values
        return max(location, _MIN_RESPONSE) * errors[0], 1.0
    spread = np.abs(series @ squares).max() / (squares @ squares)
    return max(location, _MIN_RESPONSE) * errors[0], max(spread, _MIN_RESPONSE) * errors[1]
