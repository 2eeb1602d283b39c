"""PyMC models of a normal mean with known variance.

`prior=None` selects the flat prior.
"""

import numpy as np
import pymc as pm

from conjucheck.mcmc_models.priors import Prior


def build_normal_mean_model(y: np.ndarray, sd: np.ndarray, prior: Prior | None) -> pm.Model:
    with pm.Model() as model:
        mu = pm.Flat("mu") if prior is None else pm.Normal("mu", prior["mean"], prior["sd"])
        pm.Normal("y", mu=mu, sigma=sd, observed=y)
    return model


def build_multivariate_normal_mean_model(
    y: np.ndarray, cov: np.ndarray, prior: Prior | None
) -> pm.Model:
    with pm.Model() as model:
        if prior is None:
            mu = pm.Flat("mu", shape=len(cov))
        else:
            mu = pm.MvNormal("mu", mu=prior["mean"], cov=prior["cov"])
        pm.MvNormal("y", mu=mu, cov=cov, observed=y.reshape(-1, len(cov)))
    return model
