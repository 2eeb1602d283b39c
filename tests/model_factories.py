"""Small PyMC models, with posteriors that are computed independently of the package."""

import numpy as np
import pymc as pm
from scipy import stats

WAITS = np.array([2.0, 3.0, 7.0, 8.0])
RATE_POSTERIOR = {"rate": stats.gamma(6, scale=1 / 21)}


def build_waiting_time_model(shape=2, rate=1, waits=WAITS):
    with pm.Model() as model:
        pm.Exponential("wait", pm.Gamma("rate", shape, rate), observed=waits)
    return model


def generate_line_data(count):
    rng = np.random.RandomState(20)
    x = rng.uniform(-1, 1, 1000)
    t = -0.3 + 0.5 * x + rng.normal(0, 0.2, 1000)
    return np.column_stack([np.ones(count), x[:count]]), t[:count]


def build_line_model(design, t, alpha=2.0):
    with pm.Model() as model:
        w = pm.Normal("w", 0, tau=alpha, shape=design.shape[1])
        pm.Normal("t", pm.Data("design", design) @ w, tau=25.0, observed=t)
    return model


def compute_line_moments(design, t, alpha=2.0):
    """Return the posterior mean and covariance, by least squares with prior pseudo-observations."""
    rows = np.vstack([5 * design, np.sqrt(alpha) * np.eye(design.shape[1])])
    pseudo_inverse = np.linalg.pinv(rows)
    return pseudo_inverse[:, : len(t)] @ (5 * t), pseudo_inverse @ pseudo_inverse.T


def build_line_posterior(design, t, alpha=2.0):
    return {"w": stats.multivariate_normal(*compute_line_moments(design, t, alpha))}


HEIGHTS = np.array([1.2, 3.1, 0.4, 2.6, 1.9])


def build_mean_variance_model(y=HEIGHTS):
    with pm.Model() as model:
        s2 = pm.InverseGamma("s2", 3, 8)
        mu = pm.Normal("mu", 0.5, pm.math.sqrt(s2 / 2))
        pm.Normal("y", mu, pm.math.sqrt(s2), observed=y)
    return model


def compute_mean_variance_parameters(y=HEIGHTS):
    """Return the posterior's (mean, kappa, shape, scale)."""
    kappa = 2 + len(y)
    mean = (1 + y.sum()) / kappa
    return mean, kappa, 3 + len(y) / 2, 8 + (((y - mean) ** 2).sum() + 2 * (mean - 0.5) ** 2) / 2


def build_mean_variance_factors(mean, kappa, shape, scale):
    return {
        "s2": stats.invgamma(shape, scale=scale),
        "mu": lambda s2: stats.norm(mean, np.sqrt(s2 / kappa)),
    }


def sample_autoregressive(rng, rho, shape):
    """Return standard normal draws with lag-one autocorrelation `rho` along the second axis."""
    from scipy.signal import lfilter

    innovations = rng.standard_normal(shape)
    innovations[:, 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], innovations, axis=1)
