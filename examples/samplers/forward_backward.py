"""A local level model, by forward filtering and backward sampling (Carter and Kohn 1994).

conjucheck check examples/samplers/forward_backward.py
"""

import numpy as np
import pymc as pm

data_rng = np.random.default_rng(7)
length, initial_variance = 10, 4.0
y = np.cumsum(data_rng.normal(0, 0.7, length)) + data_rng.normal(size=length)

with pm.Model() as model:
    q = pm.InverseGamma("q", 3, 1)
    r = pm.InverseGamma("r", 3, 2)
    x = pm.Flat("x", shape=length)
    pm.Potential("x_initial", pm.logp(pm.Normal.dist(0, initial_variance**0.5), x[0]))
    pm.Potential("x_steps", pm.logp(pm.Normal.dist(x[:-1], q**0.5), x[1:]))
    pm.Normal("y", x, r**0.5, observed=y)


def step(state, rng):
    q, r = state["q"], state["r"]
    means, variances = [], []
    mean, variance = 0.0, initial_variance
    for observation in y:
        gain = variance / (variance + r)
        mean += gain * (observation - mean)
        means.append(mean)
        variances.append((1 - gain) * variance)
        variance = variances[-1] + q
    x = np.empty(length)
    x[-1] = rng.normal(means[-1], np.sqrt(variances[-1]))
    for t in reversed(range(length - 1)):
        gain = variances[t] / (variances[t] + q)
        x[t] = rng.normal(means[t] + gain * (x[t + 1] - means[t]), np.sqrt(gain * q))
    q = 1 / rng.gamma(3 + (length - 1) / 2, 1 / (1 + np.sum(np.diff(x) ** 2) / 2))
    r = 1 / rng.gamma(3 + length / 2, 1 / (2 + np.sum((y - x) ** 2) / 2))
    return {"x": x, "q": q, "r": r}
