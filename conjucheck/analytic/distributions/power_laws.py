"""Distributions with a Pareto tail."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjucheck.analytic.distributions.parametric import Parametric, Positive, cache_moment
from conjucheck.analytic.special import compute_log_gamma_ratio


class _PowerLaw(Parametric):
    """P(X > x) = exp(-shape H(x)), where H is the baseline cumulative hazard.

    H is increasing, and is zero at the lower bound of the support.
    """

    shape: np.ndarray

    @abstractmethod
    def _compute_base_hazard(self, x: np.ndarray) -> np.ndarray:
        """Return H(x)."""

    @abstractmethod
    def _compute_log_hazard_rate(self, x: np.ndarray) -> np.ndarray:
        """Return the log of the derivative of H at `x`."""

    @abstractmethod
    def _invert_base_hazard(self, hazard: np.ndarray) -> np.ndarray:
        """Return the x for which H(x) = `hazard`."""

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return (
            np.log(self.shape)
            + self._compute_log_hazard_rate(x)
            - self.shape * self._compute_base_hazard(x)
        )

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return -np.expm1(-self.shape * self._compute_base_hazard(x))

    def _sf(self, x: np.ndarray) -> np.ndarray:
        return np.exp(-self.shape * self._compute_base_hazard(x))

    def _ppf(self, p: np.ndarray) -> np.ndarray:
        return self._invert_base_hazard(-np.log1p(-p) / self.shape)

    def _isf(self, p: np.ndarray) -> np.ndarray:
        return self._invert_base_hazard(-np.log(p) / self.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Lomax(_PowerLaw):
    """Lomax distribution: P(X > x) = (1 + x / scale)^(-shape), for x >= 0.

    Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    shape : array_like
        Tail index, > 0. The mean is finite for shape > 1, and the variance for shape > 2.
    scale : array_like
        Scale, > 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.Lomax(shape=3, scale=4)
    >>> print(distribution.mean, distribution.var)
    2.0 12.0
    """

    shape: Positive
    scale: Positive

    @cache_moment
    def mean(self) -> np.ndarray:
        return np.where(self.shape > 1, self.scale / (self.shape - 1), np.inf)

    @cache_moment
    def var(self) -> np.ndarray:
        return np.where(self.shape > 2, self.mean**2 * self.shape / (self.shape - 2), np.inf)

    def _compute_base_hazard(self, x: np.ndarray) -> np.ndarray:
        return np.log1p(x / self.scale)

    def _compute_log_hazard_rate(self, x: np.ndarray) -> np.ndarray:
        return -np.log(self.scale + x)

    def _invert_base_hazard(self, hazard: np.ndarray) -> np.ndarray:
        return self.scale * np.expm1(hazard)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pareto(_PowerLaw):
    """Pareto distribution: P(X > x) = (x / scale)^(-shape), for x >= scale.

    Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    shape : array_like
        Tail index, > 0. The mean is finite for shape > 1, and the variance for shape > 2.
    scale : array_like
        Lower bound of the support, > 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.Pareto(shape=3, scale=4)
    >>> print(distribution.mean, distribution.var)
    6.0 12.0
    """

    shape: Positive
    scale: Positive

    @cache_moment
    def mean(self) -> np.ndarray:
        return self.shape * Lomax(shape=self.shape, scale=self.scale).mean

    @cache_moment
    def var(self) -> np.ndarray:
        return Lomax(shape=self.shape, scale=self.scale).var

    def _ends(self) -> tuple[ArrayLike, ArrayLike]:
        return self.scale, np.inf

    def _compute_base_hazard(self, x: np.ndarray) -> np.ndarray:
        return np.log1p((x - self.scale) / self.scale)

    def _compute_log_hazard_rate(self, x: np.ndarray) -> np.ndarray:
        return -np.log(x)

    def _invert_base_hazard(self, hazard: np.ndarray) -> np.ndarray:
        return self.scale * np.exp(hazard)


@dataclass(frozen=True, eq=False, kw_only=True)
class Burr(_PowerLaw):
    """Burr type XII distribution: P(X > x) = (1 + (x / scale)^power)^(-shape), for x >= 0.

    The moment of order k is finite for shape * power > k. Array parameters broadcast, and the
    entries are independent.

    Parameters
    ----------
    shape : array_like
        Outer exponent, > 0.
    power : array_like
        Inner exponent, > 0.
    scale : array_like
        Scale, > 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.Burr(shape=2, power=3, scale=5)
    >>> print(distribution.sf(5.0).round(6))
    0.25
    """

    shape: Positive
    power: Positive
    scale: Positive

    def _compute_log_moment(self, order: int) -> np.ndarray:
        """Return log E[(X / scale)^order] + order log(shape) / power."""
        exponent = order / self.power
        return special.gammaln(1 + exponent) + compute_log_gamma_ratio(self.shape, -exponent)

    @cache_moment
    def mean(self) -> np.ndarray:
        mean = self.scale * np.exp(self._compute_log_moment(1) - np.log(self.shape) / self.power)
        return np.where(self.shape * self.power > 1, mean, np.inf)

    @cache_moment
    def var(self) -> np.ndarray:
        variance = self.mean**2 * np.expm1(
            self._compute_log_moment(2) - 2 * self._compute_log_moment(1)
        )
        return np.where(self.shape * self.power > 2, variance, np.inf)

    def _compute_base_hazard(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, self.power * np.log(x / self.scale))

    def _compute_log_hazard_rate(self, x: np.ndarray) -> np.ndarray:
        log_power_term = special.xlogy(self.power - 1, x / self.scale)
        return np.log(self.power / self.scale) + log_power_term - self._compute_base_hazard(x)

    def _invert_base_hazard(self, hazard: np.ndarray) -> np.ndarray:
        return self.scale * np.expm1(hazard) ** (1 / self.power)


@dataclass(frozen=True, eq=False, kw_only=True)
class LogLomax(_PowerLaw):
    """Log-Lomax distribution: log(X / minimum) ~ Lomax(shape, scale).

    The mean and variance are infinite. Array parameters broadcast, and the entries are
    independent.

    Parameters
    ----------
    shape : array_like
        Shape of the Lomax distribution, > 0.
    scale : array_like
        Scale of the Lomax distribution, > 0.
    minimum : array_like
        Lower bound of the support, > 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.LogLomax(shape=9, scale=4, minimum=2.5)
    >>> print(distribution.ppf(0.0), distribution.mean)
    2.5 inf
    """

    shape: Positive
    scale: Positive
    minimum: Positive

    @cache_moment
    def mean(self) -> np.ndarray:
        return np.full(self.value_shape, np.inf)

    @cache_moment
    def var(self) -> np.ndarray:
        return self.mean

    def _ends(self) -> tuple[ArrayLike, ArrayLike]:
        return self.minimum, np.inf

    def _compute_base_hazard(self, x: np.ndarray) -> np.ndarray:
        return np.log1p(np.log1p((x - self.minimum) / self.minimum) / self.scale)

    def _compute_log_hazard_rate(self, x: np.ndarray) -> np.ndarray:
        return -np.log(x) - np.log(self.scale) - self._compute_base_hazard(x)

    def _invert_base_hazard(self, hazard: np.ndarray) -> np.ndarray:
        return self.minimum * np.exp(self.scale * np.expm1(hazard))


@dataclass(frozen=True, eq=False, kw_only=True)
class UniformBelowPareto(Parametric):
    """Distribution of X ~ Uniform(0, bound), where bound ~ Pareto(shape, scale).

    The density is constant on [0, scale] and follows a power law above `scale`. Array
    parameters broadcast, and the entries are independent.

    Parameters
    ----------
    shape : array_like
        Tail index, > 0. The mean is finite for shape > 1, and the variance for shape > 2.
    scale : array_like
        Minimum of the Pareto-distributed bound, > 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.UniformBelowPareto(shape=3, scale=4)
    >>> print(distribution.mean, distribution.cdf(4.0))
    3.0 0.75
    """

    shape: Positive
    scale: Positive

    @cache_moment
    def mean(self) -> np.ndarray:
        return self._upper_bound.mean / 2

    @cache_moment
    def var(self) -> np.ndarray:
        return self._upper_bound.var / 3 + self._upper_bound.mean**2 / 12

    @property
    def _upper_bound(self) -> Pareto:
        return Pareto(shape=self.shape, scale=self.scale)

    @property
    def _uniform_density(self) -> np.ndarray:
        return self.shape / (self.shape + 1) / self.scale

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return self._upper_bound.logpdf(np.maximum(x, self.scale)) - np.log1p(self.shape)

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return self._uniform_density * np.minimum(x, self.scale) + self._upper_bound.cdf(x) / (
            self.shape + 1
        )

    def _sf(self, x: np.ndarray) -> np.ndarray:
        return self._uniform_density * np.maximum(self.scale - x, 0) + self._upper_bound.sf(x) / (
            self.shape + 1
        )

    def _ppf(self, p: np.ndarray) -> np.ndarray:
        return self._compute_quantile(p, 1 - p)

    def _isf(self, p: np.ndarray) -> np.ndarray:
        return self._compute_quantile(1 - p, p)

    def _compute_quantile(self, lower_tail: np.ndarray, upper_tail: np.ndarray) -> np.ndarray:
        tail_probability = upper_tail * (self.shape + 1)
        return np.where(
            tail_probability < 1,
            self._upper_bound.isf(tail_probability),
            lower_tail / self._uniform_density,
        )
