from contextlib import suppress

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import conjucheck as cc
from conjucheck.backends.pymc.description import describe_model


def test_description_shows_named_parameter_values():
    with pm.Model() as model:
        tau = pm.Gamma("tau", 3, 2)
        sd = pm.Deterministic("sd", tau**-0.5)
        w = pm.MvNormal("w", mu=[1, -2], tau=np.diag([4.0, 2.0]))
        pm.Normal("y", pm.Data("x", np.ones((20, 2))) @ w, sd, observed=np.zeros(20))
        pm.Potential("tilt", -w.sum() * tau)
        pm.Truncated("cut", pm.Normal.dist(tau), lower=0)
    *leading_lines, truncated_line = describe_model(model)
    assert leading_lines == [
        "tau ~ Gamma(alpha=3, scale=0.5)",
        "sd = f(tau)",
        "w ~ MvNormal(mu=[1, -2], cov=[[0.25, 0], [0, 0.5]])",
        "y ~ Normal(mu=f(w), sigma=sd), observed",
        "tilt adds to the log density f(tau, w)",
    ]
    assert truncated_line.startswith("cut ~ Truncated")
    assert "tau" in truncated_line


def test_check_describes_truncated_likelihood():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 3, 2)
        pm.Truncated("y", pm.Exponential.dist(rate), lower=2, observed=[2.5, 4.0])
    result = cc.check(model, {"rate": stats.gamma(5, scale=1 / 4.5)}, sampler=None)
    assert result.verdict == "pass"
    assert result.description.model[1] == "y ~ Truncated(f(rate)), observed"


IDENTITY, ZEROS, ADJACENCY = np.eye(2), np.zeros(2), np.array([[0, 1], [1, 0]])
NORMAL, HALF_NORMAL, MV_NORMAL = (
    pm.Normal.dist(),
    pm.HalfNormal.dist(),
    pm.MvNormal.dist(ZEROS, IDENTITY),
)
# The arguments after the name, as a function of a parameter p, if they are not (p, 2, 3, 4).
ARGUMENTS = {
    "AR": lambda p: dict(rho=[p], init_dist=NORMAL, steps=3),
    "AsymmetricLaplace": lambda p: dict(kappa=p, mu=0, b=1),
    "CAR": lambda p: dict(mu=ZEROS, W=ADJACENCY, alpha=p, tau=1),
    "Categorical": lambda p: dict(p=[p, 1 - p]),
    "Censored": lambda p: dict(dist=pm.Normal.dist(p), lower=0, upper=None),
    "CustomDist": lambda p: (p, dict(dist=lambda p, size: pm.Normal.dist(p, size=size).exp())),
    "DensityDist": lambda p: (p, dict(logp=lambda value, p: -p * value**2)),
    "Dirichlet": lambda p: dict(a=[p, 1]),
    "DirichletMultinomial": lambda p: dict(n=3, a=[p, 1]),
    "EulerMaruyama": lambda p: dict(
        dt=1, sde_fn=lambda x, a: (a * x, 1), sde_pars=(p,), init_dist=NORMAL, steps=3
    ),
    "ExGaussian": lambda p: dict(mu=p, sigma=1, nu=1),
    "GARCH11": lambda p: dict(omega=p, alpha_1=0.1, beta_1=0.1, initial_vol=1, steps=3),
    "GaussianRandomWalk": lambda p: dict(sigma=p, init_dist=NORMAL, steps=3),
    "ICAR": lambda p: dict(W=ADJACENCY, sigma=p),
    "Interpolated": lambda p: dict(x_points=np.arange(3.0), pdf_points=np.ones(3)),
    "KroneckerNormal": lambda p: dict(mu=np.zeros(4), covs=[IDENTITY, IDENTITY], sigma=p),
    "LKJCholeskyCov": lambda p: dict(eta=2, n=2, sd_dist=pm.HalfNormal.dist(p)),
    "LKJCorr": lambda p: dict(n=3, eta=2),
    "MatrixNormal": lambda p: dict(mu=IDENTITY, rowcov=p * IDENTITY, colcov=IDENTITY),
    "Mixture": lambda p: dict(w=[p, 1 - p], comp_dists=[NORMAL, HALF_NORMAL]),
    "Multinomial": lambda p: dict(n=3, p=[p, 1 - p]),
    "MvGaussianRandomWalk": lambda p: dict(
        mu=ZEROS, cov=p * IDENTITY, init_dist=MV_NORMAL, steps=3
    ),
    "MvNormal": lambda p: dict(mu=ZEROS, cov=p * IDENTITY),
    "MvStudentT": lambda p: dict(nu=p, mu=ZEROS, scale=IDENTITY),
    "MvStudentTRandomWalk": lambda p: dict(
        nu=p, mu=ZEROS, scale=IDENTITY, init_dist=MV_NORMAL, steps=3
    ),
    "NormalMixture": lambda p: dict(w=[p, 1 - p], mu=[0, 1], sigma=1),
    "OrderedLogistic": lambda p: dict(eta=p, cutpoints=[0, 1]),
    "OrderedMultinomial": lambda p: dict(eta=p, cutpoints=[0, 1], n=3),
    "OrderedProbit": lambda p: dict(eta=p, cutpoints=[0, 1]),
    "RandomWalk": lambda p: dict(innovation_dist=pm.Laplace.dist(0, p), init_dist=NORMAL, steps=3),
    "Simulator": lambda p: (lambda rng, p, size: rng.normal(p, size=size), p, {}),
    "SkewStudentT": lambda p: dict(a=p, b=2),
    "StickBreakingWeights": lambda p: dict(alpha=p, K=3),
    "Truncated": lambda p: dict(dist=pm.Gamma.dist(2, p), lower=1),
    "Wishart": lambda p: dict(nu=4, V=p * IDENTITY),
    "ZeroSumNormal": lambda p: dict(sigma=p, shape=3),
}
NOT_DISTRIBUTIONS = {
    "Continuous",
    "Discrete",
    "Distribution",
    "SymbolicRandomVariable",
    "WishartBartlett",
}


def add_variable(family, p):
    if family in ARGUMENTS:
        arguments = ARGUMENTS[family](p)
        *positional_arguments, keywords = (
            arguments if isinstance(arguments, tuple) else (arguments,)
        )
        return getattr(pm, family)("x", *positional_arguments, **keywords)
    for argument_count in range(5):  # the fewest positional arguments that the family accepts
        with suppress(TypeError, ValueError):
            return getattr(pm, family)("x", *(p, 2, 3, 4)[:argument_count])
    pytest.fail(f"ARGUMENTS needs an entry for {family}")


@pytest.mark.filterwarnings("ignore")  # PyMC warns of deprecations and default transforms
@pytest.mark.parametrize("family", sorted({*pm.distributions.__all__} - NOT_DISTRIBUTIONS))
def test_description_supports_every_pymc_distribution(family):
    with pm.Model() as model:
        add_variable(family, pm.Beta("p", 2, 3))
    lines = describe_model(model)
    assert lines[0] == "p ~ Beta(alpha=2, beta=3)"
    assert sum(line.startswith("x ~ ") for line in lines) == 1
