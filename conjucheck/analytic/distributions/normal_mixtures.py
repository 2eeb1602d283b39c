"""Joint distributions of a normal mean and its unknown precision or covariance."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions.base import Joint, Marginals, Space
from conjucheck.analytic.distributions.continuous import Gamma, StudentT
from conjucheck.analytic.distributions.matrices import (
    compute_cholesky_factors,
    compute_log_diagonal,
    join_uncorrelated_covariances,
    solve_lower_triangular,
)
from conjucheck.analytic.distributions.parametric import (
    Positive,
    Real,
    cache_moment,
    set_frozen_attributes,
    validate_fields,
)
from conjucheck.analytic.distributions.wishart import InverseWishart, Wishart
from conjucheck.analytic.special import LOG_2PI


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalGamma(Joint):
    """Normal-gamma distribution of the pair (mu, tau).

    tau ~ Gamma(shape, rate), and mu | tau is normal with mean `mean` and precision kappa tau.

    Parameters
    ----------
    mean : float
        Mean of mu.
    kappa : float
        Equivalent sample size of the distribution of mu, > 0.
    shape : float
        Shape of the distribution of tau, > 0.
    rate : float
        Rate of the distribution of tau, > 0.

    Attributes
    ----------
    location : StudentT
        Marginal distribution of mu.
    precision : Gamma
        Marginal distribution of tau.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.NormalGamma(mean=1, kappa=4, shape=3, rate=3).location)
    StudentT(df 6, loc 1, scale 0.5)
    """

    mean: Real
    kappa: Positive
    shape: Positive
    rate: Positive

    def __post_init__(self) -> None:
        for name, value in validate_fields(self).items():
            set_frozen_attributes(
                self, **{name: inputs.validate_real(f"NormalGamma's {name}", value, 0)}
            )

    @cached_property
    def location(self) -> StudentT:
        """The marginal distribution of mu."""
        scale = np.sqrt(self.rate / (self.shape * self.kappa))
        return StudentT(df=2 * self.shape, loc=self.mean, scale=scale)

    @cached_property
    def precision(self) -> Gamma:
        """The marginal distribution of tau."""
        return Gamma(shape=self.shape, rate=self.rate)

    @property
    def value_shapes(self) -> tuple[tuple[int, ...], ...]:
        return (), ()

    @property
    def spaces(self) -> tuple[Space, ...]:
        return "free", "free"

    @property
    def dimension(self) -> int:
        return 2

    @cache_moment
    def flat_mean(self) -> np.ndarray:
        return np.array([self.location.mean, self.precision.mean])

    @cache_moment
    def flat_cov(self) -> np.ndarray:
        return join_uncorrelated_covariances(
            self.location.cov, self.precision.cov, has_cross_covariance=self.shape > 0.5
        )

    def marginals(self) -> Marginals:
        return [(np.array([0]), self.location.take([0])), (np.array([1]), self.precision.take([0]))]

    def _whiten_mean(self, mu: ArrayLike, tau: ArrayLike) -> np.ndarray:
        return (mu - self.mean) * np.sqrt(self.kappa * np.abs(tau))

    def logpdf(self, *parts: ArrayLike) -> np.ndarray:
        mu, tau = map(np.asarray, parts)
        with np.errstate(all="ignore"):
            normal_log_density = (
                np.log(self.kappa * tau) - LOG_2PI - self._whiten_mean(mu, tau) ** 2
            ) / 2
            return np.where(tau <= 0, -np.inf, normal_log_density + self.precision.logpdf(tau))

    def to_scores(self, *parts: ArrayLike) -> np.ndarray:
        mu, tau = np.broadcast_arrays(*parts)
        return np.stack(
            [self._whiten_mean(mu, tau), self.precision.compute_entry_scores(tau)], axis=-1
        )

    def from_scores(self, z: ArrayLike) -> tuple[np.ndarray, ...]:
        z = np.asarray(z, dtype=float)
        tau = self.precision.invert_entry_scores(z[..., 1])
        return self.mean + z[..., 0] / np.sqrt(self.kappa * tau), tau


@dataclass(frozen=True, eq=False, kw_only=True)
class _NormalGivenMatrix(Joint):
    """A normal vector and a random matrix, which is its covariance or precision up to `kappa`."""

    mean: Real
    kappa: Positive
    df: Positive
    scale: Real

    def __post_init__(self) -> None:
        class_name = type(self).__name__
        set_frozen_attributes(self, **validate_fields(self))
        set_frozen_attributes(self, scale=self._matrix.scale)
        inputs.validate_real(f"{class_name}'s kappa", self.kappa, 0)
        inputs.validate_shape(f"{class_name}'s mean", self.mean, self.scale.shape[:1])

    @property
    @abstractmethod
    def _matrix(self) -> Wishart | InverseWishart:
        """The marginal distribution of the matrix."""

    @property
    @abstractmethod
    def _covariance(self) -> InverseWishart:
        """The marginal distribution of kappa Cov(mu | matrix)."""

    @abstractmethod
    def _compute_whitening_matrix(self, factor: np.ndarray) -> np.ndarray:
        """Return a triangular matrix that whitens mu, given the matrix's Cholesky `factor`."""

    @cached_property
    def _location_marginals(self) -> StudentT:
        df, diagonal = self.df - len(self.mean) + 1, np.diag(self._covariance.scale)
        return StudentT(df=df, loc=self.mean, scale=np.sqrt(diagonal / (self.kappa * df)))

    @property
    def value_shapes(self) -> tuple[tuple[int, ...], ...]:
        return self.mean.shape, self.scale.shape

    @property
    def spaces(self) -> tuple[Space, ...]:
        return "free", "symmetric"

    @property
    def dimension(self) -> int:
        return len(self.mean) + self._matrix.dimension

    @cache_moment
    def flat_mean(self) -> np.ndarray:
        return np.concatenate([self._location_marginals.mean, self._matrix.mean.ravel()])

    @property
    def flat_var(self) -> np.ndarray:
        return np.append(np.diag(self._covariance.mean) / self.kappa, self._matrix.var)

    @cache_moment
    def flat_cov(self) -> np.ndarray:
        has_cross_covariance = self.df > len(self.mean) + 2 * (self._matrix is self._covariance)
        return join_uncorrelated_covariances(
            self._covariance.mean / self.kappa, self._matrix.cov, has_cross_covariance
        )

    def marginals(self) -> Marginals:
        [(entries, diagonal_marginals)] = self._matrix.marginals()
        return [
            *self._location_marginals.marginals(),
            (len(self.mean) + entries, diagonal_marginals),
        ]

    def _whiten_mean(self, mu: ArrayLike, matrix: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the normal scores of mu, and the matrix that produced them."""
        factor, _ = compute_cholesky_factors(np.asarray(matrix, dtype=float))
        whitening_matrix = self._compute_whitening_matrix(factor)
        return np.matvec(whitening_matrix, mu - self.mean), whitening_matrix

    def logpdf(self, *parts: ArrayLike) -> np.ndarray:
        scores, whitening_matrix = self._whiten_mean(*parts)
        terms = compute_log_diagonal(whitening_matrix) - (LOG_2PI + scores**2) / 2
        return terms.sum(axis=-1) + self._matrix.logpdf(parts[1])

    def to_scores(self, *parts: ArrayLike) -> np.ndarray:
        return np.concatenate([self._whiten_mean(*parts)[0], self._matrix.to_scores(parts[1])], -1)

    def from_scores(self, z: ArrayLike) -> tuple[np.ndarray, ...]:
        mean_scores, matrix_scores = np.split(np.asarray(z, dtype=float), [len(self.mean)], axis=-1)
        factor = self._matrix.convert_scores_to_factor(matrix_scores)
        return self.mean + self._colour_scores(mean_scores, factor), factor @ factor.mT

    @abstractmethod
    def _colour_scores(self, scores: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """Return the deviation of mu from `mean` that has the normal scores `scores`."""


class NormalInverseWishart(_NormalGivenMatrix):
    """Normal-inverse-Wishart distribution of the pair (mu, Sigma).

    Sigma ~ InverseWishart(df, scale), and mu | Sigma ~ N(mean, Sigma / kappa).

    Parameters
    ----------
    mean : array_like of shape (D,)
        Mean of mu.
    kappa : float
        Equivalent sample size of the distribution of mu, > 0.
    df : float
        Degrees of freedom of the distribution of Sigma, > D - 1.
    scale : array_like of shape (D, D)
        Symmetric positive definite scale matrix of the distribution of Sigma.

    Attributes
    ----------
    covariance : InverseWishart
        Marginal distribution of Sigma.

    Examples
    --------
    >>> import conjucheck as cc
    >>> joint = cc.NormalInverseWishart(mean=[0, 1], kappa=2, df=5, scale=[[4, 0], [0, 2]])
    >>> print(joint.flat_mean)
    [0. 1. 2. 0. 0. 1.]
    """

    @cached_property
    def covariance(self) -> InverseWishart:
        """The marginal distribution of Sigma."""
        return InverseWishart(df=self.df, scale=self.scale)

    _matrix = _covariance = property(lambda self: self.covariance)

    def _compute_whitening_matrix(self, factor: np.ndarray) -> np.ndarray:
        return np.sqrt(self.kappa) * solve_lower_triangular(factor, np.eye(len(self.mean)))

    def _colour_scores(self, scores: np.ndarray, factor: np.ndarray) -> np.ndarray:
        return np.matvec(factor, scores) / np.sqrt(self.kappa)


class NormalWishart(_NormalGivenMatrix):
    """Normal-Wishart distribution of the pair (mu, Lambda).

    Lambda ~ Wishart(df, scale), and mu | Lambda has mean `mean` and precision kappa Lambda.

    Parameters
    ----------
    mean : array_like of shape (D,)
        Mean of mu.
    kappa : float
        Equivalent sample size of the distribution of mu, > 0.
    df : float
        Degrees of freedom of the distribution of Lambda, > D - 1.
    scale : array_like of shape (D, D)
        Symmetric positive definite scale matrix of the distribution of Lambda.

    Attributes
    ----------
    precision : Wishart
        Marginal distribution of Lambda.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.NormalWishart(mean=[0, 1], kappa=2, df=5, scale=[[4, 0], [0, 2]]).flat_mean)
    [ 0.  1. 20.  0.  0. 10.]
    """

    @cached_property
    def precision(self) -> Wishart:
        """The marginal distribution of Lambda."""
        return Wishart(df=self.df, scale=self.scale)

    _matrix = property(lambda self: self.precision)

    @cached_property
    def _covariance(self) -> InverseWishart:
        rows = solve_lower_triangular(self.precision.scale_factor, np.eye(len(self.mean)))
        return InverseWishart(df=self.df, scale=rows.T @ rows)

    def _compute_whitening_matrix(self, factor: np.ndarray) -> np.ndarray:
        return np.sqrt(self.kappa) * factor.mT

    def _colour_scores(self, scores: np.ndarray, factor: np.ndarray) -> np.ndarray:
        inverse = solve_lower_triangular(factor, np.eye(len(self.mean)))
        return np.vecmat(scores, inverse) / np.sqrt(self.kappa)
