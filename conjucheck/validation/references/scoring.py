"""Scores of new draws under a stored run's tabulated marginals, when either run may be rounded."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from conjucheck.validation.comparison.protocol import ScoredDraws
from conjucheck.validation.comparison.quantile_marginals import KNOT_SCORES
from conjucheck.validation.comparison.rounding import Grid
from conjucheck.validation.comparison.score_tests import ScoreSet
from conjucheck.validation.comparison.scoring import (
    MAX_ROUNDING_BIAS,
    is_rounding_material,
    measure_marginal_retention,
)
from conjucheck.validation.references.statistics import bound_residual_bias

if TYPE_CHECKING:
    from conjucheck.validation.references.stored_run import StoredRunDistribution

_MAX_TAIL_EXPONENT = 10.0
_OUTLIER_PROBABILITY = 1e-6  # that any draw is reported as an outlier, under the power-law tails


def score_stored_run_draws(
    distribution: StoredRunDistribution, table: np.ndarray, grid: Grid, rng: np.random.Generator
) -> ScoredDraws:
    """Return the marginal scores of the draw table `table`, which is rounded to `grid`."""
    marginals, names = distribution.quantile_marginals, distribution.row_names
    added_variances = np.zeros(len(table))
    result = ScoredDraws(added_variances=added_variances)
    scores, coarse_rows = np.empty(table.shape, np.float32), []
    for row, chains in enumerate(table):
        indices, is_count = np.array([row]), distribution.is_discrete[row]
        marginal, values = marginals.take(indices), chains.reshape(-1, 1)
        new_grid = grid.select_entries(indices)
        stored_grid = distribution.stored_grid.select_entries(indices)
        material_grids = [
            row_grid
            for row_grid in (new_grid, stored_grid)
            if is_rounding_material(marginal, row_grid, values.T)
        ]
        if material_grids and not is_count:
            retentions = [
                measure_marginal_retention(marginal, row_grid, row_grid.round_values(values).T, rng)
                for row_grid in material_grids
            ]
            if result.add_retention([names[row]], np.min(retentions, axis=0)).size:
                coarse_rows.append(row)
            # Dequantize values that are coarser than the recorded run, then round to its grid.
            is_coarser = new_grid.get_steps(values) > 1.5 * stored_grid.get_steps(values)
            if is_coarser.any() and material_grids[0] is new_grid:
                interval_scores = marginal.score_intervals(*new_grid.get_intervals(values), rng)
                values = np.where(is_coarser, marginal.invert_entry_scores(interval_scores), values)
                added_variances[row] = 2 * (1 - retentions[0][0, 0])
            values = stored_grid.round_values(values)
        scores[row] = marginal.compute_entry_scores(values, rng).reshape(chains.shape)
        knots, entry_grid = marginals.knots[row], grid.select_entries(row)
        if not is_count:
            _extrapolate_scores(knots, entry_grid, chains, scores[row])
        if (outlier := _find_outlier(knots, entry_grid, chains, table.size)) is not None:
            result.outlier = (
                f"a draw of {names[row]} is {outlier:g}, far outside the range of the reference"
            )
    biases = bound_residual_bias(distribution.reference.links, added_variances)
    if biases.max() > MAX_ROUNDING_BIAS:
        coarse_rows.append(int(added_variances.argmax()))
    for row in coarse_rows[:1]:
        coarse_grid = grid if added_variances[row] else distribution.stored_grid
        result.rounding_problems.append(
            f"the draws of {names[row]} are {coarse_grid.describe_entry(row, table[row])}: "
            "this rounding is too coarse to test"
        )
    result.score_sets.append(ScoreSet(names, scores))
    return result


def _find_outlier(
    knots: np.ndarray, grid: Grid, values: np.ndarray, value_count: int
) -> float | None:
    """Return a value that is improbable among `value_count`, under the extrapolated tails.

    An outlier does not prove an error: the recorded run may have missed a rare mode.
    """
    extremes, scores = np.array([values.min(), values.max()]), np.zeros(2)
    _extrapolate_scores(knots, grid, extremes, scores)
    limit = KNOT_SCORES[-1] - special.ndtri(_OUTLIER_PROBABILITY / value_count)
    return float(extremes[np.abs(scores).argmax()]) if np.abs(scores).max() > limit else None


def _extrapolate_scores(
    knots: np.ndarray, grid: Grid, values: np.ndarray, scores: np.ndarray
) -> None:
    """Rescore the `values` beyond the outer `knots` as +-(8 + the score in a power-law tail).

    The tail passes through the quantiles at scores 2 and 3. The two-sample statistics are
    unaffected, because they clip the scores at 4.
    """
    if knots[0] <= values.min() and values.max() <= knots[-1]:
        return
    median = knots[len(knots) // 2]
    lower, upper = grid.get_intervals(values)
    for sign, bounds in ((-1, upper), (1, lower)):
        quantiles = np.interp(sign * np.array([2, 3, 8]), KNOT_SCORES, knots)
        distance_at_2, distance_at_3, outer_distance = sign * (quantiles - median)
        distances = sign * (bounds - median)
        if not 0 < distance_at_2 < distance_at_3:
            continue
        exponent = np.log(special.ndtr(-2) / special.ndtr(-3)) / np.log(
            distance_at_3 / distance_at_2
        )
        is_extrapolated = distances > outer_distance
        log_ratios = np.log(distances[is_extrapolated] / distance_at_3)
        log_tail = special.log_ndtr(-3) - min(exponent, _MAX_TAIL_EXPONENT) * log_ratios
        scores[is_extrapolated] = sign * (
            KNOT_SCORES[-1] - special.ndtri_exp(np.maximum(log_tail, -400))
        )
