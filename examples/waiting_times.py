"""Exponential waiting times under a gamma prior: the posterior, the predictive and the evidence.

conjucheck check examples/waiting_times.py
"""

import numpy as np
import pymc as pm
from scipy import special, stats

waits = np.array([2.0, 3.0, 7.0, 8.0])
a, b = 2.0, 1.5

with pm.Model() as model:
    rate = pm.Gamma("rate", a, b)
    pm.Exponential("wait", rate, observed=waits)

a_n, b_n = a + len(waits), b + waits.sum()
posterior = {"rate": stats.gamma(a_n, scale=1 / b_n)}
predictive = {"wait": stats.lomax(a_n, scale=b_n)}
log_evidence = a * np.log(b) - a_n * np.log(b_n) + special.gammaln(a_n) - special.gammaln(a)
