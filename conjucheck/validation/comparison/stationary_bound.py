"""Tests that hold under any autocorrelation, for chains whose ESS estimate is unreliable.

In a stationary chain every score is standard normal. By Jensen's inequality, the chain's mean of
f(score) is then smaller in convex order than f of one draw, and a sum over independent chains is
smaller than a sum of independent draws. For a log-concave sum, that bounds the tail probability
by e times the tail probability of chains that each repeat one draw.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from conjucheck.validation.comparison.score_statistics import ScoreStatistic
from conjucheck.validation.comparison.score_tests import ScoreSet

# Covers e, and the chi-squared distribution with one degree of freedom, which is not log-concave.
_TAIL_FACTOR = 3.0
_MAX_LENGTH = 1000

# Maps scores (coordinate, chain, draw) to conservative ones, given the independent chain count.
ScoreShrinker = Callable[[np.ndarray, int], np.ndarray]


@dataclass(frozen=True)
class StationaryBound:
    """The most significant test. `p_value` is Bonferroni-adjusted over all of them."""

    name: str
    statistic: ScoreStatistic
    p_value: float


def compute_stationary_bound(
    score_sets: Sequence[ScoreSet],
    *,
    are_chains_independent: bool,
    has_shared_start: bool,
    shrink_scores: ScoreShrinker,
) -> StationaryBound:
    candidates, test_count = [], 0
    for scores in score_sets:
        _, chain_count, length = scores.values.shape
        values = scores.values[..., :: -(-length // _MAX_LENGTH)]
        values = shrink_scores(values, chain_count if are_chains_independent else 1)
        inflation = 1 + 2 * scores.get_allowances()
        mean = values.mean(axis=(1, 2), dtype=float) / np.sqrt(inflation)
        mean_square = np.einsum("sct,sct->s", values, values) / values[0].size / inflation
        independent_counts = np.full(len(values), chain_count if are_chains_independent else 1)
        if has_shared_start:
            # A shared start is one draw, and explains the chains unless they moved further out.
            initial_magnitude = np.abs(values[..., 0]).mean(axis=1)
            independent_counts[np.sqrt(mean_square) < initial_magnitude + 0.5] = 1
        p_values = {
            ScoreStatistic.LOCATION: 2 * special.ndtr(-np.abs(mean) * np.sqrt(independent_counts)),
            ScoreStatistic.SPREAD: special.chdtrc(
                independent_counts, independent_counts * mean_square
            ),
        }
        for statistic, p in p_values.items():
            candidates.append((float(p.min()), statistic.value, scores.names[int(p.argmin())]))
            test_count += len(p)
    p_value, key, name = min(candidates)
    statistic = ScoreStatistic(key)
    return StationaryBound(name, statistic, min(1.0, _TAIL_FACTOR * test_count * p_value))
