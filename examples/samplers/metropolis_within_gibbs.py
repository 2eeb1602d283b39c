"""A Poisson-gamma hierarchy, with a random walk on the logarithm of the shape.

conjucheck check examples/samplers/metropolis_within_gibbs.py
"""

import math

import numpy as np
import pymc as pm

counts = np.array([5, 1, 7, 14, 3, 0])
exposures = np.array([9.4, 1.6, 6.3, 12.6, 0.5, 3.1])
n = len(counts)

with pm.Model() as model:
    alpha = pm.Exponential("alpha", 1)
    beta = pm.Gamma("beta", 2, 1)
    rates = pm.Gamma("rates", alpha, beta, shape=n)
    pm.Poisson("counts", rates * exposures, observed=counts)


def compute_log_conditional(alpha, beta, rates):
    return alpha * (n * math.log(beta) + np.log(rates).sum() - 1) - n * math.lgamma(alpha)


def step(state, rng):
    alpha = state["alpha"]
    rates = rng.gamma(alpha + counts, 1 / (state["beta"] + exposures))
    beta = rng.gamma(2 + n * alpha, 1 / (1 + rates.sum()))
    proposal = alpha * math.exp(0.5 * rng.standard_normal())
    log_ratio = compute_log_conditional(proposal, beta, rates)
    log_ratio -= compute_log_conditional(alpha, beta, rates)
    log_ratio += math.log(proposal / alpha)
    if math.log(rng.random()) < log_ratio:
        alpha = proposal
    return {"alpha": alpha, "beta": beta, "rates": rates}
