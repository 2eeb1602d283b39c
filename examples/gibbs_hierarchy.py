"""A hierarchical normal model with an unknown mean `mu` and between-group variance `tau2`.

conjucheck check examples/gibbs_hierarchy.py
"""

import numpy as np
import pymc as pm
from scipy import stats

y = np.array([2.8, 0.8, -0.3, 1.7])
sd = np.array([1.5, 1.0, 1.6, 0.7])

with pm.Model() as model:
    mu = pm.Normal("mu", 0.4, 3)
    tau2 = pm.InverseGamma("tau2", 2.5, 1.8)
    theta = pm.Normal("theta", mu, pm.math.sqrt(tau2), shape=len(y))
    pm.Normal("y", theta, sd, observed=y)


def derive_theta_conditional(mu, tau2):
    variance = 1 / (1 / tau2 + 1 / sd**2)
    return stats.norm(variance * (mu / tau2 + y / sd**2), np.sqrt(variance))


def derive_mu_conditional(theta, tau2):
    variance = 1 / (1 / 3**2 + len(y) / tau2)
    return stats.norm(variance * (0.4 / 3**2 + theta.sum() / tau2), np.sqrt(variance))


def derive_tau2_conditional(theta, mu):
    return stats.invgamma(2.5 + len(y) / 2, scale=1.8 + np.sum((theta - mu) ** 2) / 2)


conditionals = {
    "theta": derive_theta_conditional,
    "mu": derive_mu_conditional,
    "tau2": derive_tau2_conditional,
}
