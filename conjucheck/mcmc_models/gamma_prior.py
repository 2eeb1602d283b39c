"""PyMC models with a gamma or an inverse gamma prior.

`prior=None` selects the reference prior.
"""

import numpy as np
import pymc as pm

from conjucheck.mcmc_models.priors import Prior, create_gamma_prior, inverse_gamma_or_reference


def build_poisson_model(
    y: np.ndarray, prior: Prior | None, exposure: np.ndarray | None = None
) -> pm.Model:
    with pm.Model() as model:
        rate = create_gamma_prior("rate", prior, power=-0.5)
        pm.Poisson("y", mu=rate if exposure is None else rate * exposure, observed=y)
    return model


def build_exponential_model(
    y: np.ndarray, prior: Prior | None, censored: np.ndarray | None = None
) -> pm.Model:
    with pm.Model() as model:
        rate = create_gamma_prior("rate", prior)
        if censored is None:
            pm.Exponential("y", lam=rate, observed=y)
        else:
            censoring_limits = np.where(censored, y, np.inf)
            pm.Censored(
                "y", pm.Exponential.dist(lam=rate), lower=None, upper=censoring_limits, observed=y
            )
    return model


def build_gamma_model(y: np.ndarray, shape: np.ndarray, prior: Prior | None) -> pm.Model:
    with pm.Model() as model:
        rate = create_gamma_prior("rate", prior)
        pm.Gamma("y", alpha=shape, beta=rate, observed=y)
    return model


def build_inverse_gamma_model(y: np.ndarray, shape: np.ndarray, prior: Prior | None) -> pm.Model:
    with pm.Model() as model:
        scale = create_gamma_prior("scale", prior)
        pm.InverseGamma("y", alpha=shape, beta=scale, observed=y)
    return model


def build_pareto_model(y: np.ndarray, minimum: np.ndarray, prior: Prior | None) -> pm.Model:
    with pm.Model() as model:
        tail_index = create_gamma_prior("tail_index", prior)
        pm.Pareto("y", alpha=tail_index, m=minimum, observed=y)
    return model


def build_normal_precision_model(y: np.ndarray, mean: np.ndarray, prior: Prior | None) -> pm.Model:
    with pm.Model() as model:
        precision = create_gamma_prior("precision", prior)
        pm.Normal("y", mu=mean, tau=precision, observed=y)
    return model


def build_normal_variance_model(y: np.ndarray, mean: np.ndarray, prior: Prior | None) -> pm.Model:
    with pm.Model() as model:
        variance = inverse_gamma_or_reference("variance", prior)
        pm.Normal("y", mu=mean, sigma=pm.math.sqrt(variance), observed=y)
    return model


def build_weibull_model(y: np.ndarray, shape: np.ndarray, prior: Prior | None) -> pm.Model:
    with pm.Model() as model:
        theta = inverse_gamma_or_reference("theta", prior)
        pm.Weibull("y", alpha=shape, beta=theta ** (1 / shape), observed=y)
    return model
