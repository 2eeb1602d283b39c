"""A Gaussian factor model whose scores and loadings are updated by rows.

conjucheck check examples/samplers/factor_model.py
"""

import numpy as np
import pymc as pm

data_rng = np.random.default_rng(6)
n, p, k = 5, 3, 2
Y = data_rng.normal(size=(n, k)) @ data_rng.normal(size=(k, p)) + data_rng.normal(size=(n, p)) / 2

with pm.Model() as model:
    scores = pm.Normal("scores", 0, 1, shape=(n, k))
    loadings = pm.Normal("loadings", 0, 1, shape=(p, k))
    psi = pm.Gamma("psi", 3, 1, shape=p)
    pm.Normal("Y", scores @ loadings.T, tau=psi, observed=Y)


def step(state, rng):
    scores, loadings, psi = state["scores"], state["loadings"], state["psi"]
    cov = np.linalg.inv(np.eye(k) + loadings.T * psi @ loadings)
    for i in range(n):
        scores[i] = rng.multivariate_normal(cov @ loadings.T @ (psi * Y[i]), cov)
    for j in range(p):
        cov = np.linalg.inv(np.eye(k) + psi[j] * scores.T @ scores)
        mean = psi[j] * cov @ scores.T @ Y[:, j]
        loadings[j] = mean + np.linalg.cholesky(cov) @ rng.standard_normal(k)
    squares = np.sum((Y - scores @ loadings.T) ** 2, axis=0)
    psi[:] = rng.gamma(3 + n / 2, 1 / (1 + squares / 2))
    return state
