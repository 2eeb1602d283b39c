"""The PyMC model of the upper bound of uniform data.

`prior=None` selects the reference prior.
"""

import numpy as np
import pymc as pm
from pymc.distributions.transforms import Interval

from conjucheck.mcmc_models.priors import Prior, create_power_prior


def build_uniform_model(y: np.ndarray, prior: Prior | None) -> pm.Model:
    # The likelihood is zero for bound < max(y). NUTS diverges at that discontinuity unless the
    # transform maps it to minus infinity.
    lower_bound = y.max(initial=0 if prior is None else float(prior["scale"]))
    support_options = {"default_transform": Interval(lower=lower_bound), "initval": 2 * lower_bound}
    with pm.Model() as model:
        if prior is None:
            bound = create_power_prior("bound", -1.0, **support_options)
        else:
            bound = pm.Pareto("bound", alpha=prior["shape"], m=prior["scale"], **support_options)
        pm.Uniform("y", lower=np.float64(0), upper=bound, observed=y)
    return model
