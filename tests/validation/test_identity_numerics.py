"""Correct claims at the limits of float64 pass, and small errors in them still fail."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import conjucheck as cc

each_seed = pytest.mark.parametrize("seed", range(4))


def get_verdict(model, posterior, seed=1, **options):
    return cc.check(model, posterior, sampler=None, seed=seed, **options).verdict


@each_seed
@pytest.mark.parametrize("shape", [(), (30,)])
def test_gamma_with_underflowing_draws_is_checked(seed, shape):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("x", 1e-3, 1e-3, shape=shape), observed=np.zeros((4, *shape)))
    rate = np.full(shape, 4.001)
    assert get_verdict(model, {"x": cc.Gamma(shape=1e-3, rate=rate)}, seed) == "pass"
    rate.flat[-1] *= 1 + 1e-6
    assert get_verdict(model, {"x": cc.Gamma(shape=1e-3, rate=rate)}, seed) == "fail"


@each_seed
def test_beta_with_draws_that_round_to_one_is_checked(seed):
    with pm.Model() as model:
        pm.Binomial("y", 25, pm.Beta("p", 0.005, 0.005), observed=25)
    assert get_verdict(model, {"p": stats.beta(25.005, 0.005)}, seed) == "pass"
    assert get_verdict(model, {"p": stats.beta(25.005, 0.005001)}, seed) == "fail"


@each_seed
def test_sparse_dirichlet_is_checked(seed):
    with pm.Model() as model:
        pm.Multinomial("y", 6, pm.Dirichlet("p", np.full(5, 2e-3)), observed=[4, 0, 0, 2, 0])
    alpha = np.array([4, 0, 0, 2, 0]) + 2e-3
    assert get_verdict(model, {"p": stats.dirichlet(alpha)}, seed) == "pass"
    assert get_verdict(model, {"p": stats.dirichlet(alpha + 1e-6 * np.eye(5)[1])}, seed) == "fail"


@each_seed
def test_saturated_indicator_is_checked(seed):
    with pm.Model() as model:
        is_included = pm.Bernoulli("included", 0.3)
        pm.Normal("beta", 0, pt.switch(is_included, 3.0, 0.3))

    def build_conditional(offset):
        def get_distribution(beta):
            log_odds = stats.norm(0, 3).logpdf(beta) - stats.norm(0, 0.3).logpdf(beta)
            return stats.bernoulli(special.expit(log_odds + special.logit(0.3) + offset))

        return {"included": get_distribution}

    verdicts = [cc.check_conditionals(model, build_conditional(x), seed=seed) for x in (0, 1e-5)]
    assert [result.verdict for result in verdicts] == ["pass", "fail"]


def test_logit_likelihood_far_from_zero_is_checked():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("x", 60, 1), observed=[0, 1])
    assert get_verdict(model, {"x": stats.norm(59, 1)}) == "pass"
    assert get_verdict(model, {"x": stats.norm(60, 1)}) == "fail"


@pytest.mark.parametrize("size", [2, 6])
def test_singular_covariance_is_checked(size):
    with pm.Model() as model:
        pm.ZeroSumNormal("x", sigma=2, shape=size)
    cov = 4 * (np.eye(size) - 1 / size)
    claims = [stats.multivariate_normal(cov=k * cov, allow_singular=True) for k in (1, 1 + 1e-6)]
    assert [get_verdict(model, {"x": claim}) for claim in claims] == ["pass", "fail"]


@pytest.mark.parametrize("seed", range(2))
def test_inverse_wishart_claim_on_an_inverted_precision_is_checked(seed):
    y, scale = np.array([[0.4, -1.0], [1.2, 0.3], [-0.7, 0.6]]), np.array([[1.5, 0.4], [0.4, 0.8]])
    with pm.Model() as model:
        precision = pm.Wishart("precision", nu=4, V=np.linalg.inv(scale))
        pm.Deterministic("cov", pt.linalg.inv(precision))
        pm.MvNormal("y", np.zeros(2), tau=precision, observed=y)
    log_evidence = sum(
        stats.multivariate_t(shape=(scale + y[:n].T @ y[:n]) / (3 + n), df=3 + n).logpdf(y[n])
        for n in range(3)
    )
    claim = {"cov": stats.invwishart(7, scale + y.T @ y)}
    assert get_verdict(model, claim, seed, log_evidence=log_evidence) == "pass"


def test_a_failed_normal_gamma_is_corrected_within_its_family():
    with pm.Model() as model:
        pm.Normal("mu", 0.5, tau=2 * pm.Gamma("tau", 3, 4))
    claim = cc.NormalGamma(mean=0.5, kappa=2, shape=4, rate=4)
    result = cc.check(model, {("mu", "tau"): claim}, sampler=None, seed=1)
    assert result.corrections[0].implied == "NormalGamma(mean 0.5, kappa 2, shape 3, rate 4)"
    assert "member" not in result.message


def test_identify_names_its_size_limit():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("w", shape=3001).sum(), observed=1.0)
    assert "3,001 correlated Gaussian parameters, and the limit is 3,000" in str(cc.identify(model))


@each_seed
def test_uniform_dirichlet_is_checked(seed):
    with pm.Model() as model:
        pm.Dirichlet("p", np.ones(35))
    assert get_verdict(model, {"p": stats.dirichlet(np.ones(35))}, seed) == "pass"


@pytest.mark.parametrize(
    ("build", "claim"),
    [
        (lambda: pt.sigmoid(pm.Logistic("x")), stats.uniform()),
        (lambda: pt.tan(pm.Uniform("x", -np.pi / 2, np.pi / 2)), stats.cauchy()),
        (lambda: 1 / pm.Gamma("x", 0.1, 1), stats.invgamma(0.1)),
        (lambda: 1 - pm.Beta("x", 0.5, 0.6), stats.beta(0.6, 0.5)),
    ],
    ids=["sigmoid", "tan", "reciprocal", "complement"],
)
def test_deterministic_with_imprecise_tails_is_checked(build, claim):
    with pm.Model() as model:
        pm.Deterministic("image", build())
    assert get_verdict(model, {"image": claim}) == "pass"
    inflated_claim = claim.dist(*claim.args, scale=1 + 1e-4)
    assert get_verdict(model, {"image": inflated_claim}) == "fail"


def test_float32_data_and_cancelling_constants_are_not_errors():
    y = np.random.default_rng(0).exponential(size=50).astype(np.float32)
    with pm.Model() as model:
        pm.Exponential("y", pm.Gamma("rate", 2, 1), observed=y)
    assert get_verdict(model, {"rate": cc.Gamma(shape=52, rate=float(1 + y.sum()))}) != "fail"
    assert get_verdict(model, {"rate": cc.Gamma(shape=52, rate=1.01 + y.sum())}) == "fail"
    with pm.Model() as model:
        pm.StudentT("x", nu=1e8)
    assert get_verdict(model, {"x": stats.t(1e8)}, log_evidence=0.0) == "pass"


def test_a_censored_predictive_has_a_point_mass():
    with pm.Model() as model:
        pm.Censored("y", pm.Exponential.dist(pm.Gamma("rate", 3, 2)), None, 1.5, observed=[])

    def compute_log_density(y):
        lomax = stats.lomax(3, scale=2)
        return lomax.logpdf(y) if y < 1.5 else lomax.logsf(y) if y == 1.5 else -np.inf

    posterior = {"rate": stats.gamma(3, scale=1 / 2)}
    assert get_verdict(model, posterior, predictive=compute_log_density) == "pass"


def test_entries_exactly_on_an_open_bound_are_not_missing_mass():
    """Far from the mean, the transform rounds probe points onto the bounds that SciPy excludes."""
    means, bounds = np.full(4, 5e4), 5e4 - np.array([1e-3, 2e-2, 0.5, 3.0])
    with pm.Model() as model:
        transform = pm.distributions.transforms.Interval(
            bounds_fn=lambda *_: (None, pt.constant(bounds))
        )
        pm.Normal("x", means, 1, default_transform=transform)
    normal = stats.Normal(mu=means, sigma=1)
    assert get_verdict(model, {"x": stats.truncate(normal, ub=bounds)}) == "pass"
    assert get_verdict(model, {"x": stats.truncate(normal, ub=bounds - 1e-5)}) == "fail"


def test_deterministic_that_overflows_at_the_initial_point_is_checked():
    with pm.Model() as model:
        bound = pm.Pareto("bound", 1e-3, 1e6, default_transform=None)
        pm.Deterministic("scaled", 2e4 * bound)
        pm.Uniform("y", 0, bound, observed=np.full(50, 4e5))
    assert get_verdict(model, {"scaled": stats.pareto(50.001, scale=2e10)}) == "pass"
    assert get_verdict(model, {"scaled": stats.pareto(50.01, scale=2e10)}) == "fail"


@pytest.mark.parametrize("seed", range(3))
def test_values_near_the_pole_of_a_reciprocal_are_not_excluded(seed):
    """PyMC starts beyond the pole, at `upper` - 1. An unsolved tail point is inconclusive."""
    alpha, beta, upper = np.array([1.5, 1.8]), np.array([100.0, 430.0]), np.array([0.048, 0.012])
    with pm.Model() as model:
        pm.Deterministic("odds", 1 / pm.Truncated("p", pm.Beta.dist(alpha, beta), upper=upper))
    for factor, expected in ((1, {"pass", "inconclusive"}), (1.001, {"fail"})):
        posterior = stats.make_distribution(stats.beta)(a=alpha * factor, b=beta)
        claim = {"odds": 1 / stats.truncate(posterior, ub=upper)}
        assert get_verdict(model, claim, seed) in expected


@pytest.mark.parametrize("mean", [1.3, 1300.1])
def test_float32_parameter_of_a_discrete_claim_is_no_error(mean):
    with pm.Model() as model:
        pm.Poisson("x", mean)

    def get_verdict(claimed_mean):
        return cc.check(model, {"x": stats.poisson(claimed_mean)}, sampler=None, seed=1).verdict

    assert get_verdict(np.float32(mean)) != "fail"
    assert get_verdict(np.float32(1.0001 * mean)) == "fail"
    assert get_verdict(float(np.float32(mean))) == "fail"
