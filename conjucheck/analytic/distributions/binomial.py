"""The Bernoulli and binomial distributions."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions.base import Seed
from conjucheck.analytic.distributions.counts import CountDistribution
from conjucheck.analytic.distributions.parametric import Count, cache_moment
from conjucheck.analytic.special import compute_log_beta_density


def _validate_probability(name: str, value: ArrayLike) -> np.ndarray:
    array = inputs.validate_non_negative(name, value)
    inputs.require_valid_entries(name, array, array <= 1, "be at most 1")
    return array


Probability = Annotated[Any, _validate_probability]


@dataclass(frozen=True, eq=False, kw_only=True)
class Bernoulli(CountDistribution):
    """Bernoulli distribution: P(X = 1) = p, and P(X = 0) = 1 - p.

    Parameters
    ----------
    p : array_like
        Probability, in [0, 1]. The entries of an array are independent.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.Bernoulli(p=0.25).var)
    0.1875
    """

    p: Probability

    @cache_moment
    def mean(self) -> np.ndarray:
        return self.p

    @cache_moment
    def var(self) -> np.ndarray:
        return self.p * (1 - self.p)

    def _ends(self) -> tuple[ArrayLike, ArrayLike]:
        return 0.0, 1.0

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return special.xlogy(x, self.p) + special.xlog1py(1 - x, -self.p)

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return 1 - self._sf(x)

    def _sf(self, x: np.ndarray) -> np.ndarray:
        return self.p * (1 - x)

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        return (np.random.default_rng(seed).random((size, *self.value_shape)) < self.p) * 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Binomial(CountDistribution):
    """Binomial distribution: X - shift is the number of successes in `trials` trials.

    Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    trials : array_like
        Number of trials, an integer >= 0.
    p : array_like
        Success probability, in [0, 1].
    shift : array_like, default 0
        Integer offset added to the count, >= 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.Binomial(trials=8, p=0.25, shift=3)
    >>> print(distribution.mean, distribution.var)
    5.0 1.5
    """

    trials: Count
    p: Probability
    shift: Count = 0

    @cache_moment
    def mean(self) -> np.ndarray:
        return self.shift + self.trials * self.p

    @cache_moment
    def var(self) -> np.ndarray:
        return self.trials * self.p * (1 - self.p)

    def _ends(self) -> tuple[ArrayLike, ArrayLike]:
        return self.shift, self.shift + self.trials

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        k = x - self.shift
        log_density = compute_log_beta_density(k + 1, self.trials - k + 1, self.p, 1 - self.p)
        return log_density - np.log1p(self.trials)

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        k = x - self.shift
        return special.betaincc(k + 1, self.trials - k, self.p)

    def _sf(self, x: np.ndarray) -> np.ndarray:
        k = x - self.shift
        return special.betainc(k + 1, self.trials - k, self.p)

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        rng, trials = np.random.default_rng(seed), self.trials.astype(np.int64)
        return self.shift + rng.binomial(trials, self.p, (size, *self.value_shape))
