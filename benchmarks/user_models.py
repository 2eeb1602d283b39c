"""Twelve small conjugate models, with new random data in every process.

`python -m benchmarks.user_models MODE` runs them all: MODE is `check`, `nutpie` or `pymc`.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from scipy import stats

DRAW_COUNT = 5000
Claims = dict[str, Any]
rng = np.random.default_rng()


def _draw_sample_size() -> int:
    return int(rng.integers(5, 40))


def define_bernoulli() -> Claims:
    y = rng.binomial(1, 0.3, _draw_sample_size())
    pm.Bernoulli("y", pm.Beta("p", 2, 3), observed=y)
    return {"p": stats.beta(2 + y.sum(), 3 + len(y) - y.sum())}


def define_binomial() -> Claims:
    trials = rng.integers(5, 20, _draw_sample_size())
    y = rng.binomial(trials, 0.6)
    pm.Binomial("y", trials, pm.Beta("p", 1.5, 2.5), observed=y)
    return {"p": stats.beta(1.5 + y.sum(), 2.5 + (trials - y).sum())}


def define_geometric() -> Claims:
    y = rng.geometric(0.3, _draw_sample_size())
    pm.Geometric("y", pm.Beta("p", 2, 3), observed=y)
    return {"p": stats.beta(2 + len(y), 3 + (y - 1).sum())}


def define_poisson() -> Claims:
    y = rng.poisson(4, _draw_sample_size())
    pm.Poisson("y", pm.Gamma("rate", 3, 2), observed=y)
    return {"rate": stats.gamma(3 + y.sum(), scale=1 / (2 + len(y)))}


def define_exponential() -> Claims:
    y = rng.exponential(5, _draw_sample_size())
    pm.Exponential("y", pm.Gamma("rate", 2, 1.5), observed=y)
    return {"rate": stats.gamma(2 + len(y), scale=1 / (1.5 + y.sum()))}


def define_normal_mean() -> Claims:
    y = rng.normal(1, 2, _draw_sample_size())
    pm.Normal("y", pm.Normal("mu", 0.5, 3), 2, observed=y)
    variance = 1 / (1 / 9 + len(y) / 4)
    return {"mu": stats.norm(variance * (0.5 / 9 + y.sum() / 4), np.sqrt(variance))}


def define_normal_precision() -> Claims:
    y = rng.normal(0, 2, _draw_sample_size())
    pm.Normal("y", 0, tau=pm.Gamma("tau", 3, 2), observed=y)
    return {"tau": stats.gamma(3 + len(y) / 2, scale=1 / (2 + y @ y / 2))}


def define_normal_variance() -> Claims:
    y = rng.normal(0, 2, _draw_sample_size())
    pm.Normal("y", 0, pm.math.sqrt(pm.InverseGamma("s2", 3, 8)), observed=y)
    return {"s2": stats.invgamma(3 + len(y) / 2, scale=8 + y @ y / 2)}


def define_normal_mean_variance() -> Claims:
    y = rng.normal(1, 2, _draw_sample_size())
    sd = pm.math.sqrt(pm.InverseGamma("s2", 3, 8))
    pm.Normal("y", pm.Normal("mu", 0, sd / 2), sd, observed=y)
    kappa = 4 + len(y)
    return {
        "s2": stats.invgamma(3 + len(y) / 2, scale=8 + (y @ y - y.sum() ** 2 / kappa) / 2),
        "mu": lambda s2: stats.norm(y.sum() / kappa, np.sqrt(s2 / kappa)),
    }


def define_multinomial() -> Claims:
    y, alpha = rng.multinomial(30, [0.2, 0.3, 0.5]), np.array([2, 3, 1.5])
    pm.Multinomial("y", 30, pm.Dirichlet("p", alpha), observed=y)
    return {"p": stats.dirichlet(alpha + y)}


def define_regression() -> Claims:
    design = np.vander(rng.uniform(-1, 1, _draw_sample_size()), 2)
    t = rng.normal(design @ [0.5, -0.3], 0.2)
    pm.Normal("t", design @ pm.Normal("w", 0, tau=2.0, shape=2), tau=25.0, observed=t)
    cov = np.linalg.inv(2 * np.eye(2) + 25 * design.T @ design)
    return {"w": stats.multivariate_normal(25 * cov @ design.T @ t, cov)}


def define_poisson_vector() -> Claims:
    y = rng.poisson(3, (_draw_sample_size(), 5))
    pm.Poisson("y", pm.Gamma("rates", 2, 0.7, shape=5), observed=y)
    return {"rates": stats.gamma(2 + y.sum(axis=0), scale=1 / (0.7 + len(y)))}


MODEL_DEFINITIONS = (
    define_bernoulli,
    define_binomial,
    define_geometric,
    define_poisson,
    define_exponential,
    define_normal_mean,
    define_normal_precision,
    define_normal_variance,
    define_normal_mean_variance,
    define_multinomial,
    define_regression,
    define_poisson_vector,
)


def build_model(define_model: Callable[[], Claims]) -> tuple[pm.Model, Claims]:
    with pm.Model() as model:
        return model, define_model()


def sample_and_summarise(model: pm.Model, sampler: str, draws: int) -> None:
    """Run the baseline: `pm.sample` followed by `az.summary`."""
    import arviz as az

    from conjucheck.parallel import get_core_count

    options = {"progressbar": False, "compute_convergence_checks": False}
    cores = min(4, get_core_count())
    az.summary(
        pm.sample(draws, chains=4, cores=cores, nuts_sampler=sampler, model=model, **options)
    )


def main(mode: str) -> None:
    for model, posterior in map(build_model, MODEL_DEFINITIONS):
        if mode == "check":
            import conjucheck as cc

            cc.assert_passes(cc.check(model, posterior, draws=DRAW_COUNT))
        else:
            sample_and_summarise(model, mode, DRAW_COUNT)


if __name__ == "__main__":
    main(sys.argv[1])
