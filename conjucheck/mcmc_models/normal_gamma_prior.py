"""PyMC models of a normal mean and variance.

`prior=None` selects the reference prior.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from conjucheck.mcmc_models.priors import Prior, create_gamma_prior, inverse_gamma_or_reference


def _create_mean_and_sd(prior: Prior | None) -> tuple[pt.TensorVariable, pt.TensorVariable]:
    sd = pt.sqrt(inverse_gamma_or_reference("variance", prior))
    if prior is None:
        return pm.Flat("mu"), sd
    return pm.Normal("mu", mu=prior["mean"], sigma=sd * np.sqrt(prior["cov"])), sd


def build_normal_inverse_gamma_model(y: np.ndarray, prior: Prior | None) -> pm.Model:
    with pm.Model() as model:
        mu, sd = _create_mean_and_sd(prior)
        pm.Normal("y", mu=mu, sigma=sd, observed=y)
    return model


def build_log_normal_model(y: np.ndarray, prior: Prior | None) -> pm.Model:
    with pm.Model() as model:
        mu, sd = _create_mean_and_sd(prior)
        pm.LogNormal("y", mu=mu, sigma=sd, observed=y)
    return model


def build_normal_gamma_model(y: np.ndarray, prior: Prior | None) -> pm.Model:
    with pm.Model() as model:
        precision = create_gamma_prior("precision", prior)
        if prior is None:
            mu = pm.Flat("mu")
        else:
            mu = pm.Normal("mu", mu=prior["mean"], tau=prior["kappa"] * precision)
        pm.Normal("y", mu=mu, tau=precision, observed=y)
    return model
