"""Matrix products and Cholesky factors accurate to about 29 digits, using float64 BLAS calls.

Each matrix is split into parts with so few significant bits that BLAS multiplies them without
rounding (Ozaki, Ogita, Oishi and Rump 2012, Numerical Algorithms 59).
"""

from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from conjucheck.analytic.distributions.covariance_factor import CovarianceFactor

# A linear combination of columns is treated as zero if its norm, relative to its largest term,
# is below this tolerance. The square is 1,000 times the rounding error of a Gram matrix.
RANK_TOLERANCE = 1e-13


@dataclass(frozen=True, eq=False)
class DoubleDouble:
    """The unevaluated sum high + low, where `low` is the rounding error of `high`."""

    high: np.ndarray
    low: np.ndarray

    @classmethod
    def from_float64(cls, values: np.ndarray) -> Self:
        return cls(values, np.zeros_like(values))

    @classmethod
    def from_sum(cls, first: np.ndarray, second: np.ndarray) -> Self:
        """Return the exact sum first + second, by Knuth's two-sum algorithm."""
        high = first + second
        rounded_second = high - first
        return cls(high, (first - (high - rounded_second)) + (second - rounded_second))

    def __add__(self, other: Self) -> Self:
        leading = self.from_sum(self.high, other.high)
        return self.from_sum(leading.high, leading.low + self.low + other.low)

    def __getitem__(self, index: tuple[slice, slice]) -> Self:
        return type(self)(self.high[index], self.low[index])

    def scale_by(self, powers_of_two: np.ndarray | float) -> Self:
        return type(self)(self.high * powers_of_two, self.low * powers_of_two)

    def compute_inner_products(self, other: np.ndarray | DoubleDouble) -> DoubleDouble:
        """Return self' other."""
        other = other if isinstance(other, DoubleDouble) else self.from_float64(other)
        product = compute_inner_products(self.high, other.high)
        low_order_terms = self.low.T @ other.high + self.high.T @ other.low
        return self.from_sum(product.high, product.low + low_order_terms)


def compute_inner_products(left: np.ndarray, right: np.ndarray) -> DoubleDouble:
    """Return left' right.

    The error of each entry is relative to the largest entries of the two columns multiplied.
    """
    bit_count = (53 - len(left).bit_length()) // 2
    top, middle, remainder = left_parts = _split_matrix(left, bit_count)
    if right is left:
        cross_terms, low_order_terms = top.T @ middle, (left - remainder / 2).T @ remainder
        leading = DoubleDouble.from_sum(top.T @ top, cross_terms + cross_terms.T)
        return DoubleDouble.from_sum(
            leading.high, leading.low + (low_order_terms + low_order_terms.T + middle.T @ middle)
        )
    top, middle, remainder = _split_matrix(right, bit_count)
    leading = DoubleDouble.from_sum(
        left_parts[0].T @ top, left_parts[0].T @ middle + left_parts[1].T @ top
    )
    low_order_terms = (
        left_parts[1].T @ middle + (left - left_parts[2]).T @ remainder + left_parts[2].T @ right
    )
    return DoubleDouble.from_sum(leading.high, leading.low + low_order_terms)


def _split_matrix(matrix: np.ndarray, bit_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split `matrix` into three summands; the first two have `bit_count` bits per column."""
    _, exponent = np.frexp(np.abs(matrix).max(axis=0, initial=0.0))
    # Adding and subtracting `shift` rounds to a multiple of its unit in the last place.
    shift = np.ldexp(1.5, exponent + 52 - bit_count)
    top = (matrix + shift) - shift
    remainder = matrix - top
    shift = np.ldexp(shift, -bit_count)
    middle = (remainder + shift) - shift
    return top, middle, remainder - middle


def compute_column_scales(gram: DoubleDouble) -> np.ndarray:
    """Return powers of two close to the column norms, so that division by them is exact."""
    column_norms = np.sqrt(np.abs(np.diag(gram.high)))
    return np.ldexp(1.0, np.frexp(np.where(column_norms > 0, column_norms, 1e-100))[1])


def compute_cholesky(gram: DoubleDouble) -> np.ndarray:
    """Return the upper Cholesky factor to full float64 precision.

    The row of a linearly dependent column is zero.
    """
    scales = compute_column_scales(gram)
    equilibrated_gram = gram.scale_by(1 / scales).scale_by(1 / scales[:, None])
    with suppress(np.linalg.LinAlgError):
        # The float64 factor usually needs only one refinement step, in whitened coordinates.
        upper = np.linalg.cholesky(equilibrated_gram.high, upper=True)
        whiten = CovarianceFactor(upper).whiten_vectors
        residual = equilibrated_gram + compute_inner_products(upper, upper).scale_by(-1)
        error = whiten(whiten(residual.high).T)
        if np.abs(error).max() < 1e-3:
            return np.linalg.cholesky(np.eye(len(scales)) + error, upper=True) @ upper * scales
    return _factorise_rows(equilibrated_gram).high * scales


def _factorise_rows(rows: DoubleDouble) -> DoubleDouble:
    """Return the leading rows of a Cholesky factor from those of the matrix, by block recursion."""
    row_count = len(rows.high)
    if row_count == 1:
        pivot = Fraction(rows.high[0, 0]) + Fraction(rows.low[0, 0])
        if pivot < RANK_TOLERANCE**2 / 4:
            return rows.scale_by(0.0)
        inverse_root = float(pivot) ** -0.5
        newton_step = inverse_root * float(1 - pivot * Fraction(inverse_root) ** 2) / 2
        multiplier = DoubleDouble(np.array([[inverse_root]]), np.array([[newton_step]]))
        return multiplier.compute_inner_products(rows)
    midpoint = row_count // 2
    top = _factorise_rows(rows[:midpoint, :])
    bottom = _factorise_rows(
        rows[midpoint:, midpoint:]
        + top[:, midpoint:row_count].compute_inner_products(top[:, midpoint:]).scale_by(-1)
    )
    zero_block = np.zeros((row_count - midpoint, midpoint))
    return DoubleDouble(
        np.block([[top.high], [zero_block, bottom.high]]),
        np.block([[top.low], [zero_block, bottom.low]]),
    )
