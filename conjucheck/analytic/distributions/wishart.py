"""The Wishart and inverse Wishart distributions, computed through the Bartlett decomposition.

A Bartlett factor is a lower triangular matrix of independent entries: standard normal below the
diagonal, and chi-distributed on it. Densities are with respect to the matrix's lower triangle.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions.base import Distribution, Marginals, Seed
from conjucheck.analytic.distributions.continuous import Gamma, InverseGamma
from conjucheck.analytic.distributions.matrices import (
    compute_cholesky_factors,
    compute_log_diagonal,
    solve_lower_triangular,
)
from conjucheck.analytic.distributions.parametric import (
    Positive,
    Real,
    cache_moment,
    set_frozen_attributes,
)
from conjucheck.analytic.special import LOG_2PI


@dataclass(frozen=True, eq=False, kw_only=True)
class _BartlettDistribution(Distribution):
    space = "symmetric"

    df: Positive
    scale: Real

    def __post_init__(self) -> None:
        class_name = type(self).__name__
        scale = inputs.validate_symmetric(f"{class_name}'s scale", self.scale)
        df = inputs.finite(f"{class_name}'s df", self.df, 0).copy()
        inputs.require_valid_entries(
            f"{class_name}'s df",
            df,
            df > len(scale) - 1,
            f"exceed {len(scale) - 1} (the row count of scale minus 1)",
        )
        self.scale_factor: np.ndarray  # lower Cholesky factor of `scale`
        set_frozen_attributes(self, df=df, scale=scale)
        set_frozen_attributes(
            self, scale_factor=inputs.compute_cholesky_factor(f"{class_name}'s scale", scale)
        )

    @property
    def size(self) -> int:
        return len(self.scale)

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.scale.shape

    @property
    def dimension(self) -> int:
        return self.size * (self.size + 1) // 2

    @property
    @abstractmethod
    def _squared_diagonal(self) -> Gamma:
        """The distribution of the squared diagonal of the Bartlett factor."""

    @abstractmethod
    def _convert_to_bartlett(self, factor: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _convert_from_bartlett(self, bartlett_factor: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _compute_log_jacobian(self, factor: np.ndarray) -> np.ndarray:
        """Return the log Jacobian determinant of `_convert_to_bartlett`, as one term per row."""

    @abstractmethod
    def _compute_covariance(
        self, direct_products: np.ndarray, cross_products: np.ndarray
    ) -> np.ndarray:
        """Return Cov(X_ij, X_kl) from products of entries of the scale matrix S.

        `direct_products` is S_ij S_kl, and `cross_products` is S_ik S_jl + S_il S_jk.
        """

    @cache_moment
    def var(self) -> np.ndarray:
        diagonal = np.diag(self.scale)
        return self._compute_covariance(self.scale**2, np.outer(diagonal, diagonal) + self.scale**2)

    @cache_moment
    def cov(self) -> np.ndarray:
        pair_products = np.einsum("ik,jl->ijkl", self.scale, self.scale)
        cross_products = (pair_products + pair_products.swapaxes(2, 3)).reshape(self.scale.size, -1)
        return self._compute_covariance(np.outer(self.scale, self.scale), cross_products)

    def _split_bartlett_entries(self, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bartlett_factor = self._convert_to_bartlett(factor)
        lower_indices = np.tril_indices(self.size, -1)
        return np.diagonal(bartlett_factor, axis1=-2, axis2=-1), bartlett_factor[
            ..., *lower_indices
        ]

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        factor, is_positive_definite = compute_cholesky_factors(np.asarray(x, dtype=float))
        diagonal, lower_entries = self._split_bartlett_entries(factor)
        # The change of variables is matrix -> Cholesky factor -> Bartlett factor -> its squared
        # diagonal.
        log_jacobian = self._compute_log_jacobian(factor) + np.log(diagonal)
        log_jacobian -= np.arange(self.size, 0, -1) * compute_log_diagonal(factor)
        row_terms = self._squared_diagonal.logpdf(diagonal**2) + log_jacobian
        return np.where(
            is_positive_definite,
            row_terms.sum(-1) - (lower_entries**2 + LOG_2PI).sum(-1) / 2,
            -np.inf,
        )

    def to_scores(self, x: ArrayLike, seed: Seed = None) -> np.ndarray:
        factor, is_positive_definite = compute_cholesky_factors(np.asarray(x, dtype=float))
        diagonal, lower_entries = self._split_bartlett_entries(factor)
        scores = np.concatenate(
            [self._squared_diagonal.compute_entry_scores(diagonal**2), lower_entries], axis=-1
        )
        return np.where(is_positive_definite[..., None], scores, -np.inf)

    def convert_scores_to_factor(self, z: ArrayLike) -> np.ndarray:
        """Return the lower Cholesky factor of `from_scores(z)`."""
        z = np.asarray(z, dtype=float)
        bartlett_factor = np.zeros(z.shape[:-1] + self.value_shape)
        squared_diagonal = self._squared_diagonal.invert_entry_scores(z[..., : self.size])
        bartlett_factor[..., np.eye(self.size, dtype=bool)] = np.sqrt(squared_diagonal)
        bartlett_factor[..., *np.tril_indices(self.size, -1)] = z[..., self.size :]
        return self._convert_from_bartlett(bartlett_factor)

    def from_scores(self, z: ArrayLike) -> np.ndarray:
        factor = self.convert_scores_to_factor(z)
        return factor @ factor.mT


@dataclass(frozen=True, eq=False, kw_only=True)
class Wishart(_BartlettDistribution):
    """Wishart distribution of a positive definite D x D matrix, with mean df * scale.

    p(X) is proportional to det(X)^((df - D - 1) / 2) exp(-tr(scale^-1 X) / 2).

    Parameters
    ----------
    df : float
        Degrees of freedom, > D - 1.
    scale : array_like of shape (D, D)
        Symmetric positive definite scale matrix.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.Wishart(df=4, scale=[[2, 0.5], [0.5, 1]]).mean)
    [[8. 2.]
     [2. 4.]]
    """

    @cache_moment
    def mean(self) -> np.ndarray:
        return self.df * self.scale

    def _compute_covariance(
        self, direct_products: np.ndarray, cross_products: np.ndarray
    ) -> np.ndarray:
        return self.df * cross_products

    def marginals(self) -> Marginals:
        diagonal = Gamma(shape=self.df / 2, rate=0.5 / np.diag(self.scale))
        return [(np.arange(self.size) * (self.size + 1), diagonal)]

    @cached_property
    def _squared_diagonal(self) -> Gamma:
        return Gamma(shape=(self.df - np.arange(self.size)) / 2, rate=0.5)

    def _convert_to_bartlett(self, factor: np.ndarray) -> np.ndarray:
        return solve_lower_triangular(self.scale_factor, factor)

    def _convert_from_bartlett(self, bartlett_factor: np.ndarray) -> np.ndarray:
        return self.scale_factor @ bartlett_factor

    def _compute_log_jacobian(self, factor: np.ndarray) -> np.ndarray:
        return -np.arange(1, self.size + 1) * compute_log_diagonal(self.scale_factor)


@dataclass(frozen=True, eq=False, kw_only=True)
class InverseWishart(_BartlettDistribution):
    """Inverse Wishart distribution of a D x D matrix: X^-1 ~ Wishart(df, scale^-1).

    p(X) is proportional to det(X)^(-(df + D + 1) / 2) exp(-tr(scale X^-1) / 2). The mean is
    scale / (df - D - 1) for df > D + 1.

    Parameters
    ----------
    df : float
        Degrees of freedom, > D - 1.
    scale : array_like of shape (D, D)
        Symmetric positive definite scale matrix.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.InverseWishart(df=5, scale=[[4, 2], [2, 6]]).mean)
    [[2. 1.]
     [1. 3.]]
    """

    def _mask_undefined_moments(
        self, min_excess_df: float, value: np.ndarray, is_diagonal: np.ndarray
    ) -> np.ndarray:
        return np.where(
            self.df - self.size > min_excess_df, value, np.where(is_diagonal, np.inf, np.nan)
        )

    @cache_moment
    def mean(self) -> np.ndarray:
        return self._mask_undefined_moments(
            1, self.scale / (self.df - self.size - 1), np.eye(self.size) > 0
        )

    def _compute_covariance(
        self, direct_products: np.ndarray, cross_products: np.ndarray
    ) -> np.ndarray:
        n = self.df - self.size
        covariance = (2 * direct_products + (n - 1) * cross_products) / (n * (n - 1) ** 2 * (n - 3))
        return self._mask_undefined_moments(3, covariance, np.eye(len(covariance)) > 0)

    def marginals(self) -> Marginals:
        diagonal = InverseGamma(shape=(self.df - self.size + 1) / 2, scale=np.diag(self.scale) / 2)
        return [(np.arange(self.size) * (self.size + 1), diagonal)]

    # X^-1 = C^-T B'B C^-1 for scale = C C'. In B'B, the degrees of freedom increase with the
    # row index.
    @cached_property
    def _squared_diagonal(self) -> Gamma:
        return Gamma(shape=(self.df - np.arange(self.size)[::-1]) / 2, rate=0.5)

    def _convert_to_bartlett(self, factor: np.ndarray) -> np.ndarray:
        return solve_lower_triangular(factor, self.scale_factor)

    def _convert_from_bartlett(self, bartlett_factor: np.ndarray) -> np.ndarray:
        return self.scale_factor @ solve_lower_triangular(bartlett_factor, np.eye(self.size))

    def _compute_log_jacobian(self, factor: np.ndarray) -> np.ndarray:
        scale_term = np.arange(self.size, 0, -1) * compute_log_diagonal(self.scale_factor)
        return scale_term - (self.size + 1) * compute_log_diagonal(factor)
