"""The posteriors of the calibration study: Gaussian, skewed, heavy-tailed and dependent."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from scipy import stats

from conjucheck.catalogue.runner import find_case
from conjucheck.samplers.protocol import Sampler
from conjucheck.samplers.registry import prepare_sampler
from conjucheck.validation.comparison.claim_distribution import ClaimDistribution
from conjucheck.validation.comparison.evaluation import create_claim_distribution

TargetFactory = Callable[[], tuple[pm.Model, Any]]


def _build_prior_target(exact: Any, family: Any, **parameters: Any) -> TargetFactory:
    def create_target() -> tuple[pm.Model, Any]:
        with pm.Model() as model:
            family("x", **parameters)
        return model, {"x": exact}

    return create_target


def _build_catalogue_target(name: str) -> TargetFactory:
    def create_target() -> tuple[pm.Model, Any]:
        problem = find_case(name)[1].problem()
        return problem.build_model(), problem.posterior

    return create_target


_ALPHA = np.array([0.8, 2.5, 6.0])
TARGETS = {
    "normal": _build_prior_target(stats.norm(3, 0.4), pm.Normal, mu=3, sigma=0.4),
    "gamma, shape 6": _build_prior_target(stats.gamma(6, scale=1 / 21), pm.Gamma, alpha=6, beta=21),
    "gamma, shape 0.5": _build_prior_target(
        stats.gamma(0.5, scale=1 / 3), pm.Gamma, alpha=0.5, beta=3
    ),
    "beta(0.7, 9)": _build_prior_target(stats.beta(0.7, 9), pm.Beta, alpha=0.7, beta=9),
    "inverse gamma, shape 3.5": _build_prior_target(
        stats.invgamma(3.5, scale=8), pm.InverseGamma, alpha=3.5, beta=8
    ),
    "Student t, 3 degrees": _build_prior_target(stats.t(3), pm.StudentT, nu=3, mu=0, sigma=1),
    "Pareto, shape 2.5": _build_prior_target(stats.pareto(2.5, scale=3), pm.Pareto, alpha=2.5, m=3),
    "Dirichlet": _build_prior_target(stats.dirichlet(_ALPHA), pm.Dirichlet, a=_ALPHA),
    "line, N = 2": _build_catalogue_target("bishop-2"),
    "normal-inverse-gamma": _build_catalogue_target("normal-inverse-gamma-typical"),
}


def prepare_target(name: str) -> tuple[ClaimDistribution, Sampler]:
    model, posterior = TARGETS[name]()
    exact = create_claim_distribution(posterior, None)
    return exact, prepare_sampler(model, "nutpie", list(exact.claim.shapes))
