"""Semi-conjugate regression: independent priors on the coefficients and on the noise precision.

conjucheck check examples/gibbs_regression.py
"""

import numpy as np
import pymc as pm
from scipy import stats

import conjucheck as cc

X = np.column_stack([np.ones(6), [0.3, 1.1, 1.4, 2.2, 2.9, 3.5]])
y = np.array([1.2, 1.9, 2.6, 2.8, 4.1, 4.4])
prior_mean, prior_precision = np.array([0.5, -0.2]), np.array([[0.8, 0.3], [0.3, 1.7]])
shape, rate = 2.5, 1.5

with pm.Model() as model:
    w = pm.MvNormal("w", prior_mean, tau=prior_precision)
    tau = pm.Gamma("tau", shape, rate)
    pm.Normal("y", X @ w, tau=tau, observed=y)


def derive_w_conditional(tau):
    precision = prior_precision + tau * X.T @ X
    mean = np.linalg.solve(precision, prior_precision @ prior_mean + tau * X.T @ y)
    return cc.MultivariateNormal(mean=mean, precision=precision)


def derive_tau_conditional(w):
    return stats.gamma(shape + len(y) / 2, scale=1 / (rate + np.sum((y - X @ w) ** 2) / 2))


conditionals = {"w": derive_w_conditional, "tau": derive_tau_conditional}
