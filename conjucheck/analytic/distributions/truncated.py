"""Scalar distributions that are restricted to an interval."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions.base import Univariate
from conjucheck.analytic.distributions.continuous import Beta, Gamma, InverseGamma, Normal
from conjucheck.analytic.distributions.parametric import (
    NonNegative,
    Parametric,
    Positive,
    Real,
    cache_moment,
)
from conjucheck.analytic.distributions.transformed import RootInverseGamma

Bound = Annotated[Any, inputs.validate_real]  # may be infinite


class _Truncated(Parametric):
    """`_base_distribution`, conditioned on lower <= x <= upper.

    Masses are differences of logarithms of the base distribution's smaller tail, which stay
    accurate when the interval is far from its bulk.
    """

    lower: np.ndarray
    upper: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        name = f"{type(self).__name__}'s upper"
        inputs.require_valid_entries(name, self.upper, self.upper > self.lower, "exceed lower")
        inputs.require_valid_entries(
            name,
            self.upper,
            np.isfinite(self._log_mass),
            "enclose, with lower, a mass that does not underflow",
        )

    @abstractmethod
    def _build_base_distribution(self) -> Univariate: ...

    @cached_property
    def _base_distribution(self) -> Univariate:
        return self._build_base_distribution()

    def _compute_log_tail(self, x: np.ndarray, is_upper: np.ndarray) -> np.ndarray:
        base = self._base_distribution
        return np.log(np.where(is_upper, base.sf(x), base.cdf(x)))

    def _invert_log_tail(self, log_tail: np.ndarray, is_upper: np.ndarray) -> np.ndarray:
        base, tail = self._base_distribution, np.exp(log_tail)
        return np.where(is_upper, base.isf(tail), base.ppf(tail))

    def _compute_log_mass(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        is_upper = self._base_distribution.cdf(start) > 0.5
        tails = self._compute_log_tail(start, is_upper), self._compute_log_tail(end, is_upper)
        larger, smaller = np.maximum(*tails), np.minimum(*tails)
        return np.where(larger == -np.inf, -np.inf, larger + np.log(-np.expm1(smaller - larger)))

    @cache_moment
    def _log_mass(self) -> np.ndarray:
        return self._compute_log_mass(self.lower, self.upper)

    def _ends(self) -> tuple[ArrayLike, ArrayLike]:
        lower, upper = self._base_distribution.support()
        return np.maximum(self.lower, lower), np.minimum(self.upper, upper)

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return self._base_distribution.logpdf(x) - self._log_mass

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return np.exp(self._compute_log_mass(self.lower, x) - self._log_mass)

    def _sf(self, x: np.ndarray) -> np.ndarray:
        return np.exp(self._compute_log_mass(x, self.upper) - self._log_mass)

    def _compute_quantile(self, log_cdf: np.ndarray, log_sf: np.ndarray) -> np.ndarray:
        log_lower_tail = np.logaddexp(
            self._compute_log_tail(self.lower, np.array(False)), log_cdf + self._log_mass
        )
        log_upper_tail = np.logaddexp(
            self._compute_log_tail(self.upper, np.array(True)), log_sf + self._log_mass
        )
        quantile = self._invert_log_tail(
            np.minimum(log_lower_tail, log_upper_tail), log_upper_tail < log_lower_tail
        )
        return np.clip(quantile, *self.support())

    def _ppf(self, p: np.ndarray) -> np.ndarray:
        return self._compute_quantile(np.log(p), np.log1p(-p))

    def _isf(self, p: np.ndarray) -> np.ndarray:
        return self._compute_quantile(np.log1p(-p), np.log(p))

    def _mask_infinite_moment(self, moment: np.ndarray, base_moment: np.ndarray) -> np.ndarray:
        return np.where(np.isinf(self.upper) & np.isinf(base_moment), np.inf, moment)

    @cache_moment
    def mean(self) -> np.ndarray:
        nodes, weights = self.build_quadrature_rule()
        return self._mask_infinite_moment(
            np.tensordot(weights, nodes, 1), self._base_distribution.mean
        )

    @cache_moment
    def var(self) -> np.ndarray:
        nodes, weights = self.build_quadrature_rule()
        return self._mask_infinite_moment(
            np.tensordot(weights, (nodes - self.mean) ** 2, 1), self._base_distribution.var
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class TruncatedNormal(_Truncated):
    """Normal distribution with mean `loc` and sd `scale`, restricted to [lower, upper].

    Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    loc : array_like
        Mean before truncation.
    scale : array_like
        Standard deviation before truncation, > 0.
    lower, upper : array_like, optional
        Bounds, in the units of x. Those of `scipy.stats.truncnorm` are in units of `scale`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.TruncatedNormal(loc=0, scale=1, lower=0).mean.round(6))
    0.797885
    """

    loc: Real
    scale: Positive
    lower: Bound = -np.inf
    upper: Bound = np.inf

    def _build_base_distribution(self) -> Univariate:
        return Normal(mean=self.loc, sd=self.scale)

    def _compute_log_tail(self, x: np.ndarray, is_upper: np.ndarray) -> np.ndarray:
        return special.log_ndtr(np.where(is_upper, -1, 1) * (x - self.loc) / self.scale)

    def _invert_log_tail(self, log_tail: np.ndarray, is_upper: np.ndarray) -> np.ndarray:
        return self.loc + np.where(is_upper, -1, 1) * self.scale * special.ndtri_exp(log_tail)


@dataclass(frozen=True, eq=False, kw_only=True)
class TruncatedGamma(_Truncated):
    """Gamma distribution, restricted to [lower, upper].

    Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    shape, rate : array_like
        Parameters before truncation, > 0.
    lower, upper : array_like, optional
        Bounds, with 0 <= lower < upper.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.TruncatedGamma(shape=1, rate=2, lower=3).mean.round(9))
    3.5
    """

    shape: Positive
    rate: Positive
    lower: NonNegative = 0.0
    upper: Bound = np.inf

    def _build_base_distribution(self) -> Univariate:
        return Gamma(shape=self.shape, rate=self.rate)


@dataclass(frozen=True, eq=False, kw_only=True)
class TruncatedInverseGamma(_Truncated):
    """Inverse gamma distribution, restricted to [lower, upper].

    Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    shape, scale : array_like
        Parameters before truncation, > 0.
    lower, upper : array_like, optional
        Bounds, with 0 <= lower < upper.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(*cc.TruncatedInverseGamma(shape=3, scale=4, upper=5).support())
    0.0 5.0
    """

    shape: Positive
    scale: Positive
    lower: NonNegative = 0.0
    upper: Bound = np.inf

    def _build_base_distribution(self) -> Univariate:
        return InverseGamma(shape=self.shape, scale=self.scale)


@dataclass(frozen=True, eq=False, kw_only=True)
class TruncatedRootInverseGamma(_Truncated):
    """Distribution of sigma in [lower, upper], where sigma^2 is otherwise inverse gamma.

    It is the posterior of a normal sd under a uniform prior. Array parameters broadcast, and the
    entries are independent.

    Parameters
    ----------
    shape, scale : array_like
        Parameters of the distribution of sigma^2 before truncation, > 0.
    lower, upper : array_like, optional
        Bounds of sigma, with 0 <= lower < upper.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.TruncatedRootInverseGamma(shape=3, scale=4, upper=5).cdf(5.0))
    1.0
    """

    shape: Positive
    scale: Positive
    lower: NonNegative = 0.0
    upper: Bound = np.inf

    def _build_base_distribution(self) -> Univariate:
        return RootInverseGamma(shape=self.shape, scale=self.scale)


@dataclass(frozen=True, eq=False, kw_only=True)
class TruncatedBeta(_Truncated):
    """Beta distribution, restricted to [lower, upper].

    Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    alpha, beta : array_like
        Parameters before truncation, > 0.
    lower, upper : array_like, optional
        Bounds, with 0 <= lower < upper.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.TruncatedBeta(alpha=1, beta=1, lower=0.5).mean.round(9))
    0.75
    """

    alpha: Positive
    beta: Positive
    lower: NonNegative = 0.0
    upper: Bound = 1.0

    def _build_base_distribution(self) -> Univariate:
        return Beta(alpha=self.alpha, beta=self.beta)
