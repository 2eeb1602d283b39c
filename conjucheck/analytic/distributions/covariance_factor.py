"""A covariance matrix represented by a triangular factor.

The condition number of the factor is the square root of that of the matrix, so operations on it
lose half as many digits.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from conjucheck.analytic import inputs

# Dataclass field defaults for a distribution with a `factor` attribute. COVARIANCE_FIELD computes
# the matrix lazily. SOURCE_FACTOR_FIELD is not a parameter: it makes `dataclasses.replace` pass the
# existing factor to the constructor, for `convert_to_factor`.
COVARIANCE_FIELD: Any = property(lambda self: self.factor.cov)
SOURCE_FACTOR_FIELD: Any = property(lambda self: self.factor)


@dataclass(frozen=True, eq=False)
class CovarianceFactor:
    """A factorization cov = C C' by an upper triangular matrix U, `upper_triangle`.

    If `is_precision`, U'U is the precision and C = U^-1. Otherwise U'U is the covariance and
    C = U'. The methods multiply each vector along the last axis of their argument.
    """

    upper_triangle: np.ndarray
    is_precision: bool = False

    @classmethod
    def from_covariance(cls, name: str, cov: ArrayLike, size: int | None = None) -> Self:
        return cls(inputs.compute_cholesky_factor(name, cov, size).T)

    @classmethod
    def from_precision(cls, name: str, precision: ArrayLike, size: int | None = None) -> Self:
        return cls(inputs.compute_cholesky_factor(name, precision, size).T, is_precision=True)

    @classmethod
    def from_gram_root(cls, rows: np.ndarray, is_precision: bool = False) -> Self:
        """Factorize the Gram matrix of `rows`: the precision if `is_precision`, else cov."""
        return cls(compute_triangular_factor(rows), is_precision)

    def __len__(self) -> int:
        return len(self.upper_triangle)

    def scale_sd(self, sd: float) -> Self:
        """Return the factor of sd^2 cov."""
        return type(self)(
            self.upper_triangle / sd if self.is_precision else self.upper_triangle * sd,
            self.is_precision,
        )

    def whiten_vectors(self, x: np.ndarray) -> np.ndarray:
        """Return C^-1 x, whose covariance is the identity."""
        return x @ self.upper_triangle.T if self.is_precision else self._solve_system(x, "T")

    def colour_vectors(self, z: np.ndarray) -> np.ndarray:
        """Return C z. This is the inverse of `whiten_vectors`."""
        return self._solve_system(z, "N") if self.is_precision else z @ self.upper_triangle

    def compute_loadings(self, rows: np.ndarray) -> np.ndarray:
        """Return C' a for each row a. The inner product of C' a and C' b is Cov(a'x, b'x)."""
        return self._solve_system(rows, "T") if self.is_precision else rows @ self.upper_triangle.T

    @cached_property
    def log_det(self) -> float:
        """The log determinant of the covariance."""
        return float((-2 if self.is_precision else 2) * np.log(np.diag(self.upper_triangle)).sum())

    @cached_property
    def precision_rows(self) -> np.ndarray:
        """C^-1, whose Gram matrix is the precision."""
        return self.whiten_vectors(np.eye(len(self))).T

    @cached_property
    def cov(self) -> np.ndarray:
        loadings = self.compute_loadings(np.eye(len(self)))
        return loadings @ loadings.T

    @cached_property
    def precision(self) -> np.ndarray:
        return self.precision_rows.T @ self.precision_rows

    def _solve_system(self, x: np.ndarray, trans: str) -> np.ndarray:
        columns = x.reshape(-1, len(self)).T
        solution = solve_triangular(self.upper_triangle, columns, trans=trans, check_finite=False)
        return solution.T.reshape(x.shape)


def compute_triangular_factor(rows: np.ndarray) -> np.ndarray:
    """Return the square upper triangular R with diagonal >= 0 such that R'R = rows' rows."""
    column_count = rows.shape[1]
    upper_triangle = np.zeros((column_count, column_count))
    upper_triangle[: len(rows)] = np.linalg.qr(rows, mode="r")
    return upper_triangle * np.where(np.diag(upper_triangle) < 0, -1.0, 1.0)[:, None]


def convert_to_factor(
    name: str,
    matrix: ArrayLike | CovarianceFactor,
    size: int,
    source_factor: CovarianceFactor | None,
) -> CovarianceFactor:
    """Return the factor of `matrix`, reusing `source_factor` if `matrix` is its `cov` object.

    The reuse preserves the precision of the factor when `dataclasses.replace` changes a different
    parameter.
    """
    if isinstance(matrix, CovarianceFactor):
        factor = matrix
    elif source_factor is not None and matrix is source_factor.cov:
        factor = source_factor
    else:
        return CovarianceFactor.from_covariance(name, matrix, size)
    inputs.validate_shape(name, factor.upper_triangle, (size, size))
    return factor
