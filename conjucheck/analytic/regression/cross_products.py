"""The sufficient statistic of every linear model: the Gram matrix of [design, targets].

Forming it squares the condition number, so it is stored in double-double precision. Batches then
merge by addition, and one pass over the data is as accurate as QR with iterative refinement.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from conjucheck.analytic.distributions.covariance_factor import CovarianceFactor
from conjucheck.analytic.regression.compensated import (
    RANK_TOLERANCE,
    DoubleDouble,
    compute_cholesky,
    compute_column_scales,
    compute_inner_products,
)

# Returns the design matrix and the target matrix for a slice of the rows.
RowReader = Callable[[slice], tuple[np.ndarray, np.ndarray]]

EPSILON = float(np.finfo(float).eps)
_BLOCK_ROWS = 4096
_PILOT_ROWS = 512
# Uncompensated float64 products are used if they lose fewer than 5 of their 16 digits.
_MAX_ERROR_AMPLIFICATION = 1e5
_MAX_REFINEMENT_STEPS = 8


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """The solution W that minimises (T - X W)'(T - X W)."""

    coefficients: np.ndarray  # W, of shape (column_count, output_count)
    factor: CovarianceFactor  # the factor of (X'X)^-1
    scatter: np.ndarray  # the minimum, of shape (output_count, output_count)


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """[X T]'[X T] for `observation_count` rows, where X has `column_count` columns."""

    gram: DoubleDouble
    column_count: int
    observation_count: int = 0
    # The log determinant of the relative noise precision that was used to weight the rows.
    noise_log_precision: float = 0.0

    @classmethod
    def from_rows(cls, read_rows: RowReader, observation_count: int) -> Self:
        """Accumulate the rows in blocks. A NaN or infinite input propagates to the result."""
        design, targets = read_rows(
            slice(0, observation_count, max(observation_count // _PILOT_ROWS, 1))
        )
        column_count, size = design.shape[1], design.shape[1] + targets.shape[1]
        blocks = [
            slice(start, start + _BLOCK_ROWS) for start in range(0, observation_count, _BLOCK_ROWS)
        ]
        with np.errstate(all="ignore"):
            gram = (
                _compute_float64_gram(read_rows, blocks, design, targets)
                if len(blocks) > 1
                else None
            )
            if gram is None:
                gram = DoubleDouble.from_float64(np.zeros((size, size)))
                for block in blocks:
                    # Column-major order makes the error-free splitting faster.
                    augmented_rows = np.asfortranarray(np.hstack(read_rows(block)))
                    gram += compute_inner_products(augmented_rows, augmented_rows)
        return cls(gram, column_count, observation_count)

    @classmethod
    def from_prior(cls, mean: np.ndarray, factor: CovarianceFactor) -> Self:
        """Return the pseudo-observations that add (W - mean)' cov^-1 (W - mean) to the scatter."""
        mean = mean.reshape(len(factor), -1)
        augmented_rows = np.hstack([factor.precision_rows, np.zeros_like(mean)])
        return cls(
            _uncentre_gram(compute_inner_products(augmented_rows, augmented_rows), mean),
            len(factor),
        )

    def __add__(self, other: Self) -> Self:
        return replace(
            self,
            gram=self.gram + other.gram,
            observation_count=self.observation_count + other.observation_count,
            noise_log_precision=self.noise_log_precision + other.noise_log_precision,
        )

    @property
    def output_count(self) -> int:
        return len(self.column_norms) - self.column_count

    @cached_property
    def column_norms(self) -> np.ndarray:
        """The Euclidean norm of each column of [X T]."""
        return np.sqrt(np.abs(np.diag(self.gram.high)))

    @cached_property
    def upper(self) -> np.ndarray:
        """The factor R of the QR factorisation of X."""
        return compute_cholesky(self.gram[: self.column_count, : self.column_count])

    @cached_property
    def dependent_columns(self) -> list[int]:
        """The indices of the first linearly dependent set of columns of X; empty at full rank.

        The last of these columns is a linear combination of the others.
        """
        column_norms = self.column_norms[: self.column_count]
        upper = self.upper / np.where(column_norms > 0, column_norms, 1.0)
        pivots = np.diag(upper)
        # Column j of `weights` combines columns 0 to j of X into a vector of norm `pivots[j]`.
        weights = solve_triangular(
            upper / np.where(pivots > 0, pivots, 1.0)[:, None],
            np.eye(len(upper)),
            unit_diagonal=True,
        )
        dependent_indices = np.flatnonzero(pivots <= RANK_TOLERANCE * np.abs(weights).max(axis=0))
        if not dependent_indices.size:
            return []
        return np.flatnonzero(np.abs(weights[:, dependent_indices[0]]) > 1e-7).tolist()

    def solve_least_squares(self) -> LeastSquares:
        """Solve to full float64 precision by iterative refinement. X must have full rank."""
        size, factor = self.column_count, CovarianceFactor(self.upper, is_precision=True)
        scales = compute_column_scales(self.gram)[:, None]
        equilibrated_gram = self.gram.scale_by(1 / scales)
        # The residual is [X T] @ residual_weights.
        residual_weights = np.vstack(
            [np.zeros((size, self.output_count)), np.eye(self.output_count)]
        )
        for remaining_steps in reversed(range(_MAX_REFINEMENT_STEPS)):
            products = equilibrated_gram.compute_inner_products(residual_weights * scales)
            step = cho_solve((self.upper, False), products.high[:size], check_finite=False)
            has_converged = np.all(np.abs(step) <= EPSILON * np.abs(residual_weights[:size]))
            if has_converged or not remaining_steps:
                break
            residual_weights[:size] -= step
        scatter = (
            products.scale_by(1 / scales).compute_inner_products(residual_weights * scales).high
        )
        # The coefficients were rounded, so the exact minimum is slightly smaller.
        scatter = scatter - step.T @ products.high[:size]
        return LeastSquares(step - residual_weights[:size], factor, (scatter + scatter.T) / 2)


def _uncentre_gram(gram: DoubleDouble, coefficients: np.ndarray) -> DoubleDouble:
    """Return the Gram matrix of [X, T] from that of [X, T - X coefficients]."""
    scales = compute_column_scales(gram)[:, None]
    shear = np.eye(len(scales))
    shear[: len(coefficients), len(coefficients) :] = coefficients
    partial_product = gram.scale_by(1 / scales).compute_inner_products(shear * scales)
    return partial_product.scale_by(1 / scales).compute_inner_products(shear * scales)


def _compute_float64_gram(
    read_rows: RowReader, blocks: list[slice], pilot_design: np.ndarray, pilot_targets: np.ndarray
) -> DoubleDouble | None:
    """Return the Gram matrix from float64 products, or None if they lose too many digits.

    The targets are centred on a fit to the pilot rows, so that small residuals cause no
    cancellation.
    """
    gram, target_products = pilot_design.T @ pilot_design, pilot_design.T @ pilot_targets
    if not (np.isfinite(gram).all() and np.isfinite(target_products).all()):
        return None
    column_norms = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1.0))[:, None]
    regularised_gram = gram / column_norms / column_norms.T + 1e-10 * np.eye(len(gram))
    pilot_fit = np.linalg.solve(regularised_gram, target_products / column_norms) / column_norms

    gram, target_products = np.zeros_like(gram), np.zeros_like(target_products)
    scatter = np.zeros((pilot_fit.shape[1],) * 2)
    for block in blocks:
        design, targets = read_rows(block)
        gram += design.T @ design
        residuals = targets - design @ pilot_fit
        target_products += design.T @ residuals
        scatter += residuals.T @ residuals
    augmented_gram = np.block([[gram, target_products], [target_products.T, scatter]])

    column_norms = np.sqrt(np.diag(augmented_gram))
    equilibrated_gram = augmented_gram / column_norms / column_norms[:, None]
    if not np.isfinite(equilibrated_gram).all():
        return None
    eigenvalues = np.linalg.eigvalsh(equilibrated_gram)
    fitted_norm_bounds = column_norms[: len(pilot_fit)] @ np.abs(pilot_fit)
    if eigenvalues[-1] > _MAX_ERROR_AMPLIFICATION * eigenvalues[0]:
        return None
    if np.any(fitted_norm_bounds > _MAX_ERROR_AMPLIFICATION * column_norms[len(pilot_fit) :]):
        return None
    return _uncentre_gram(DoubleDouble.from_float64(augmented_gram), pilot_fit)
