"""Scalar distributions of counts and categories."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions.base import Seed, Univariate
from conjucheck.analytic.distributions.parametric import (
    Count,
    NonNegative,
    Parametric,
    Positive,
    Real,
    cache_moment,
    set_frozen_attributes,
    validate_fields,
)
from conjucheck.analytic.special import (
    compute_beta_cdf,
    compute_gamma_cdf,
    compute_log_beta_density,
    compute_log_gamma_density,
)

# Trapezoidal rule with a sinh substitution, to 60 sd. The error decays exponentially in 1 / step.
_GRID_STEP = 0.08
_GRID = _GRID_STEP * np.arange(-60, 61)
_BLOCK_SIZE = 4096


def _compute_beta_inequality(*shapes: np.ndarray) -> np.ndarray:
    """Return P(Beta(a, b) < Beta(c, d)) for `shapes` a, b, c, d, in time independent of them."""
    rows = np.stack(np.broadcast_arrays(*shapes), axis=-1)
    flat_rows = rows.reshape(-1, 4)
    # Draws of a count contain duplicates, so each unique row is integrated only once.
    order = np.lexsort(flat_rows.T)
    is_first_occurrence = np.diff(flat_rows[order], axis=0, prepend=np.nan).any(axis=1)
    unique_rows = flat_rows[order[is_first_occurrence]]
    blocks = np.array_split(unique_rows, len(unique_rows) // _BLOCK_SIZE + 1)
    probabilities = np.empty(len(flat_rows))
    probabilities[order] = np.concatenate([_integrate_beta_inequality(block) for block in blocks])[
        np.cumsum(is_first_occurrence) - 1
    ]
    return probabilities.reshape(rows.shape[:-1])


def _integrate_beta_inequality(rows: np.ndarray) -> np.ndarray:
    """Return P(Beta(a, b) < Beta(c, d)) for each row (a, b, c, d).

    The integrand is the density of the beta with the smaller log-odds variance times the CDF of
    the other, as a function of the log odds.
    """
    variance = special.polygamma(1, rows)
    first_variance, second_variance = variance[:, :2].sum(axis=1), variance[:, 2:].sum(axis=1)
    # Reversing a row exchanges the two variables, because P(X < Y) = P(1 - Y < 1 - X).
    a, b, c, d = np.where((second_variance <= first_variance)[:, None], rows, rows[:, ::-1]).T[
        ..., None
    ]
    centre, sd = np.log(c / d), np.sqrt(np.minimum(first_variance, second_variance))[:, None]
    log_odds, weights, cdf = _build_quadrature_rule(a, b, c, d, centre, sd)
    probabilities = (weights * cdf).sum(axis=1) / weights.sum(axis=1)
    # A small probability has its integrand in the tail, where the nodes are sparse. Repeat the
    # quadrature with nodes centred on the integrand.
    is_small = (probabilities > 0) & (probabilities < 1e-3)
    node_weights = (weights * cdf)[is_small] / (
        probabilities[is_small] * weights[is_small].sum(axis=1)
    )[:, None]
    centre = (node_weights * log_odds[is_small]).sum(axis=1, keepdims=True)
    integrand_sd = np.sqrt(
        (node_weights * (log_odds[is_small] - centre) ** 2).sum(axis=1, keepdims=True)
    )
    sd = np.maximum(integrand_sd, sd[is_small] / 2)
    _, weights, cdf = _build_quadrature_rule(
        a[is_small], b[is_small], c[is_small], d[is_small], centre, sd
    )
    probabilities[is_small] = (weights * cdf).sum(axis=1)
    return probabilities


def _build_quadrature_rule(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, centre: np.ndarray, sd: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return log-odds nodes, their weights under Beta(c, d), and the CDF of Beta(a, b) at each."""
    log_odds = centre + sd * np.sinh(_GRID)
    p, q = special.expit(log_odds), special.expit(-log_odds)
    density = np.exp(compute_log_beta_density(c + 1, d + 1, p, q)) * c * d / ((c + d) * (c + d + 1))
    return log_odds, density * sd * np.cosh(_GRID) * _GRID_STEP, compute_beta_cdf(a, b, p, q)


class CountDistribution(Parametric):
    """A distribution on consecutive integers, whose quantiles are found by search."""

    discrete = True

    def _ppf(self, p: np.ndarray) -> np.ndarray:
        return self._find_first_count(lambda k: self.cdf(k) >= p, p.shape)

    def _isf(self, p: np.ndarray) -> np.ndarray:
        return self._find_first_count(lambda k: self.sf(k) <= p, p.shape)

    def _find_first_count(self, predicate: Callable, shape: tuple[int, ...]) -> np.ndarray:
        """Return the smallest count that satisfies `predicate`, by exponential search."""
        start, end = self.support()
        low, high = np.broadcast_to(start - 1, shape), np.broadcast_to(start, shape)
        while not (is_satisfied := predicate(high)).all():
            next_high = np.minimum(start + 8 * (high - start + 1), end)
            low, high = np.where(is_satisfied, low, high), np.where(is_satisfied, high, next_high)
        while True:
            midpoint = np.floor(low / 2 + high / 2)
            is_active = (low < midpoint) & (midpoint < high)
            if not is_active.any():
                return high
            is_satisfied = predicate(midpoint)
            low = np.where(is_active & ~is_satisfied, midpoint, low)
            high = np.where(is_active & is_satisfied, midpoint, high)


