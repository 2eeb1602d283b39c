"""The recording generator must draw from the same distributions as NumPy's."""

import numpy as np
import pytest
from scipy import stats

from conjucheck.validation.kernels.generator import ReplayGenerator
from conjucheck.validation.kernels.tape import Tape
from conjucheck.validation.kernels.variates import SIMPLE_METHODS, VariateKind

ARGUMENTS = {
    "beta": (2.0, 0.7),
    "binomial": (9, 0.3),
    "chisquare": (3.0,),
    "choice": ([3, 5, 9],),
    "dirichlet": ([0.8, 2.0, 3.0],),
    "exponential": (2.0,),
    "f": (4.0, 9.0),
    "gamma": (2.5, 3.0),
    "geometric": (0.3,),
    "gumbel": (1.0, 2.0),
    "hypergeometric": (7, 9, 6),
    "integers": (2, 7),
    "laplace": (1.0, 2.0),
    "logistic": (1.0, 2.0),
    "lognormal": (0.3, 0.5),
    "multinomial": (7, [0.2, 0.5, 0.3]),
    "multivariate_normal": ([1.0, 2.0], [[2.0, 0.8], [0.8, 1.0]]),
    "negative_binomial": (3, 0.4),
    "noncentral_chisquare": (3.0, 2.0),
    "noncentral_f": (4.0, 9.0, 2.0),
    "normal": (1.0, 2.0),
    "pareto": (3.0,),
    "poisson": (4.0,),
    "power": (3.0,),
    "rayleigh": (2.0,),
    "standard_cauchy": (),
    "standard_exponential": (),
    "standard_gamma": (0.6,),
    "standard_t": (4.0,),
    "triangular": (0.0, 1.0, 4.0),
    "uniform": (-1.0, 3.0),
    "vonmises": (2.5, 1.5),
    "wald": (2.0, 3.0),
    "weibull": (1.7,),
}


@pytest.mark.parametrize("method", ARGUMENTS)
def test_draws_quantiles_and_density_match_numpy(method):
    assert ARGUMENTS.keys() >= SIMPLE_METHODS.keys()
    rng, tape = ReplayGenerator((lambda: None).__code__), Tape(np.ones(1), np.ones(1))
    rng.load_tape(tape, [], {})
    actual = getattr(rng, method)(*ARGUMENTS[method], size=20_000)
    expected = getattr(np.random.default_rng(1), method)(*ARGUMENTS[method], size=20_000)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    weights = np.arange(1, actual[0].size + 1) ** 2
    samples = (values.reshape(20_000, -1) @ weights for values in (actual, expected))
    assert stats.ks_2samp(*samples, method="asymp").pvalue > 1e-5

    call = tape.calls[0]
    values = call.values.reshape(20_000, -1)[:, 0]
    lower, upper = tape.invert_score((0, 0), stats.norm.ppf([0.2, 0.7]))
    assert np.mean(values < lower) - 0.015 < 0.2 < np.mean(values <= lower) + 0.015
    is_continuous = call.family.kind is VariateKind.CONTINUOUS
    grid = np.linspace(lower, upper, 2001) if is_continuous else np.arange(lower, upper + 1)
    density = np.broadcast_to(np.exp(tape.compute_log_density((0, 0), grid)), grid.shape)
    mass = np.trapezoid(density, grid) if is_continuous else density.sum()
    assert mass == pytest.approx(np.mean((values >= lower) & (values <= upper)), abs=0.015)
