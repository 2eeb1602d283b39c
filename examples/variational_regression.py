"""Variational linear regression, with unknown weight and noise precisions (Bishop, chapter 10).

conjucheck check examples/variational_regression.py
"""

import numpy as np
import pymc as pm
from scipy import special

import conjucheck as cc

x = np.linspace(-1, 1, 10)
t = np.array([-0.2, -0.9, -1.1, -0.8, -0.4, 0.5, 0.7, 1.2, 0.6, 0.1])
design = np.vander(x, 4, increasing=True)
n, m = design.shape
a0, b0, c0, d0 = 0.01, 0.02, 2.0, 0.3

with pm.Model() as model:
    alpha = pm.Gamma("alpha", a0, b0)
    beta = pm.Gamma("beta", c0, d0)
    w = pm.Normal("w", 0, tau=alpha, shape=m)
    pm.Normal("t", design @ w, tau=beta, observed=t)


def compute_expected_norm(w):
    return w.mean @ w.mean + np.trace(w.cov)


def compute_expected_error(w):
    return ((t - design @ w.mean) ** 2).sum() + np.trace(design.T @ design @ w.cov)


def update_w(alpha, beta):
    precision = alpha.mean * np.eye(m) + beta.mean * design.T @ design
    mean = np.linalg.solve(precision, beta.mean * design.T @ t)
    return cc.MultivariateNormal(mean=mean, precision=precision)


def update_alpha(w):
    return cc.Gamma(shape=a0 + m / 2, rate=b0 + compute_expected_norm(w) / 2)


def update_beta(w):
    return cc.Gamma(shape=c0 + n / 2, rate=d0 + compute_expected_error(w) / 2)


def compute_precision_terms(q, shape, rate, count, squares):
    """Return the terms of a precision: its prior, its entropy and its `count` normals."""
    log_mean = special.digamma(q.shape) - np.log(q.rate)
    prior = shape * np.log(rate) - special.gammaln(shape) + (shape - 1) * log_mean - rate * q.mean
    entropy = special.gammaln(q.shape) - (q.shape - 1) * log_mean - q.shape * (np.log(q.rate) - 1)
    return prior + entropy + (count * (log_mean - np.log(2 * np.pi)) - q.mean * squares) / 2


def compute_elbo(w, alpha, beta):
    return (
        compute_precision_terms(alpha, a0, b0, m, compute_expected_norm(w))
        + compute_precision_terms(beta, c0, d0, n, compute_expected_error(w))
        + np.linalg.slogdet(2 * np.pi * np.e * w.cov)[1] / 2
    )


updates = {"w": update_w, "alpha": update_alpha, "beta": update_beta}
initial = {"alpha": cc.Gamma(shape=a0, rate=b0), "beta": cc.Gamma(shape=c0, rate=d0)}
elbo = compute_elbo

if __name__ == "__main__":
    print(cc.check_variational(model, updates, initial=initial, elbo=elbo).message)
