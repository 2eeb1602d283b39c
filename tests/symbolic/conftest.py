import pymc as pm
import pytest


@pytest.fixture(autouse=True)
def symbolic_corrections():
    """Override the fixture that disables them."""


@pytest.fixture(scope="module")
def waiting_times():
    """A model in which a == b, and len(wait) == 2 * a."""
    with pm.Model() as model:
        rate = pm.Gamma("rate", alpha=pm.Data("a", 2.0), beta=pm.Data("b", 2.0))
        pm.Exponential("wait", lam=rate, observed=[1.0, 2.0, 3.0, 4.5])
    return model


@pytest.fixture(scope="module")
def semi_conjugate():
    with pm.Model() as model:
        tau = pm.Gamma("tau", alpha=pm.Data("a", 2.0), beta=pm.Data("b", 3.0))
        pm.Normal("y", pm.Normal("mu", 1, 2), tau=tau, observed=[1.0, 2.0, 3.5])
    return model
