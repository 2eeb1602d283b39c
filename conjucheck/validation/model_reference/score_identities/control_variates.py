"""Combinations of score identities that imitate each entry's normal score and its square.

In a funnel or on a curved ridge, no fixed direction follows the posterior, and the terms of each
identity are mostly noise. Least squares over all linear vector fields finds the fields that do,
as for zero-variance control variates (Mira, Solgi and Imparato 2013).
"""

import numpy as np

from conjucheck.validation.model_reference.score_identities.directions import split_halves

MAX_SIZE = 20
_MIN_DRAWS_PER_FEATURE, _MAX_FIT_COUNT = 10, 10_000
_CHUNK_LENGTH = 4096


def _build_features(positions: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Return the terms g[j] and x[k] g[j] + (j == k) for each draw. Each has mean zero."""
    count, size = positions.shape
    products = positions[:, :, None] * gradients[:, None] + np.eye(size)
    return np.hstack([gradients, products.reshape(count, size * size)])


def combine_identities(
    positions: np.ndarray, gradients: np.ndarray, scores: np.ndarray
) -> np.ndarray | None:
    """Return series with axes (power, row, chain, draw), or None if the draws are too few.

    `positions` and `gradients` have axes (chain, draw, coordinate). Each half of the draws uses
    coefficients from the other half, so that its terms have mean zero.
    """
    chain_count, length, size = positions.shape
    if chain_count * length < 2 * _MIN_DRAWS_PER_FEATURE * size * (size + 1):
        return None
    if not np.isfinite(gradients).all():
        return None
    targets = np.moveaxis(np.concatenate([scores, scores**2]), 0, -1)
    series, halves = np.empty(targets.shape, np.float32), split_halves(length)
    step = 1 + chain_count * length // (2 * _MAX_FIT_COUNT)
    for half, other_half in zip(halves, halves[::-1], strict=True):
        x, g, y = (
            a[:, other_half][:, ::step].reshape(-1, a.shape[2])
            for a in (positions, gradients, targets)
        )
        features = _build_features(x, g)
        features -= features.mean(axis=0)
        norms = np.linalg.norm(features, axis=0) + 1e-300
        coefficients = (
            np.linalg.lstsq(features / norms, y - y.mean(axis=0), rcond=1e-10)[0] / norms[:, None]
        )
        start, stop, _ = half.indices(length)
        for chain in range(chain_count):
            for offset in range(start, stop, _CHUNK_LENGTH):
                index = chain, slice(offset, min(offset + _CHUNK_LENGTH, stop))
                series[index] = _build_features(positions[index], gradients[index]) @ coefficients
    return np.moveaxis(series, -1, 0).reshape(2, *scores.shape)