def _compute_log_beta_binomial(
    alpha: np.ndarray, beta: np.ndarray, successes: np.ndarray, failures: np.ndarray
) -> np.ndarray:
    """Return the log mass, as likelihood x prior / posterior evaluated at the posterior mean."""
    a, b = alpha + successes, beta + failures
    p, q = a / (a + b), b / (a + b)
    log_likelihood = compute_log_beta_density(successes + 1, failures + 1, p, q) - np.log1p(
        successes + failures
    )
    return (
        log_likelihood
        + compute_log_beta_density(alpha, beta, p, q)
        - compute_log_beta_density(a, b, p, q)
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class BetaBinomial(CountDistribution):
    """Beta-binomial distribution: X - shift ~ Binomial(trials, p), p ~ Beta(alpha, beta).

    Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    trials : array_like
        Number of trials, an integer >= 0.
    alpha : array_like
        First shape parameter of the success probability, > 0.
    beta : array_like
        Second shape parameter of the success probability, > 0.
    shift : array_like, default 0
        Integer offset added to the count, >= 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.BetaBinomial(trials=8, alpha=1, beta=3)
    >>> print(distribution.mean, distribution.var)
    2.0 3.6
    """

    trials: Count
    alpha: Positive
    beta: Positive
    shift: Count = 0

    @cache_moment
    def mean(self) -> np.ndarray:
        return self.shift + self.trials * self.alpha / (self.alpha + self.beta)

    @cache_moment
    def var(self) -> np.ndarray:
        total = self.alpha + self.beta
        return self.trials * self.alpha * self.beta / total**2 * (total + self.trials) / (total + 1)

    def _ends(self) -> tuple[ArrayLike, ArrayLike]:
        return self.shift, self.shift + self.trials

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        k = x - self.shift
        return _compute_log_beta_binomial(self.alpha, self.beta, k, self.trials - k)

    # There are at most k successes if and only if the success probability is less than order
    # statistic k + 1 of `trials` uniform variables.
    def _cdf(self, x: np.ndarray) -> np.ndarray:
        k = x - self.shift
        return _compute_beta_inequality(self.alpha, self.beta, k + 1, self.trials - k)

    def _sf(self, x: np.ndarray) -> np.ndarray:
        k = x - self.shift
        return _compute_beta_inequality(k + 1, self.trials - k, self.alpha, self.beta)

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        rng = np.random.default_rng(seed)
        success_probability = rng.beta(self.alpha, self.beta, (size, *self.value_shape))
        return self.shift + rng.binomial(self.trials.astype(np.int64), success_probability)


@dataclass(frozen=True, eq=False, kw_only=True)
class BetaNegativeBinomial(CountDistribution):
    """Beta negative binomial distribution, with success probability p ~ Beta(alpha, beta).

    X - shift is the number of failures before the number of successes reaches `successes`.
    Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    successes : array_like
        Number of successes, > 0. It need not be an integer.
    alpha : array_like
        First shape parameter of the success probability, > 0.
    beta : array_like
        Second shape parameter of the success probability, > 0.
    shift : array_like, default 0
        Integer offset added to the count, >= 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.BetaNegativeBinomial(successes=2, alpha=3, beta=4)
    >>> print(distribution.mean, distribution.var)
    4.0 48.0
    """

    successes: Positive
    alpha: Positive
    beta: Positive
    shift: Count = 0

    @cache_moment
    def mean(self) -> np.ndarray:
        mean = self.shift + self.successes * self.beta / (self.alpha - 1)
        return np.where(self.alpha > 1, mean, np.inf)

    @cache_moment
    def var(self) -> np.ndarray:
        r, a, b = self.successes, self.alpha, self.beta
        return np.where(a > 2, r * b * (r + a - 1) * (a + b - 1) / ((a - 2) * (a - 1) ** 2), np.inf)

    def _ends(self) -> tuple[ArrayLike, ArrayLike]:
        return self.shift, np.inf

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        k = x - self.shift
        log_final_success_probability = -np.log1p(k / self.successes)
        return (
            _compute_log_beta_binomial(self.alpha, self.beta, self.successes, k)
            + log_final_success_probability
        )

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return _compute_beta_inequality(self.successes, x - self.shift + 1, self.alpha, self.beta)

    def _sf(self, x: np.ndarray) -> np.ndarray:
        return _compute_beta_inequality(self.alpha, self.beta, self.successes, x - self.shift + 1)

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        rng, shape = np.random.default_rng(seed), (size, *self.value_shape)
        # The lower bound prevents overflow of the odds, which occurs rarely for a very small alpha.
        success_weight = np.maximum(rng.gamma(self.alpha, size=shape), 1e-280)
        failure_odds = rng.gamma(self.beta, size=shape) / success_weight
        return self.shift + _sample_poisson(rng, rng.gamma(self.successes, failure_odds))


def _sample_poisson(rng: np.random.Generator, mean: np.ndarray) -> np.ndarray:
    # NumPy rejects a mean outside the int64 range, where the Poisson sd is <= 1e-9 of the mean.
    return np.where(mean < 1e18, rng.poisson(np.minimum(mean, 1e18)), mean)


@dataclass(frozen=True, eq=False, kw_only=True)
class NegativeBinomial(CountDistribution):
    """Negative binomial distribution: X ~ Poisson(m), m ~ Gamma(shape, rate=shape / mean).

    Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    mean : array_like
        Mean, > 0.
    shape : array_like
        Shape of the gamma mixing distribution, > 0. The variance is mean + mean^2 / shape.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.NegativeBinomial(mean=6, shape=3)
    >>> print(distribution.mean, distribution.var)
    6.0 18.0
    """

    mean: Positive
    shape: Positive

    @cache_moment
    def var(self) -> np.ndarray:
        return self.mean + self.mean**2 / self.shape

    @property
    def _trial_probabilities(self) -> tuple[np.ndarray, np.ndarray]:
        return self.shape / (self.shape + self.mean), self.mean / (self.shape + self.mean)

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        p, q = self._trial_probabilities
        return compute_log_beta_density(self.shape, x + 1, p, q) + np.log(p / (self.shape + x))

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return compute_beta_cdf(self.shape, x + 1, *self._trial_probabilities)

    def _sf(self, x: np.ndarray) -> np.ndarray:
        return compute_beta_cdf(x + 1, self.shape, *self._trial_probabilities[::-1])

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        rng = np.random.default_rng(seed)
        return _sample_poisson(
            rng, rng.gamma(self.shape, self.mean / self.shape, (size, *self.value_shape))
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Poisson(CountDistribution):
    """Poisson distribution whose log mass and `sf`, unlike SciPy's, are accurate at large means."""

    mean: Positive

    @cache_moment
    def var(self) -> np.ndarray:
        return self.mean

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return compute_log_gamma_density(x + 1, self.mean)

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return special.gammaincc(x + 1, self.mean)

    def _sf(self, x: np.ndarray) -> np.ndarray:
        return compute_gamma_cdf(x + 1, self.mean)


@dataclass(frozen=True, eq=False, kw_only=True)
class Categorical(CountDistribution):
    """Categorical distribution: P(X = shift + k) = p[k], for k = 0, ..., K - 1.

    Parameters
    ----------
    p : array_like of shape (..., K)
        Probabilities, >= 0, which sum to 1 along the last axis to within 1e-6. Leading axes
        index independent variables.
    shift : int, default 0
        The smallest value.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.Categorical(p=[0.25, 0.25, 0.5]).cdf([0, 1, 2]))
    [0.25 0.5  1.  ]
    """

    p: NonNegative
    shift: Real = 0

    def __post_init__(self) -> None:
        p, name = np.atleast_1d(validate_fields(self)["p"]), "Categorical's shift"
        shift = inputs.finite(name, self.shift, 0)
        inputs.require_valid_entries(name, shift, shift == np.floor(shift), "be an integer")
        total = p.sum(axis=-1)
        inputs.require_valid_entries(
            "sum(p)", total, np.abs(total - 1) < 1e-6, "be 1 for a Categorical distribution"
        )
        set_frozen_attributes(self, p=p / total[..., None], shift=shift, _shape=p.shape[:-1])

    @cache_moment
    def mean(self) -> np.ndarray:
        return self.shift + self.p @ np.arange(self.p.shape[-1])

    @cache_moment
    def var(self) -> np.ndarray:
        values = self.shift + np.arange(self.p.shape[-1])
        return (self.p * (values - self.mean[..., None]) ** 2).sum(axis=-1)

    def take(self, indices: ArrayLike) -> Univariate:
        return replace(self, p=self.p.reshape(-1, self.p.shape[-1])[np.asarray(indices)])

    def _ends(self) -> tuple[ArrayLike, ArrayLike]:
        return self.shift, self.shift + self.p.shape[-1] - 1

    def _index_table(self, table: np.ndarray, x: np.ndarray) -> np.ndarray:
        table = np.broadcast_to(table, (*np.shape(x), table.shape[-1]))
        indices = np.nan_to_num(x - self.shift).astype(int)
        values = np.take_along_axis(table, indices[..., None], axis=-1)
        return np.where(np.isnan(x), np.nan, values[..., 0])

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return self._index_table(np.log(self.p), x)

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return self._index_table(np.cumsum(self.p, axis=-1), x)

    def _sf(self, x: np.ndarray) -> np.ndarray:
        suffix_sums = np.cumsum(self.p[..., ::-1], axis=-1)[..., ::-1]
        return self._index_table(np.roll(suffix_sums, -1, axis=-1), x)
