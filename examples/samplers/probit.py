"""Probit regression with truncated normal latent variables (Albert and Chib 1993).

conjucheck check examples/samplers/probit.py
"""

import numpy as np
import pymc as pm
from scipy import stats

data_rng = np.random.default_rng(3)
n, prior_variance = 12, 4.0
X = np.column_stack([np.ones(n), data_rng.normal(size=n)])
y = X @ [0.3, 1.0] + data_rng.normal(size=n) > 0
lower, upper = np.where(y, 0, -np.inf), np.where(y, np.inf, 0)
cov = np.linalg.inv(X.T @ X + np.eye(2) / prior_variance)

with pm.Model() as model:
    beta = pm.Normal("beta", 0, prior_variance**0.5, shape=2)
    z = pm.Normal("z", X @ beta, 1, initval=np.where(y, 1.0, -1.0))
    pm.Potential("y", pm.math.switch(pm.math.eq(z > 0, y), 0, -np.inf))


def step(state, rng):
    mean = X @ state["beta"]
    z = stats.truncnorm.rvs(lower - mean, upper - mean, loc=mean, scale=1.0, random_state=rng)
    beta = stats.multivariate_normal.rvs(cov @ X.T @ z, cov, random_state=rng)
    return {"z": z, "beta": beta}
