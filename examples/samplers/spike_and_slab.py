"""Stochastic search variable selection with single-site indicators (George and McCulloch 1993).

conjucheck check examples/samplers/spike_and_slab.py
"""

import numpy as np
import pymc as pm
from scipy import special

data_rng = np.random.default_rng(4)
n, p, spike_sd, slab_sd = 20, 4, 0.2, 1.5
X = data_rng.normal(size=(n, p)) + data_rng.normal(size=(n, 1))
y = X @ [0.8, 0.0, 0.0, -0.4] + data_rng.normal(size=n)

with pm.Model() as model:
    weight = pm.Beta("weight", 2, 2)
    gamma = pm.Bernoulli("gamma", weight, shape=p)
    beta = pm.Normal("beta", 0, pm.math.switch(gamma, slab_sd, spike_sd))
    pm.Normal("y", X @ beta, 1, observed=y)


def step(state, rng):
    beta, gamma = state["beta"], state["gamma"]
    for j in range(p):
        residual = y - X @ beta + X[:, j] * beta[j]
        precision = X[:, j] @ X[:, j] + (slab_sd if gamma[j] else spike_sd) ** -2
        beta[j] = rng.normal(X[:, j] @ residual / precision, precision**-0.5)
    for j in range(p):
        log_odds = special.logit(state["weight"]) + np.log(spike_sd / slab_sd)
        log_odds += beta[j] ** 2 * (spike_sd**-2 - slab_sd**-2) / 2
        gamma[j] = rng.random() < special.expit(log_odds)
    state["weight"] = rng.beta(2 + gamma.sum(), 2 + p - gamma.sum())
    return state
