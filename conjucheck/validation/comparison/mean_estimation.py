"""Means of autocorrelated series, with Monte Carlo errors. Axes are (series, chain, draw)."""

from dataclasses import dataclass

import numpy as np

_BLOCK_COUNT, _FINE_BLOCK_COUNT = 1024, 8192  # over all chains


@dataclass(frozen=True)
class MeanEstimates:
    mean: np.ndarray
    variance: np.ndarray  # of the mean
    degrees_of_freedom: np.ndarray  # of `variance`

    @property
    def standard_error(self) -> np.ndarray:
        return np.sqrt(self.variance)


def sum_lagged_products(series: np.ndarray, lag: int) -> np.ndarray:
    """Sum over chains and draws without BLAS, whose last digit depends on its thread count."""
    return np.einsum("sct,sct->s", series[..., lag:], series[..., : series.shape[2] - lag])


def estimate_means(
    series: np.ndarray, block_count: int = _BLOCK_COUNT, *, is_monotone: bool = False
) -> MeanEstimates:
    """Estimate means by Geyer's (1992) initial positive sequence on short blocks of draws.

    Block means make this fast for thousands of series, and stable for rare events. Deviations are
    taken from the mean of all chains, so chains that disagree increase the error. `is_monotone`
    selects the initial monotone sequence.
    """
    _, chain_count, length = series.shape
    block_length = max(1, chain_count * length // block_count)
    block_length = min(block_length, max(1, length // 8))
    blocks_per_chain = length // block_length
    blocked_series = series[..., : blocks_per_chain * block_length].reshape(
        len(series), chain_count, blocks_per_chain, block_length
    )
    dtype = np.float64 if series.dtype == np.float64 else np.float32
    blocks = (
        blocked_series.astype(dtype, copy=False)
        @ np.ones(block_length, dtype)
        / dtype(block_length)
    )
    block_mean = blocks.mean(axis=(1, 2), dtype=float)
    remainder_sum = series[..., blocks_per_chain * block_length :].sum(axis=(1, 2), dtype=float)
    mean = (block_mean * chain_count * blocks_per_chain * block_length + remainder_sum) / (
        chain_count * length
    )
    blocks -= block_mean[:, None, None].astype(dtype)

    def compute_autocovariance(rows: np.ndarray, lag: int) -> np.ndarray:
        return sum_lagged_products(rows, lag) / (chain_count * blocks_per_chain)

    block_variance = compute_autocovariance(blocks, 0).astype(float)
    long_run_variance = block_variance + 2 * compute_autocovariance(blocks, 1)
    previous_pair_sum = (long_run_variance + block_variance) / 2
    window_length = np.full(len(series), 3.0)
    active_rows = np.arange(len(series))
    for lag in range(2, blocks_per_chain - 1, 2):
        pair_sum = compute_autocovariance(blocks, lag) + compute_autocovariance(blocks, lag + 1)
        mask = pair_sum > 0
        blocks, active_rows, pair_sum = blocks[mask], active_rows[mask], pair_sum[mask]
        if not active_rows.size:
            break
        if is_monotone:
            pair_sum = previous_pair_sum[active_rows] = np.clip(
                previous_pair_sum[active_rows], 0, pair_sum
            )
        long_run_variance[active_rows] += 2 * pair_sum
        window_length[active_rows] += 4
    # Antithetic draws can reduce the sum to zero by chance.
    variance = np.maximum(long_run_variance, block_variance / 4) / (chain_count * blocks_per_chain)
    return MeanEstimates(
        mean, variance, np.maximum(chain_count * blocks_per_chain / window_length, 2.0)
    )


def estimate_many_means(series: np.ndarray) -> MeanEstimates:
    """Estimate means with more degrees of freedom, for the largest error of hundreds of series.

    Among so many, some positive sequence continues by chance until few degrees of freedom remain.
    Shorter blocks retain more. Longer ones still apply where they show a slow component.
    """
    coarse_estimates = estimate_means(series, is_monotone=True)
    fine_estimates = estimate_means(series, _FINE_BLOCK_COUNT)
    # A slow component common to most series may be too weak to detect in any single one.
    tolerance = 1.05 + 0.6 / np.sqrt(len(series))
    if np.mean(coarse_estimates.variance > tolerance * fine_estimates.variance) > 0.5:
        return estimate_means(series)
    return _combine_estimates(fine_estimates, coarse_estimates)


def _combine_estimates(
    precise_estimates: MeanEstimates, noisy_estimates: MeanEstimates
) -> MeanEstimates:
    """Return the larger variance, with the noisy degrees of freedom only where that dominates."""
    degrees_of_freedom = np.where(
        noisy_estimates.variance > 2 * precise_estimates.variance,
        noisy_estimates.degrees_of_freedom,
        precise_estimates.degrees_of_freedom,
    )
    return MeanEstimates(
        precise_estimates.mean,
        np.maximum(precise_estimates.variance, noisy_estimates.variance),
        degrees_of_freedom,
    )


def pool_chains(series: np.ndarray) -> np.ndarray:
    """Return the mean over chains as one chain, whose error includes any cross-correlation."""
    return series.mean(axis=1, keepdims=True, dtype=np.result_type(series.dtype, np.float32))


def estimate_dependent_chain_means(series: np.ndarray) -> MeanEstimates:
    """Estimate means with the larger of the per-chain variance and that of the pooled chain."""
    return _combine_estimates(estimate_means(series), estimate_means(pool_chains(series)))


def estimate_moments(series: np.ndarray) -> np.ndarray:
    """Return four rows: each series' mean, sd, Monte Carlo error of the sd, and kurtosis."""
    mean = series.mean(axis=(1, 2))
    squares = np.square(series - mean[:, None, None])
    var = estimate_means(squares)
    sd, kurtosis = np.sqrt(var.mean), sum_lagged_products(squares, 0) / series[0].size / var.mean**2
    return np.array([mean, sd, var.standard_error / (2 * sd), kurtosis])


def compute_quantiles(values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the nearest order statistics. A full sort is several times faster than a partition."""
    sorted_values = np.sort(values, axis=None)
    return sorted_values[np.rint(probabilities * (sorted_values.size - 1)).astype(int)]
