"""A mixture of three normals, with a discrete label for each observation.

conjucheck check examples/gibbs_mixture.py
"""

import numpy as np
import pymc as pm
from scipy import special, stats

import conjucheck as cc

y = np.array([-2.1, -1.4, 0.3, 0.9, 2.7, 3.3, 3.8])
concentration, prior_means = np.array([1.5, 2.0, 0.8]), np.array([-1.0, 0.5, 2.0])
prior_sd, noise_sd = 2.0, 0.8

with pm.Model() as model:
    weights = pm.Dirichlet("weights", concentration)
    means = pm.Normal("means", prior_means, prior_sd)
    labels = pm.Categorical("labels", weights, shape=len(y))
    pm.Normal("y", means[labels], noise_sd, observed=y)


def derive_labels_conditional(weights, means):
    log_weights = np.log(weights) + stats.norm(means, noise_sd).logpdf(y[:, None])
    return cc.Categorical(p=special.softmax(log_weights, axis=1))


def derive_weights_conditional(labels):
    return stats.dirichlet(concentration + np.bincount(labels, minlength=3))


def derive_means_conditional(labels):
    variance = 1 / (1 / prior_sd**2 + np.bincount(labels, minlength=3) / noise_sd**2)
    sums = np.bincount(labels, y, minlength=3)
    return stats.norm(
        variance * (prior_means / prior_sd**2 + sums / noise_sd**2), np.sqrt(variance)
    )


conditionals = {
    "labels": derive_labels_conditional,
    "weights": derive_weights_conditional,
    "means": derive_means_conditional,
}
