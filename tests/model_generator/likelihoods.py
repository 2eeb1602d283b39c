"""Conjugate likelihoods of a scalar parameter `x`, each with one known constant `c`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
from scipy import stats

from model_generator import families
from model_generator.random_values import draw_location, draw_log_uniform, draw_positive


@dataclass(frozen=True, repr=False)
class Likelihood:
    """`update_parameters(a, b, y, c, total)` is the formula that the oracle confirms.

    `a` and `b` are the prior's parameters, and `total(terms)` sums over the observations.
    """

    name: str
    family: families.Family
    distribution: stats.rv_continuous | stats.rv_discrete
    get_scipy_arguments: Callable
    pymc_class: type
    get_pymc_arguments: Callable
    update_parameters: Callable
    draw_constant: Callable = draw_positive

    def __repr__(self):
        return self.name

    def compute_log_density(self, y, x, c):
        is_discrete = isinstance(self.distribution, stats.rv_discrete)
        method = self.distribution.logpmf if is_discrete else self.distribution.logpdf
        return method(y, **self.get_scipy_arguments(x, c))


def _draw_trial_count(rng, is_extreme, shape):
    return np.ceil(draw_positive(rng, is_extreme, shape)).astype(int)


def _draw_moderate_constant(rng, is_extreme, shape):
    return draw_log_uniform(rng, *((1e-2, 30) if is_extreme else (0.3, 3)), shape)


def _update_normal(mean, sd, y, noise_sd, total):
    precision = sd**-2 + total(noise_sd**-2)
    return (mean / sd**2 + total(y) / noise_sd**2) / precision, precision**-0.5


def _update_log_normal(mean, sd, y, noise_sd, total):
    return _update_normal(mean, sd, np.log(y), noise_sd, total)


def _update_von_mises(direction, concentration, y, c, total):
    resultant = concentration * np.exp(1j * direction) + c * total(np.exp(1j * y))
    return np.angle(resultant), np.abs(resultant)


NORMAL_MEAN = Likelihood(
    "normal mean",
    families.NORMAL,
    stats.norm,
    lambda x, c: dict(loc=x, scale=c),
    pm.Normal,
    lambda x, c: dict(mu=x, sigma=c),
    _update_normal,
)
LIKELIHOODS = (
    NORMAL_MEAN,
    Likelihood(
        "Poisson rate",
        families.GAMMA,
        stats.poisson,
        lambda x, c: dict(mu=x * c),
        pm.Poisson,
        lambda x, c: dict(mu=x * c),
        lambda a, b, y, c, total: (a + total(y), b + total(c)),
        _draw_moderate_constant,
    ),
    Likelihood(
        "exponential rate",
        families.GAMMA,
        stats.expon,
        lambda x, c: dict(scale=1 / x),
        pm.Exponential,
        lambda x, c: dict(lam=x),
        lambda a, b, y, c, total: (a + total(1), b + total(y)),
    ),
    Likelihood(
        "gamma rate",
        families.GAMMA,
        stats.gamma,
        lambda x, c: dict(a=c, scale=1 / x),
        pm.Gamma,
        lambda x, c: dict(alpha=c, beta=x),
        lambda a, b, y, c, total: (a + total(c), b + total(y)),
        _draw_moderate_constant,
    ),
    Likelihood(
        "normal precision",
        families.GAMMA,
        stats.norm,
        lambda x, c: dict(loc=c, scale=x**-0.5),
        pm.Normal,
        lambda x, c: dict(mu=c, tau=x),
        lambda a, b, y, c, total: (a + total(0.5), b + total((y - c) ** 2) / 2),
        draw_location,
    ),
    Likelihood(
        "normal variance",
        families.INVERSE_GAMMA,
        stats.norm,
        lambda x, c: dict(loc=c, scale=np.sqrt(x)),
        pm.Normal,
        lambda x, c: dict(mu=c, sigma=pm.math.sqrt(x)),
        lambda a, b, y, c, total: (a + total(0.5), b + total((y - c) ** 2) / 2),
        draw_location,
    ),
    Likelihood(
        "Laplace scale",
        families.INVERSE_GAMMA,
        # `stats.laplace.logpdf` underflows in the tails.
        stats.gennorm,
        lambda x, c: dict(beta=1, loc=c, scale=x),
        pm.Laplace,
        lambda x, c: dict(mu=c, b=x),
        lambda a, b, y, c, total: (a + total(1), b + total(np.abs(y - c))),
        draw_location,
    ),
    Likelihood(
        "Bernoulli probability",
        families.BETA,
        stats.bernoulli,
        lambda x, c: dict(p=x),
        pm.Bernoulli,
        lambda x, c: dict(p=x),
        lambda a, b, y, c, total: (a + total(y), b + total(1 - y)),
    ),
    Likelihood(
        "binomial probability",
        families.BETA,
        stats.binom,
        lambda x, c: dict(n=c, p=x),
        pm.Binomial,
        lambda x, c: dict(n=c, p=x),
        lambda a, b, y, c, total: (a + total(y), b + total(c - y)),
        _draw_trial_count,
    ),
    Likelihood(
        "geometric probability",
        families.BETA,
        stats.geom,
        lambda x, c: dict(p=x),
        pm.Geometric,
        lambda x, c: dict(p=x),
        lambda a, b, y, c, total: (a + total(1), b + total(y - 1)),
    ),
    Likelihood(
        "negative binomial probability",
        families.BETA,
        stats.nbinom,
        lambda x, c: dict(n=c, p=x),
        pm.NegativeBinomial,
        lambda x, c: dict(n=c, p=x),
        lambda a, b, y, c, total: (a + total(c), b + total(y)),
        _draw_moderate_constant,
    ),
    Likelihood(
        "log-normal median",
        families.LOG_NORMAL,
        stats.lognorm,
        lambda x, c: dict(s=c, scale=x),
        pm.LogNormal,
        lambda x, c: dict(mu=pm.math.log(x), sigma=c),
        _update_log_normal,
        _draw_moderate_constant,
    ),
    Likelihood(
        "uniform upper bound",
        families.PARETO,
        stats.uniform,
        lambda x, c: dict(scale=x),
        pm.Uniform,
        lambda x, c: dict(lower=0.0, upper=x),
        lambda a, b, y, c, total: (a + total(1), np.maximum(b, y.max(axis=0, initial=0))),
    ),
    Likelihood(
        "von Mises direction",
        families.VON_MISES,
        stats.vonmises,
        lambda x, c: dict(kappa=c, loc=x),
        pm.VonMises,
        lambda x, c: dict(mu=x, kappa=c),
        _update_von_mises,
    ),
)
