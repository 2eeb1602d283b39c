"""PyMC models of category probabilities."""

import numpy as np
import pymc as pm

from conjucheck.mcmc_models.priors import Prior


def build_categorical_model(y: np.ndarray, prior: Prior) -> pm.Model:
    with pm.Model() as model:
        p = pm.Dirichlet("p", a=prior["alpha"])
        pm.Categorical("y", p=p, observed=y.astype(np.int64))
    return model


def build_multinomial_model(y: np.ndarray, prior: Prior) -> pm.Model:
    counts = y.reshape(-1, len(prior["alpha"])).astype(np.int64)
    with pm.Model() as model:
        p = pm.Dirichlet("p", a=prior["alpha"])
        pm.Multinomial("y", n=counts.sum(axis=1), p=p, observed=counts)
    return model


def build_markov_model(y: np.ndarray, prior: Prior, previous: np.ndarray | None = None) -> pm.Model:
    """Return the model of the transitions from `previous` to `y`.

    Without `previous`, `y` is a path, and the likelihood is conditional on its first state.
    """
    if previous is None:
        previous, y = y[:-1], y[1:]
    previous = np.broadcast_to(previous, y.shape).astype(np.int64)
    with pm.Model() as model:
        p = pm.Dirichlet("p", a=prior["alpha"])
        pm.Categorical("y", p=p[previous], observed=y.astype(np.int64))
    return model
