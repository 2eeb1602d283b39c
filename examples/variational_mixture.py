"""A mixture of three normals with unknown weights, means and precisions (Bishop, chapter 10).

conjucheck check examples/variational_mixture.py
"""

import numpy as np
import pymc as pm
from scipy import special, stats

import conjucheck as cc

y = np.array([-2.1, -1.4, -1.9, 0.3, 0.9, 0.5, 2.7, 3.3, 3.8, 2.9])
component_count, concentration, prior_sd, a0, b0 = 3, 0.8, 3.0, 2.0, 0.7

with pm.Model() as model:
    weights = pm.Dirichlet("weights", np.full(component_count, concentration))
    means = pm.Normal("means", 0, prior_sd, shape=component_count)
    precisions = pm.Gamma("precisions", a0, b0, shape=component_count)
    labels = pm.Categorical("labels", weights, shape=len(y))
    pm.Normal("y", means[labels], tau=precisions[labels], observed=y)


def compute_log_weights(weights):
    return special.digamma(weights.alpha) - special.digamma(weights.alpha.sum())


def compute_log_precisions(precisions):
    return special.digamma(precisions.shape) - np.log(precisions.rate)


def compute_expected_squares(means):
    return (y[:, None] - means.mean) ** 2 + means.var


def compute_log_scores(weights, means, precisions):
    """Return E[log p(y, label)] for each observation and component."""
    squares = precisions.mean * compute_expected_squares(means)
    log_normals = (compute_log_precisions(precisions) - np.log(2 * np.pi) - squares) / 2
    return compute_log_weights(weights) + log_normals


def update_labels(weights, means, precisions):
    return cc.Categorical(p=special.softmax(compute_log_scores(weights, means, precisions), axis=1))


def update_weights(labels):
    return cc.Dirichlet(alpha=concentration + labels.p.sum(axis=0))


def update_means(labels, precisions):
    variance = 1 / (prior_sd**-2 + precisions.mean * labels.p.sum(axis=0))
    return cc.Normal(mean=variance * precisions.mean * (y @ labels.p), sd=np.sqrt(variance))


def update_precisions(labels, means):
    squares = (labels.p * compute_expected_squares(means)).sum(axis=0)
    return cc.Gamma(shape=a0 + labels.p.sum(axis=0) / 2, rate=b0 + squares / 2)


def compute_elbo(labels, weights, means, precisions):
    label_terms = labels.p * compute_log_scores(weights, means, precisions) + special.entr(labels.p)
    weight_terms = (concentration - 1) * compute_log_weights(weights)
    weight_terms -= special.gammaln(concentration)
    mean_terms = np.log(means.sd / prior_sd) + (1 - (means.mean**2 + means.var) / prior_sd**2) / 2
    precision_terms = (a0 - 1) * compute_log_precisions(precisions) - b0 * precisions.mean
    precision_terms += a0 * np.log(b0) - special.gammaln(a0)
    precision_terms += stats.gamma(precisions.shape, scale=1 / precisions.rate).entropy()
    return (
        label_terms.sum()
        + (weight_terms + mean_terms + precision_terms).sum()
        + special.gammaln(component_count * concentration)
        + stats.dirichlet(weights.alpha).entropy()
    )


updates = {
    "labels": update_labels,
    "weights": update_weights,
    "means": update_means,
    "precisions": update_precisions,
}
initial = {
    "weights": cc.Dirichlet(alpha=np.ones(component_count)),
    "means": cc.Normal(mean=np.linspace(-1, 2, component_count), sd=1),
    "precisions": cc.Gamma(shape=np.full(component_count, a0), rate=b0),
}
elbo = compute_elbo

if __name__ == "__main__":
    print(cc.check_variational(model, updates, initial=initial, elbo=elbo).message)
