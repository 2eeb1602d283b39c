"""Dependence between draws that R-hat and ESS do not detect. Axes are (entry, chain, draw)."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from conjucheck.validation.comparison.mean_estimation import estimate_means, pool_chains

_INSPECTED_ENTRY_COUNT = 8
# The length, in state changes, of a repeated sequence that chance does not explain.
_SHORT_WINDOW, _LONG_WINDOW = 16, 256
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# A value with more copies than this is a point mass, and not a resampled draw.
_MAX_RESAMPLING_MULTIPLICITY = 20


@dataclass(frozen=True)
class Duplication:
    """`multiplicity` is the mean number of copies of a draw, and bounds the variance inflation."""

    multiplicity: float = 1.0
    description: str | None = None  # None if inflating the variance is a sufficient correction


def find_duplication(values: np.ndarray, is_rounded: np.ndarray) -> Duplication:
    """Find copied draws. `is_rounded` marks the entries whose values also recur by chance."""
    indices = _select_entries(len(values), _INSPECTED_ENTRY_COUNT)
    duplications = [_find_entry_duplication(values[index], is_rounded[index]) for index in indices]
    return max(
        duplications,
        key=lambda duplication: (duplication.description is not None, duplication.multiplicity),
    )


def _select_entries(entry_count: int, limit: int) -> np.ndarray:
    return np.linspace(0, entry_count - 1, min(entry_count, limit)).astype(int)


def _find_entry_duplication(chains: np.ndarray, is_rounded: bool) -> Duplication:
    # A rejected proposal repeats the state, so consecutive repeats count as one.
    is_new = np.ones(chains.shape, bool)
    np.not_equal(chains[:, 1:], chains[:, :-1], out=is_new[:, 1:])
    states = chains[is_new]
    sorted_states = np.sort(states)
    distinct_count = 1 + np.count_nonzero(sorted_states[1:] != sorted_states[:-1])
    if distinct_count > 0.99 * len(states):
        return Duplication()
    run_starts = np.flatnonzero(is_new)
    run_lengths = np.diff(run_starts, append=chains.size)
    window = _SHORT_WINDOW
    if distinct_count < len(states) / 4:
        # The ratio of these is the probability that two matching windows continue to match.
        state_multiplicity, pair_multiplicity = (
            _get_multiplicity(_hash_windows(states, run_lengths, k)) for k in (1, 2)
        )
        length = np.log(1e6 * len(states) ** 2) / max(
            np.log(state_multiplicity / pair_multiplicity), 1e-9
        )
        length = min(length, len(states) // (2 * len(chains)))
        window = int(np.clip(length, _SHORT_WINDOW, _LONG_WINDOW))
    hashes = _hash_windows(states, run_lengths, window)
    chain_indices = run_starts // chains.shape[1]
    is_within_chain = chain_indices[window - 1 :] == chain_indices[: len(hashes)]
    hashes, chain_indices = hashes[is_within_chain], chain_indices[: len(hashes)][is_within_chain]
    if (multiplicity := _get_multiplicity(hashes)) > 1.02:
        within_chain_multiplicity = _get_multiplicity(hashes + chain_indices.astype(np.uint64))
        cause = "the chains are copies of each other, or overlap"
        if within_chain_multiplicity > 1.02:
            cause = "a chain repeats a copy of its own earlier draws"
        return Duplication(multiplicity, f"{cause} (each draw occurs {multiplicity:.3g} times)")
    if is_rounded:
        return Duplication()
    # Values that underflow, or saturate at a bound, recur by chance.
    multiplicity = _get_multiplicity(
        states[np.abs(states - np.rint(states)) > 1e-9], _MAX_RESAMPLING_MULTIPLICITY
    )
    cause = f"the draws are resampled copies (each draw occurs {multiplicity:.3g} times)"
    return Duplication(multiplicity, cause if multiplicity > 1.5 else None)


def _hash_windows(states: np.ndarray, run_lengths: np.ndarray, window: int) -> np.ndarray:
    """Return a polynomial hash, modulo 2^64, of each `window` consecutive (state, run length)."""
    hashes = states.astype(float).view(np.uint64)
    for addend in (np.uint64(0), run_lengths.astype(np.uint64), np.uint64(0)):
        hashes = ((hashes ^ (hashes >> np.uint64(32))) + addend) * _HASH_MULTIPLIER
    if len(hashes) < window:
        return hashes[:0]
    # Each window's sum is scaled by a power of the multiplier, which the inverse powers cancel.
    inverse = np.uint64(pow(int(_HASH_MULTIPLIER), -1, 2**64))
    powers = np.cumprod(np.full(len(hashes), _HASH_MULTIPLIER))
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(hashes * powers)])
    return (sums[window:] - sums[:-window]) * np.cumprod(np.full(len(sums) - window, inverse))


def _get_multiplicity(values: np.ndarray, limit: float = np.inf) -> float:
    """Return the mean number of copies of a value, counting one for those with over `limit`."""
    counts = np.unique(values, return_counts=True)[1].astype(float)
    return (
        float(np.average(np.where(counts > limit, 1, counts), weights=counts))
        if len(counts)
        else 1.0
    )


def has_correlated_chains(scores: np.ndarray) -> bool:
    """Return whether the mean over chains varies more than independent chains allow."""
    if scores.shape[1] == 1:
        return False
    clipped_scores = np.clip(scores[_select_entries(len(scores), 4)], -4, 4)
    series = np.concatenate([clipped_scores, clipped_scores * clipped_scores])
    separate_estimates, pooled_estimates = (
        estimate_means(series),
        estimate_means(pool_chains(series)),
    )
    limit = special.fdtri(
        pooled_estimates.degrees_of_freedom, separate_estimates.degrees_of_freedom, 1 - 1e-3
    )
    return bool((pooled_estimates.variance > limit * separate_estimates.variance).any())


def has_shared_start(values: np.ndarray) -> bool:
    """Return whether the chains start much closer together than they end."""
    initial_range, final_range = np.ptp(values[..., 0], axis=1), np.ptp(values[..., -1], axis=1)
    return bool(np.mean(initial_range <= 0.2 * final_range) >= 0.5)
