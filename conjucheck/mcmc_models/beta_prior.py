"""PyMC models of a success probability, and of the marked items in a finite population."""

import numpy as np
import pymc as pm

from conjucheck.mcmc_models.priors import Prior


def build_bernoulli_model(y: np.ndarray, prior: Prior) -> pm.Model:
    with pm.Model() as model:
        p = pm.Beta("p", alpha=prior["alpha"], beta=prior["beta"])
        pm.Bernoulli("y", p=p, observed=y)
    return model


def build_binomial_model(y: np.ndarray, trials: np.ndarray, prior: Prior) -> pm.Model:
    with pm.Model() as model:
        p = pm.Beta("p", alpha=prior["alpha"], beta=prior["beta"])
        pm.Binomial("y", n=trials.astype(np.int64), p=p, observed=y)
    return model


def build_negative_binomial_model(y: np.ndarray, successes: np.ndarray, prior: Prior) -> pm.Model:
    with pm.Model() as model:
        p = pm.Beta("p", alpha=prior["alpha"], beta=prior["beta"])
        pm.NegativeBinomial("y", n=successes, p=p, observed=y)
    return model


def build_geometric_model(y: np.ndarray, prior: Prior) -> pm.Model:
    with pm.Model() as model:
        p = pm.Beta("p", alpha=prior["alpha"], beta=prior["beta"])
        pm.Geometric("y", p=p, observed=y)
    return model


def build_hypergeometric_model(
    y: np.ndarray,
    trials: np.ndarray,
    prior: Prior,
    removed_count: float = 0,
    removed_marked_count: float = 0,
) -> pm.Model:
    """Return the model of successive samples without replacement.

    `removed_count` items, of which `removed_marked_count` were marked, were removed beforehand.
    """
    y, trials = y.astype(np.int64), np.broadcast_to(trials, y.shape).astype(np.int64)
    population = prior["trials"].astype(np.int64)
    removed_counts = np.int64(removed_count) + np.cumsum(trials) - trials
    removed_marked_counts = np.int64(removed_marked_count) + np.cumsum(y) - y
    with pm.Model() as model:
        marked_count = pm.BetaBinomial(
            "marked", n=population, alpha=prior["alpha"], beta=prior["beta"]
        )
        remaining_counts = population - removed_counts
        pm.HyperGeometric(
            "y", N=remaining_counts, k=marked_count - removed_marked_counts, n=trials, observed=y
        )
    return model
