"""Distributions defined by an increasing transformation of another distribution."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from conjucheck.analytic.distributions.base import Univariate
from conjucheck.analytic.distributions.continuous import InverseGamma, Normal, StudentT
from conjucheck.analytic.distributions.parametric import Parametric, Positive, Real, cache_moment
from conjucheck.analytic.special import compute_log_gamma_ratio


class _TransformedDistribution(Parametric):
    """A positive variable x for which `_convert_to_base(x)` follows `_base_distribution`."""

    _base_distribution: Univariate

    @abstractmethod
    def _convert_to_base(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _convert_from_base(self, base_value: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _compute_log_jacobian(self, x: np.ndarray) -> np.ndarray: ...

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return np.where(
            x == 0,
            -np.inf,
            self._base_distribution.logpdf(self._convert_to_base(x))
            + self._compute_log_jacobian(x),
        )

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return self._base_distribution.cdf(self._convert_to_base(x))

    def _sf(self, x: np.ndarray) -> np.ndarray:
        return self._base_distribution.sf(self._convert_to_base(x))

    def _ppf(self, p: np.ndarray) -> np.ndarray:
        return self._convert_from_base(self._base_distribution.ppf(p))

    def _isf(self, p: np.ndarray) -> np.ndarray:
        return self._convert_from_base(self._base_distribution.isf(p))


@dataclass(frozen=True, eq=False, kw_only=True)
class RootInverseGamma(_TransformedDistribution):
    """Distribution of sigma > 0, where sigma^2 ~ InverseGamma(shape, scale).

    Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    shape : array_like
        Shape of the distribution of sigma^2, > 0.
    scale : array_like
        Scale of the distribution of sigma^2, > 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.RootInverseGamma(shape=3, scale=8)
    >>> print((distribution.mean**2 + distribution.var).round(6))
    4.0
    """

    shape: Positive
    scale: Positive

    @cache_moment
    def mean(self) -> np.ndarray:
        mean = np.sqrt(self.scale / self.shape) * np.exp(compute_log_gamma_ratio(self.shape, -0.5))
        return np.where(self.shape > 0.5, mean, np.inf)

    @cache_moment
    def var(self) -> np.ndarray:
        # The variance is E[sigma^2] (1 - ratio), with ratio = E[sigma]^2 / E[sigma^2]. The ratio
        # tends to 1 for a large shape, so expm1 is used to avoid cancellation.
        log_ratio = 2 * compute_log_gamma_ratio(self.shape, -0.5) + np.log1p(-1 / self.shape)
        return np.where(self.shape > 1, -self._base_distribution.mean * np.expm1(log_ratio), np.inf)

    @cache_moment
    def _base_distribution(self) -> Univariate:
        return InverseGamma(shape=self.shape, scale=self.scale)

    def _convert_to_base(self, x: np.ndarray) -> np.ndarray:
        return x**2

    def _convert_from_base(self, base_value: np.ndarray) -> np.ndarray:
        return np.sqrt(base_value)

    def _compute_log_jacobian(self, x: np.ndarray) -> np.ndarray:
        return np.log(2 * x)


class _LogTransformedDistribution(_TransformedDistribution):
    def _convert_to_base(self, x: np.ndarray) -> np.ndarray:
        return np.log(x)

    def _convert_from_base(self, base_value: np.ndarray) -> np.ndarray:
        return np.exp(base_value)

    def _compute_log_jacobian(self, x: np.ndarray) -> np.ndarray:
        return -np.log(x)


@dataclass(frozen=True, eq=False, kw_only=True)
class LogNormal(_LogTransformedDistribution):
    """Log-normal distribution: log X is normal with mean `mu` and standard deviation `sigma`.

    It equals `scipy.stats.lognorm(sigma, scale=exp(mu))`. Array parameters broadcast, and the
    entries are independent.

    Parameters
    ----------
    mu : array_like
        Mean of log X.
    sigma : array_like
        Standard deviation of log X, > 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.LogNormal(mu=0, sigma=2).cdf(1.0))
    0.5
    """

    mu: Real
    sigma: Positive

    @cache_moment
    def mean(self) -> np.ndarray:
        return np.exp(self.mu + self.sigma**2 / 2)

    @cache_moment
    def var(self) -> np.ndarray:
        return self.mean**2 * np.expm1(self.sigma**2)

    @cache_moment
    def _base_distribution(self) -> Univariate:
        return Normal(mean=self.mu, sd=self.sigma)


@dataclass(frozen=True, eq=False, kw_only=True)
class LogStudentT(_LogTransformedDistribution):
    """Log-Student-t distribution: log X ~ StudentT(df, loc, scale).

    The mean and variance are infinite. Array parameters broadcast, and the entries are
    independent.

    Parameters
    ----------
    df : array_like
        Degrees of freedom, > 0.
    loc : array_like
        Location of log X.
    scale : array_like
        Scale of log X, > 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.LogStudentT(df=5, loc=0, scale=1)
    >>> print(distribution.cdf(1.0), distribution.mean)
    0.5 inf
    """

    df: Positive
    loc: Real
    scale: Positive

    @cache_moment
    def mean(self) -> np.ndarray:
        return np.full(self.value_shape, np.inf)

    @cache_moment
    def var(self) -> np.ndarray:
        return self.mean

    @cache_moment
    def _base_distribution(self) -> Univariate:
        return StudentT(df=self.df, loc=self.loc, scale=self.scale)
