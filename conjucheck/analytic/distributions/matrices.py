"""Linear algebra for the multivariate distributions, mostly on batches of small matrices."""

import numpy as np
from scipy import linalg


def compute_cholesky_factors(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower Cholesky factors of a batch, and a mask of its positive definite matrices.

    A matrix that is not positive definite gets the identity as its factor. NumPy would instead
    raise an error for the entire batch.
    """
    factor = np.zeros(x.shape)
    with np.errstate(all="ignore"):
        for j in range(x.shape[-1]):
            partial_sum = np.einsum("...ik,...k->...i", factor[..., j:, :j], factor[..., j, :j])
            column = x[..., j:, j] - partial_sum
            factor[..., j:, j] = column / np.sqrt(column[..., :1])
    is_positive_definite = np.asarray(np.isfinite(factor).all(axis=(-2, -1)))
    return np.where(
        is_positive_definite[..., None, None], factor, np.eye(x.shape[-1])
    ), is_positive_definite


def solve_lower_triangular(factor: np.ndarray, right_hand_side: np.ndarray) -> np.ndarray:
    """Return factor^-1 right_hand_side, by forward substitution vectorized over the batch."""
    batch_shape = np.broadcast_shapes(factor.shape[:-2], right_hand_side.shape[:-2])
    solution = np.zeros(batch_shape + right_hand_side.shape[-2:])
    for i in range(factor.shape[-1]):
        partial_sum = np.einsum("...k,...kj->...j", factor[..., i, :i], solution[..., :i, :])
        solution[..., i, :] = (right_hand_side[..., i, :] - partial_sum) / factor[..., i, i, None]
    return solution


def compute_log_diagonal(factor: np.ndarray) -> np.ndarray:
    return np.log(np.diagonal(factor, axis1=-2, axis2=-1))


def compute_squared_norm(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", vectors, vectors)


def replace_diagonal(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    return np.where(np.eye(len(matrix), dtype=bool), diagonal, matrix)


def join_uncorrelated_covariances(
    first_cov: np.ndarray, second_cov: np.ndarray, has_cross_covariance: bool
) -> np.ndarray:
    """Return the joint covariance of location parameters and scale parameters.

    By symmetry, the cross-covariance is zero if it exists. Otherwise it is NaN.
    """
    cov = linalg.block_diag(first_cov, second_cov)
    if not has_cross_covariance:
        cov[: len(first_cov), len(first_cov) :] = cov[len(first_cov) :, : len(first_cov)] = np.nan
    return cov
