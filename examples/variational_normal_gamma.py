"""A normal with unknown mean and precision, approximated by q(mu) q(tau) (Bishop, chapter 10).

conjucheck check examples/variational_normal_gamma.py
"""

import numpy as np
import pymc as pm
from scipy import special, stats

import conjucheck as cc

x = np.array([1.2, 3.1, 0.4, 2.6, 1.9, 2.2])
mu0, lambda0, a0, b0, n = 0.5, 2.0, 3.0, 1.5, len(x)

with pm.Model() as model:
    tau = pm.Gamma("tau", a0, b0)
    mu = pm.Normal("mu", mu0, tau=lambda0 * tau)
    pm.Normal("x", mu, tau=tau, observed=x)


def compute_expected_squares(mu):
    """Return E[sum (x - mu)^2 + lambda0 (mu - mu0)^2]."""
    squares = ((x - mu.mean()) ** 2).sum() + lambda0 * (mu.mean() - mu0) ** 2
    return squares + (n + lambda0) * mu.var()


def update_mu(tau):
    mean = (lambda0 * mu0 + x.sum()) / (lambda0 + n)
    return stats.norm(mean, ((lambda0 + n) * tau.mean()) ** -0.5)


def update_tau(mu):
    return stats.gamma(a0 + (n + 1) / 2, scale=1 / (b0 + compute_expected_squares(mu) / 2))


def compute_elbo(mu, tau):
    log_tau = special.digamma(tau.args[0]) + np.log(tau.kwds["scale"])
    normals = (n + 1) * (log_tau - np.log(2 * np.pi)) + np.log(lambda0)
    normals -= tau.mean() * compute_expected_squares(mu)
    prior = a0 * np.log(b0) - special.gammaln(a0) + (a0 - 1) * log_tau - b0 * tau.mean()
    return normals / 2 + prior + mu.entropy() + tau.entropy()


updates = {"mu": update_mu, "tau": update_tau}
initial = {"tau": stats.gamma(2, scale=1)}
elbo = compute_elbo

if __name__ == "__main__":
    print(cc.check_variational(model, updates, initial=initial, elbo=elbo).message)
