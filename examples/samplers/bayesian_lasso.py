"""The Bayesian lasso as a scale mixture of normals (Park and Casella 2008).

conjucheck check examples/samplers/bayesian_lasso.py
"""

import numpy as np
import pymc as pm
from scipy import linalg

data_rng = np.random.default_rng(1)
n, p, penalty = 20, 4, 1.5
X = data_rng.normal(size=(n, p)) + data_rng.normal(size=(n, 1))
y = X @ [1.5, 0.0, -0.8, 0.0] + data_rng.normal(size=n)

with pm.Model() as model:
    sigma2 = pm.InverseGamma("sigma2", 2, 2)
    tau2 = pm.Exponential("tau2", penalty**2 / 2, shape=p)
    beta = pm.Normal("beta", 0, (sigma2 * tau2) ** 0.5)
    pm.Normal("y", X @ beta, sigma2**0.5, observed=y)


def step(state, rng):
    sigma2, tau2 = state["sigma2"], state["tau2"]
    L = np.linalg.cholesky(X.T @ X + np.diag(1 / tau2))
    mean = linalg.cho_solve((L, True), X.T @ y)
    beta = mean + np.sqrt(sigma2) * np.linalg.solve(L.T, rng.standard_normal(p))
    rate = 2 + (np.sum((y - X @ beta) ** 2) + np.sum(beta**2 / tau2)) / 2
    sigma2 = 1 / rng.gamma(2 + (n + p) / 2, 1 / rate)
    tau2 = 1 / rng.wald(penalty * np.sqrt(sigma2) / np.abs(beta), penalty**2)
    return {"beta": beta, "sigma2": sigma2, "tau2": tau2}
