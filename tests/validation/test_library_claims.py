"""Claims from PyMC, PreliZ and NumPyro, and functions of the variables of a submodel."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import conjucheck as cc
from conjucheck.validation.claims.factors import bind_distribution
from conjucheck.validation.claims.scipy_adapter import convert_distribution

pz = pytest.importorskip("preliz")
dist = pytest.importorskip("numpyro.distributions")

COV, MEAN = np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([0.5, -1.0])
P, ALPHA = np.array([0.25, 0.125, 0.625]), np.array([1.5, 2.0, 4.0])
# Each SciPy distribution is followed by equal ones.
EQUIVALENTS = {
    "normal": lambda: (
        stats.norm([1, 1], 2),
        pm.Normal.dist(1, tau=0.25, shape=2),
        pz.Normal([1, 1], tau=0.25),
        dist.Normal(1, 2).expand([2]).to_event(1),
    ),
    "t": lambda: (
        stats.t(3, 1, 2),
        pm.StudentT.dist(3, mu=1, sigma=2),
        pz.StudentT(3, 1, 2),
        dist.StudentT(3, 1, 2),
    ),
    "gamma": lambda: (
        stats.gamma(6, scale=1 / 21),
        pm.Gamma.dist(6, 21),
        pz.Gamma(mu=6 / 21, sigma=6**0.5 / 21),
        dist.Gamma(6, 21),
    ),
    "exponential": lambda: (
        stats.expon(scale=1 / 3),
        pm.Exponential.dist(3),
        pz.Exponential(3),
        dist.Exponential(3),
    ),
    "half-normal": lambda: (stats.halfnorm(0, 2), pz.HalfNormal(2), dist.HalfNormal(2)),
    "chi2": lambda: (stats.chi2(5), pm.ChiSquared.dist(5), pz.ChiSquared(5), dist.Chi2(5)),
    "inverse gamma": lambda: (
        stats.invgamma(3, scale=2),
        pm.InverseGamma.dist(3, 2),
        pz.InverseGamma(3, 2),
        dist.InverseGamma(3, 2),
    ),
    "beta": lambda: (stats.beta(2, 5), pm.Beta.dist(2, 5), pz.Beta(2, 5), dist.Beta(2, 5)),
    "pareto": lambda: (
        stats.pareto(3, scale=2),
        pm.Pareto.dist(3, 2),
        pz.Pareto(3, 2),
        dist.Pareto(2, 3),
    ),
    "log-normal": lambda: (
        stats.lognorm(0.5, scale=np.e),
        pm.LogNormal.dist(1, 0.5),
        pz.LogNormal(1, 0.5),
        dist.LogNormal(1, 0.5),
    ),
    "von Mises": lambda: (
        stats.vonmises(3, 0),
        pm.VonMises.dist(0, 3),
        pz.VonMises(0, 3),
        dist.VonMises(0, 3),
    ),
    "Wald": lambda: (stats.invgauss(0.75, scale=2), pm.Wald.dist(1.5, 2), pz.Wald(1.5, 2)),
    "truncated normal": lambda: (
        stats.truncnorm(-0.5, np.inf, 1, 2),
        pm.TruncatedNormal.dist(1, 2, lower=0),
        pz.TruncatedNormal(1, 2, 0, np.inf),
    ),
    "Poisson": lambda: (stats.poisson(3), pm.Poisson.dist(3), pz.Poisson(3), dist.Poisson(3)),
    "Bernoulli": lambda: (
        stats.bernoulli(0.25),
        pm.Bernoulli.dist(0.25),
        pz.Bernoulli(0.25),
        dist.Bernoulli(0.25),
        dist.Bernoulli(logits=-np.log(3)),
    ),
    "binomial": lambda: (
        stats.binom(7, 0.25),
        pm.Binomial.dist(7, 0.25),
        pz.Binomial(7, 0.25),
        dist.Binomial(7, 0.25),
    ),
    "negative binomial": lambda: (
        stats.nbinom(2, 0.25),
        pm.NegativeBinomial.dist(mu=6, alpha=2),
        pz.NegativeBinomial(6, 2),
        dist.GammaPoisson(2, 1 / 3),
        dist.NegativeBinomial2(6, 2),
        dist.NegativeBinomialProbs(2, 0.75),
    ),
    "beta-binomial": lambda: (
        stats.betabinom(5, 2, 3),
        pm.BetaBinomial.dist(n=5, alpha=2, beta=3),
        pz.BetaBinomial(2, 3, 5),
        dist.BetaBinomial(2, 3, 5),
    ),
    "categorical": lambda: (
        stats.rv_discrete(values=(range(3), P)),
        pm.Categorical.dist(P),
        pz.Categorical(P),
        dist.Categorical(P),
        dist.Categorical(logits=np.log(P)),
    ),
    "Dirichlet": lambda: (
        stats.dirichlet(ALPHA),
        pm.Dirichlet.dist(ALPHA),
        pz.Dirichlet(ALPHA),
        dist.Dirichlet(ALPHA),
    ),
    "Dirichlet-multinomial": lambda: (
        stats.dirichlet_multinomial(ALPHA, 6),
        pm.DirichletMultinomial.dist(6, ALPHA),
        dist.DirichletMultinomial(ALPHA, 6),
    ),
    "multivariate normal": lambda: (
        stats.multivariate_normal(MEAN, COV),
        pm.MvNormal.dist(MEAN, tau=np.linalg.inv(COV)),
        pz.MvNormal(MEAN, COV),
        dist.MultivariateNormal(MEAN, COV),
    ),
    "multivariate t": lambda: (
        stats.multivariate_t(MEAN, COV, 4),
        pm.MvStudentT.dist(4, mu=MEAN, scale=COV),
        dist.MultivariateStudentT(4, MEAN, np.linalg.cholesky(COV)),
    ),
    "Wishart": lambda: (
        stats.wishart(4, COV),
        pm.Wishart.dist(4, COV),
        pz.Wishart(4, COV),
        dist.Wishart(4, COV),
    ),
    "inverse Wishart": lambda: (stats.invwishart(5, COV), dist.InverseWishart(5, COV)),
    "multinomial": lambda: (stats.multinomial(4, P), pm.Multinomial.dist(4, P)),
}


@pytest.mark.parametrize("family", EQUIVALENTS)
def test_converted_log_density_equals_scipy(family):
    import jax

    with jax.enable_x64():
        expected, *sources = EQUIVALENTS[family]()
    expected = convert_distribution(expected)
    values = expected.sample(6, 1)
    for source in sources:
        actual = convert_distribution(source)
        assert (actual.value_shape, actual.discrete) == (expected.value_shape, expected.discrete)
        np.testing.assert_allclose(actual.logpdf(values), expected.logpdf(values), atol=1e-12)


@pytest.mark.parametrize(
    ("create_source", "expected"),
    [
        (lambda: pm.Weibull.dist(np.array([1.5, 3.0]), 2), stats.weibull_min([1.5, 3], scale=2)),
        (lambda: pm.Geometric.dist(0.25), stats.geom(0.25)),
        (lambda: pm.Uniform.dist(0.1, 0.7), stats.uniform(0.1, 0.6)),
        pytest.param(lambda: dist.Laplace(1, 2), stats.laplace(1, 2), marks=pytest.mark.slow),
        pytest.param(lambda: pz.Logistic(1, 2), stats.logistic(1, 2), marks=pytest.mark.slow),
    ],
)
def test_other_scalar_families_are_evaluated_by_their_library(create_source, expected):
    actual = convert_distribution(create_source())
    levels = np.array([0.01, 0.4, 0.999]).reshape(-1, *[1] * len(actual.value_shape))
    x = expected.ppf(levels)
    np.testing.assert_allclose(actual.ppf(levels), x, rtol=1e-9)
    np.testing.assert_allclose(actual.isf(levels), expected.isf(levels), rtol=1e-9)
    np.testing.assert_allclose(actual.cdf(x), expected.cdf(x), rtol=1e-9)
    np.testing.assert_allclose(actual.support(), np.broadcast_arrays(*expected.support()))
    np.testing.assert_allclose([actual.mean, actual.var], expected.stats(), rtol=1e-3)


@pytest.mark.parametrize("create_gamma", [pm.Gamma.dist, pz.Gamma, dist.Gamma])
def test_claim_from_another_library_is_checked_and_corrected(create_gamma):
    with pm.Model() as model:
        pm.Exponential("wait", pm.Gamma("rate", 2, 1), observed=[4, 7, 3, 6])
    predictive = {"wait": stats.lomax(6, scale=21)}
    result = cc.check(model, {"rate": create_gamma(6, 21)}, predictive=predictive, sampler=None)
    assert result.verdict == "pass"
    result = cc.check(model, {"rate": create_gamma(5, 21)}, sampler=None, seed=1)
    assert result.corrections[0].slips == ("shape is too small by one",)
    draws = np.random.default_rng(1).gamma(6, 1 / 21, (4, 1000))
    assert cc.compare(draws, {"rate": create_gamma(6, 21)}, seed=1).verdict == "pass"
    assert cc.compare(draws, {"rate": create_gamma(6, 25)}, seed=1).verdict == "fail"


@pytest.mark.parametrize(("shape", "verdict"), [(1.5, "pass"), (1.50001, "fail")])
def test_claim_outside_the_table_of_families_is_checked(shape, verdict):
    with pm.Model() as model:
        pm.Weibull("x", 1.5, 2)
    assert (
        cc.check(model, {"x": pm.Weibull.dist(shape, 2)}, sampler=None, seed=1).verdict == verdict
    )


def test_numpyro_parameters_in_float32_do_not_fail():
    with pm.Model() as model:
        pm.Dirichlet("p", [1.1, 2.3, 0.7])
    claim = {"p": dist.Dirichlet(pytest.importorskip("jax.numpy").array([1.1, 2.3, 0.7]))}
    assert cc.check(model, claim, sampler=None, seed=1).verdict != "fail"


def test_invalid_library_distributions_are_rejected():
    for family in (pm.Normal, pm.Laplace):
        with pytest.raises(cc.InputError, match="is a random variable"):
            bind_distribution({"x": ()}, family.dist(pm.Normal.dist(), 1))
    with pytest.raises(cc.InputError, match="no parameter values"):
        bind_distribution({"x": ()}, pz.Gamma())
    with pytest.raises(cc.InputError, match="must be a distribution"):
        bind_distribution({"x": ()}, pm.math.sqrt(2.0))


def build_nested_model(*prefixes):
    with pm.Model() as model:
        for scale, prefix in enumerate(prefixes, 2):
            with pm.Model(prefix):
                pm.Normal("mu", 0, pm.math.sqrt(pm.InverseGamma("s2", 3, scale)))
    return model


@pytest.mark.parametrize(
    ("factor", "verdict"),
    [
        (lambda s2: stats.norm(0, s2**0.5), "pass"),
        (lambda sub__s2: dist.Normal(0, sub__s2**0.5), "pass"),
        (lambda sub_s2: pm.Normal.dist(0, sub_s2**0.5), "pass"),
        (lambda **values: pz.Normal(0, values["sub::s2"] ** 0.5), "pass"),
        (lambda s2: stats.norm(0, s2), "fail"),
    ],
)
@pytest.mark.slow
def test_function_takes_a_variable_of_a_submodel(factor, verdict):
    claim = {"sub::s2": stats.invgamma(3, scale=2), "sub::mu": factor}
    assert cc.check(build_nested_model("sub"), claim, sampler=None, seed=1).verdict == verdict


def test_short_name_refers_to_the_same_submodel_and_is_otherwise_ambiguous():
    model = build_nested_model("first", "second")
    conditionals = dict.fromkeys(
        ["first::mu", "second::mu"], lambda s2: cc.Normal(mean=0, sd=s2**0.5)
    )
    assert cc.check_conditionals(model, conditionals, states=2, seed=1).verdict == "pass"
    with pytest.raises(cc.InputError, match="could be 'first::s2' or 'second::s2'"):
        cc.check(model, lambda s2: -s2, sampler=None)


def test_log_density_takes_variables_of_a_submodel():
    with pm.Model("sub") as model:
        pm.Gamma("rate", 3, 2)
    claim = {"sub::rate": lambda rate: 2 * np.log(rate) - 2 * rate}
    assert cc.check(model, claim, sampler=None, seed=1).verdict == "pass"
