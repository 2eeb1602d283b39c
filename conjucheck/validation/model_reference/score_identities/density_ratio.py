"""A test for draws of negligible density, which holds under any autocorrelation.

For a fixed shift s, the mean of p(x + s) / p(x) is at most 1 under p. So is any average of such
ratios over draws and shifts, and their product over independent chains: it is an e-value, and
Markov's inequality bounds the probability that it is large.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from conjucheck.backends.density import UnconstrainedDensity
from conjucheck.validation.comparison.score_statistics import ScoreStatistic
from conjucheck.validation.comparison.score_tests import (
    MAX_SCORE,
    ScoreTestGroup,
    create_exact_tests,
)
from conjucheck.validation.model_reference.model_draws import ModelDraws

# The average is over shifts of one coordinate by +-2^k, for |k| up to this limit.
_MAX_EXPONENT = 63
_CANDIDATE_COUNT, _TESTED_COLUMN_COUNT, _MAX_CHAIN_COUNT = 100, 4, 8


@np.errstate(all="ignore")
def run_density_ratio_test(
    density: UnconstrainedDensity,
    draws: ModelDraws,
    scales: np.ndarray,
    coordinate_names: Sequence[str],
    are_chains_independent: bool,
) -> ScoreTestGroup:
    """Bound the e-value from below, by its terms at the least probable draw of each chain."""
    values = draws.log_densities.reshape(draws.chain_count if are_chains_independent else 1, -1)
    rows = (values.argmin(axis=1) + values.shape[1] * np.arange(len(values)))[:_MAX_CHAIN_COUNT]
    vectors, size = draws.vectors[rows], len(scales)

    def compute_log_products(columns: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the larger of the product over chains and the largest single ratio."""
        indices = np.repeat(np.arange(len(rows)), len(steps))
        shifted_values = density.compute_shifted_density(
            vectors, indices, np.tile(columns, len(rows)), np.tile(steps, len(rows))
        )
        log_ratios = np.fmax(shifted_values - draws.log_densities[rows][indices], -np.inf)
        log_ratios = log_ratios.reshape(len(rows), -1) - np.log(values.shape[1])
        return np.maximum(log_ratios.sum(axis=0), log_ratios.max(axis=0) - np.log(len(values)))

    exponents = np.rint(np.log2(scales))
    exponents = np.where(density.is_discrete, np.maximum(exponents, 0), exponents)
    # Candidates lie far from the other draws, or far from the initial point.
    distances = (
        np.abs(vectors - draws.vectors.mean(axis=0)) / scales,
        np.abs(vectors - density.origin),
    )
    columns = np.union1d(*(np.argsort(-x.max(axis=0))[:_CANDIDATE_COUNT] for x in distances))
    # Long trial steps find a coordinate that has drifted far into a flat tail.
    trial_steps = np.outer([1, -1, 16, -16], 2 ** exponents[columns])
    gains = compute_log_products(np.tile(columns, 4), trial_steps.ravel()).reshape(4, -1)
    columns = columns[np.argsort(-gains.max(axis=0))[:_TESTED_COLUMN_COUNT]]
    steps = np.multiply.outer(
        [1, -1],
        2.0 ** np.clip(exponents[columns, None] + np.arange(-1, 12), -_MAX_EXPONENT, _MAX_EXPONENT),
    )
    columns = np.broadcast_to(columns[:, None], steps.shape).ravel()
    log_products = compute_log_products(columns, steps.ravel())
    log_e_value = log_products.max() - np.log(4 * size * (2 * _MAX_EXPONENT + 1))
    z = min(-special.ndtri_exp(min(-log_e_value, 0) - np.log(2)), MAX_SCORE)
    name = coordinate_names[columns[log_products.argmax()]]
    estimate = np.array([max(log_e_value, 0.0)])
    return create_exact_tests(ScoreStatistic.DENSITY_RATIO, [name], 0.0, estimate, np.array([z]))
