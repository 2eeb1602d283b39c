"""The PyMC model of a mean direction."""

import numpy as np
import pymc as pm
from pymc.distributions.transforms import circular

from conjucheck.mcmc_models.priors import Prior


def build_von_mises_model(y: np.ndarray, concentration: np.ndarray, prior: Prior) -> pm.Model:
    # pm.VonMises has the support [-pi, pi], and rejects a concentration of zero.
    y, prior_direction = (
        np.arctan2(np.sin(angle), np.cos(angle)) for angle in (y, prior["direction"])
    )
    with pm.Model() as model:
        if prior["concentration"]:
            mu = pm.VonMises("mu", mu=prior_direction, kappa=prior["concentration"])
        else:
            mu = pm.Uniform("mu", -np.float64(np.pi), np.float64(np.pi), default_transform=circular)
        pm.VonMises("y", mu=mu, kappa=concentration, observed=y)
    return model
