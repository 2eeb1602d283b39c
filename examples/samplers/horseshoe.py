"""Horseshoe regression with inverse gamma auxiliary variables (Makalic and Schmidt 2016).

conjucheck check examples/samplers/horseshoe.py
"""

import numpy as np
import pymc as pm

data_rng = np.random.default_rng(2)
n, p = 20, 4
X = data_rng.normal(size=(n, p))
y = X @ [2.0, 0.0, 0.0, -1.0] + data_rng.normal(size=n)

with pm.Model() as model:
    nu = pm.InverseGamma("nu", 0.5, 1, shape=p)
    xi = pm.InverseGamma("xi", 0.5, 1)
    lambda2 = pm.InverseGamma("lambda2", 0.5, 1 / nu)
    tau2 = pm.InverseGamma("tau2", 0.5, 1 / xi)
    beta = pm.Normal("beta", 0, (lambda2 * tau2) ** 0.5)
    pm.Normal("y", X @ beta, 1, observed=y)


def step(state, rng):
    cov = np.linalg.inv(X.T @ X + np.diag(1 / (state["lambda2"] * state["tau2"])))
    state["beta"] = beta = rng.multivariate_normal(cov @ X.T @ y, cov, method="cholesky")
    state["lambda2"] = 1 / rng.exponential(1 / (1 / state["nu"] + beta**2 / (2 * state["tau2"])))
    scale = 1 / state["xi"] + np.sum(beta**2 / state["lambda2"]) / 2
    state["tau2"] = scale / rng.gamma((p + 1) / 2)
    state["nu"] = (1 + 1 / state["lambda2"]) / rng.gamma(1.0, size=p)
    state["xi"] = (1 + 1 / state["tau2"]) / rng.gamma(1.0)
    return state
