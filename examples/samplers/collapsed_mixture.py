"""A normal mixture whose labels are drawn with the weights and the means integrated out.

conjucheck check examples/samplers/collapsed_mixture.py
"""

import numpy as np
import pymc as pm

y = np.array([-2.1, -1.4, -0.3, 0.4, 1.6, 2.3])
component_count, concentration, prior_variance = 2, 1.5, 4.0

with pm.Model() as model:
    weights = pm.Dirichlet("weights", np.full(component_count, concentration))
    means = pm.Normal("means", 0, prior_variance**0.5, shape=component_count)
    z = pm.Categorical("z", weights, shape=len(y))
    pm.Normal("y", means[z], 1, observed=y)


def step(state, rng):
    z = state["z"]
    counts = np.bincount(z, minlength=component_count)
    sums = np.bincount(z, weights=y, minlength=component_count)
    for i in range(len(y)):
        counts[z[i]] -= 1
        sums[z[i]] -= y[i]
        variances = 1 / (counts + 1 / prior_variance)
        spread = 1 + variances
        masses = np.exp(-((y[i] - variances * sums) ** 2) / (2 * spread)) / np.sqrt(spread)
        masses *= counts + concentration
        z[i] = rng.choice(component_count, p=masses / masses.sum())
        counts[z[i]] += 1
        sums[z[i]] += y[i]
    variances = 1 / (counts + 1 / prior_variance)
    means = rng.normal(variances * sums, np.sqrt(variances))
    weights = rng.dirichlet(concentration + counts)
    return {"z": z, "means": means, "weights": weights}
