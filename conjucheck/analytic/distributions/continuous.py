"""The normal, Student-t, gamma, inverse gamma, beta and beta prime distributions."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjucheck.analytic.distributions.base import Seed
from conjucheck.analytic.distributions.parametric import Parametric, Positive, Real, cache_moment
from conjucheck.analytic.special import (
    LOG_2PI,
    compute_beta_cdf,
    compute_gamma_cdf,
    compute_gamma_ppf,
    compute_log_beta_density,
    compute_log_gamma_density,
    compute_log_gamma_ratio,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Normal(Parametric):
    """Normal distribution: p(x) is proportional to exp(-(x - mean)^2 / (2 sd^2)).

    Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    mean : array_like
        Mean.
    sd : array_like
        Standard deviation, > 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.Normal(mean=1, sd=2)
    >>> print(distribution.var, distribution.cdf(1.0))
    4.0 0.5
    """

    mean: Real
    sd: Positive = field()  # Prevents the inherited property from becoming the default value.

    @cache_moment
    def var(self) -> np.ndarray:
        return self.sd**2

    def _ends(self) -> tuple[ArrayLike, ArrayLike]:
        return -np.inf, np.inf

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return -(self.compute_entry_scores(x) ** 2 + LOG_2PI) / 2 - np.log(self.sd)

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return special.ndtr(self.compute_entry_scores(x))

    def _sf(self, x: np.ndarray) -> np.ndarray:
        return special.ndtr(-self.compute_entry_scores(x))

    def _ppf(self, p: np.ndarray) -> np.ndarray:
        return self.invert_entry_scores(special.ndtri(p))

    def _isf(self, p: np.ndarray) -> np.ndarray:
        return self.invert_entry_scores(-special.ndtri(p))

    def compute_entry_scores(self, x: ArrayLike, seed: Seed = None) -> np.ndarray:
        return (x - self.mean) / self.sd

    def invert_entry_scores(self, z: ArrayLike) -> np.ndarray:
        return self.mean + self.sd * z


@dataclass(frozen=True, eq=False, kw_only=True)
class StudentT(Parametric):
    """Student-t distribution with a location and a scale.

    p(x) is proportional to (1 + ((x - loc) / scale)^2 / df)^(-(df + 1) / 2). Array parameters
    broadcast, and the entries are independent.

    Parameters
    ----------
    df : array_like
        Degrees of freedom, > 0.
    loc : array_like
        Location.
    scale : array_like
        Scale, > 0. The variance is scale^2 df / (df - 2) for df > 2.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.StudentT(df=4, loc=1, scale=3)
    >>> print(distribution.mean, distribution.var)
    1.0 18.0
    """

    df: Positive
    loc: Real
    scale: Positive

    @cache_moment
    def mean(self) -> np.ndarray:
        return np.where(self.df > 1, self.loc, np.nan)

    @cache_moment
    def var(self) -> np.ndarray:
        variance = self.scale**2 * self.df / (self.df - 2)
        return np.select([self.df > 2, self.df > 1], [variance, np.inf], np.nan)

    def _ends(self) -> tuple[ArrayLike, ArrayLike]:
        return -np.inf, np.inf

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        log_mode_density = (
            compute_log_gamma_ratio(self.df / 2, 0.5) - LOG_2PI / 2 - np.log(self.scale)
        )
        return log_mode_density - (self.df + 1) / 2 * np.log1p(
            ((x - self.loc) / self.scale) ** 2 / self.df
        )

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return special.stdtr(self.df, (x - self.loc) / self.scale)

    def _sf(self, x: np.ndarray) -> np.ndarray:
        return special.stdtr(self.df, (self.loc - x) / self.scale)

    def _ppf(self, p: np.ndarray) -> np.ndarray:
        return self.loc + self.scale * special.stdtrit(self.df, p)

    def _isf(self, p: np.ndarray) -> np.ndarray:
        return self.loc - self.scale * special.stdtrit(self.df, p)


@dataclass(frozen=True, eq=False, kw_only=True)
class Gamma(Parametric):
    """Gamma distribution: p(x) is proportional to x^(shape - 1) exp(-rate x), for x > 0.

    Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    shape : array_like
        Shape, > 0.
    rate : array_like
        Rate, > 0. This is the reciprocal of the `scale` of `scipy.stats.gamma`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.Gamma(shape=6, rate=2)
    >>> print(distribution.mean, distribution.var)
    3.0 1.5
    """

    shape: Positive
    rate: Positive

    @cache_moment
    def mean(self) -> np.ndarray:
        return self.shape / self.rate

    @cache_moment
    def var(self) -> np.ndarray:
        return self.mean / self.rate

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return compute_log_gamma_density(self.shape, self.rate * x) + np.log(self.rate)

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return compute_gamma_cdf(self.shape, self.rate * x)

    def _sf(self, x: np.ndarray) -> np.ndarray:
        return special.gammaincc(self.shape, self.rate * x)

    def _ppf(self, p: np.ndarray) -> np.ndarray:
        return compute_gamma_ppf(self.shape, p) / self.rate

    def _isf(self, p: np.ndarray) -> np.ndarray:
        return special.gammainccinv(self.shape, p) / self.rate


@dataclass(frozen=True, eq=False, kw_only=True)
class InverseGamma(Parametric):
    """Inverse gamma distribution: p(x) is proportional to x^(-shape - 1) exp(-scale / x).

    The support is x > 0, and 1 / X ~ Gamma(shape, rate=scale). Array parameters broadcast, and
    the entries are independent.

    Parameters
    ----------
    shape : array_like
        Shape, > 0. The mean is finite for shape > 1, and the variance for shape > 2.
    scale : array_like
        Scale, > 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.InverseGamma(shape=3, scale=4)
    >>> print(distribution.mean, distribution.var)
    2.0 4.0
    """

    shape: Positive
    scale: Positive

    @cache_moment
    def mean(self) -> np.ndarray:
        return np.where(self.shape > 1, self.scale / (self.shape - 1), np.inf)

    @cache_moment
    def var(self) -> np.ndarray:
        return np.where(self.shape > 2, self.mean**2 / (self.shape - 2), np.inf)

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        reciprocal = self.scale / x
        log_density = (
            compute_log_gamma_density(self.shape + 1, reciprocal) + np.log(self.shape) - np.log(x)
        )
        return np.where(np.isinf(reciprocal), -np.inf, log_density)

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return special.gammaincc(self.shape, self.scale / x)

    def _sf(self, x: np.ndarray) -> np.ndarray:
        return compute_gamma_cdf(self.shape, self.scale / x)

    def _ppf(self, p: np.ndarray) -> np.ndarray:
        return self.scale / special.gammainccinv(self.shape, p)

    def _isf(self, p: np.ndarray) -> np.ndarray:
        return self.scale / compute_gamma_ppf(self.shape, p)


@dataclass(frozen=True, eq=False, kw_only=True)
class Beta(Parametric):
    """Beta distribution: p(x) is proportional to x^(alpha - 1) (1 - x)^(beta - 1) on [0, 1].

    Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    alpha : array_like
        First shape parameter, > 0.
    beta : array_like
        Second shape parameter, > 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.Beta(alpha=1, beta=3)
    >>> print(distribution.mean, distribution.var)
    0.25 0.0375
    """

    alpha: Positive
    beta: Positive

    @cache_moment
    def mean(self) -> np.ndarray:
        return self.alpha / (self.alpha + self.beta)

    @cache_moment
    def var(self) -> np.ndarray:
        total = self.alpha + self.beta
        return self.mean * (self.beta / total) / (total + 1)

    def _ends(self) -> tuple[ArrayLike, ArrayLike]:
        return 0.0, 1.0

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return compute_log_beta_density(self.alpha, self.beta, x, 1 - x)

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return special.betainc(self.alpha, self.beta, x)

    def _sf(self, x: np.ndarray) -> np.ndarray:
        return compute_beta_cdf(self.beta, self.alpha, 1 - x, x)

    def _ppf(self, p: np.ndarray) -> np.ndarray:
        return special.betaincinv(self.alpha, self.beta, p)

    def _isf(self, p: np.ndarray) -> np.ndarray:
        return special.betainccinv(self.alpha, self.beta, p)


@dataclass(frozen=True, eq=False, kw_only=True)
class BetaPrime(Parametric):
    """Scaled beta prime distribution: X / (scale + X) ~ Beta(alpha, beta).

    p(x) is proportional to x^(alpha - 1) (scale + x)^(-alpha - beta), for x > 0. Array
    parameters broadcast, and the entries are independent.

    Parameters
    ----------
    alpha : array_like
        First shape parameter, > 0.
    beta : array_like
        Second shape parameter, > 0. The mean is finite for beta > 1, and the variance for beta
        > 2.
    scale : array_like
        Scale, > 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.BetaPrime(alpha=2, beta=3, scale=1)
    >>> print(distribution.mean, distribution.var)
    1.0 2.0
    """

    alpha: Positive
    beta: Positive
    scale: Positive

    @cache_moment
    def mean(self) -> np.ndarray:
        return np.where(self.beta > 1, self.scale * self.alpha / (self.beta - 1), np.inf)

    @cache_moment
    def var(self) -> np.ndarray:
        variance = self.mean * (self.mean + self.scale) / (self.beta - 2)
        return np.where(self.beta > 2, variance, np.inf)

    def _convert_to_proportions(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return x / (self.scale + x), self.scale / (self.scale + x)

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        p, q = self._convert_to_proportions(x)
        return (
            compute_log_beta_density(self.alpha, self.beta, p, q)
            + 2 * np.log(q)
            - np.log(self.scale)
        )

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return compute_beta_cdf(self.alpha, self.beta, *self._convert_to_proportions(x))

    def _sf(self, x: np.ndarray) -> np.ndarray:
        return compute_beta_cdf(self.beta, self.alpha, *self._convert_to_proportions(x)[::-1])

    def _ppf(self, p: np.ndarray) -> np.ndarray:
        a, b = self.alpha, self.beta
        return self.scale * special.betaincinv(a, b, p) / special.betainccinv(b, a, p)

    def _isf(self, p: np.ndarray) -> np.ndarray:
        a, b = self.alpha, self.beta
        return self.scale * special.betainccinv(a, b, p) / special.betaincinv(b, a, p)
