import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from model_factories import (
    build_line_model,
    build_mean_variance_model,
    build_waiting_time_model,
    compute_line_moments,
    compute_mean_variance_parameters,
    generate_line_data,
)
from scipy import special, stats

import conjucheck as cc
from conjucheck.backends.conversion import convert_model
from conjucheck.validation.identify import find_confirmed_posterior


def test_identified_gamma_passes_check():
    posterior = cc.identify(build_waiting_time_model())
    assert (posterior["rate"].shape, posterior["rate"].rate) == pytest.approx((6, 21), rel=1e-11)
    assert "Gamma(shape 6, rate 21)" in str(posterior)
    assert (
        cc.check(
            build_waiting_time_model(),
            posterior,
            log_evidence=posterior.log_evidence,
            sampler=None,
        ).verdict
        == "pass"
    )


@pytest.mark.parametrize("count", [0, 10, 1000])
def test_identify_recovers_regression_moments(count):
    posterior = cc.identify(build_line_model(*generate_line_data(count)))["w"]
    mean, cov = compute_line_moments(*generate_line_data(count))
    np.testing.assert_allclose(posterior.mean, mean, atol=1e-10)
    np.testing.assert_allclose(posterior.cov, cov, rtol=1e-9, atol=1e-13)


def test_identify_merges_correlated_scalar_coefficients():
    design, t = generate_line_data(10)
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, tau=2), pm.Normal("b", 0, tau=2)
        pm.Normal("t", a + b * design[:, 1], 0.2, observed=t)
    np.testing.assert_allclose(cc.identify(model)["a", "b"].cov, compute_line_moments(design, t)[1])


def test_identify_recovers_normal_inverse_gamma_parameters():
    posterior = cc.identify(build_mean_variance_model())["mu", "s2"]
    parameters = posterior.mean, 1 / posterior.cov, posterior.shape, posterior.scale
    assert parameters == pytest.approx(compute_mean_variance_parameters(), rel=1e-9)


def test_identify_fits_independent_variables_separately():
    with pm.Model() as model:
        pm.Categorical("c", pm.Dirichlet("p", [1, 2, 3]), observed=[0, 0, 2])
        pm.Binomial("k", [5, 9], pm.Beta("q", 2, 3, shape=2), observed=[1, 7])
        pm.Normal("y", 0, pm.math.sqrt(pm.InverseGamma("v", 3, 2)), observed=[1, -3])
    posterior = cc.identify(model)
    np.testing.assert_allclose(posterior["p"].alpha, [3, 2, 4])
    np.testing.assert_allclose([posterior["q"].alpha, posterior["q"].beta], [[3, 9], [7, 5]])
    assert str(posterior["v"]) == "InverseGamma(shape 4, scale 7)"


def test_identify_recovers_a_mean_far_from_the_initial_point():
    y = 1e6 + np.random.default_rng(0).normal(0, 0.01, 100)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 0.01, observed=y)
    posterior = cc.identify(model)["mu"]
    assert stats.norm(y.mean(), 0.001).cdf(posterior.mean) == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize(
    "add_variables",
    [
        lambda: pm.StudentT("y", 4, mu=pm.Normal("mu"), observed=[0.3, 2.0]),
        lambda: pm.StudentT("y", 1e5, mu=pm.Normal("mu"), observed=[0.3, 2.0]),
        lambda: pm.Normal("y", pm.Normal("mu"), tau=pm.Gamma("tau", 2, 1), observed=[0.3, 2.0]),
        lambda: pm.Flat("x"),
    ],
)
def test_identify_returns_empty_result_without_a_closed_form(add_variables):
    with pm.Model() as model:
        add_variables()
    posterior = cc.identify(model)
    assert not posterior
    assert "No closed form" in str(posterior)


@pytest.mark.parametrize("has_gradient", [True, False])
def test_identify_recovers_many_correlated_gaussians(has_gradient):
    rng, size = np.random.default_rng(0), 500 if has_gradient else 62
    design, t = rng.normal(size=(2 * size, size)), rng.normal(size=2 * size)
    model = (
        build_line_model(design, t)
        if has_gradient
        else cc.FunctionModel(
            lambda w: -w @ w - 12.5 * np.sum((t - design @ w) ** 2), {"w": np.zeros(size)}
        )
    )
    posterior, (mean, cov) = cc.identify(model)["w"], compute_line_moments(design, t)
    np.testing.assert_allclose(posterior.mean, mean, rtol=0, atol=1e-10)
    np.testing.assert_allclose(posterior.cov, cov, rtol=0, atol=1e-9 * cov.max())


@pytest.mark.parametrize(("size", "prior_shape"), [(2000, 2.0), (50, 0.001)])
def test_identify_recovers_many_independent_gammas(size, prior_shape):
    counts = np.random.default_rng(0).poisson(1, size)
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", prior_shape, 0.7, shape=size), observed=counts)
    posterior = cc.identify(model)["rate"]
    np.testing.assert_allclose(posterior.shape, prior_shape + counts, rtol=1e-9)
    np.testing.assert_allclose(posterior.rate, 1.7, rtol=1e-9)


def test_identify_locates_the_bound_of_each_entry():
    """These are the latent variables of a probit regression."""
    rng = np.random.default_rng(0)
    signs, means = rng.choice([-1.0, 1.0], 60), rng.normal(size=60)
    with pm.Model() as model:
        z = pm.Normal("z", means, 1, initval=signs)
        pm.Potential("y", pt.switch(signs * z > 0, 0, -np.inf))
    posterior = cc.identify(model)
    np.testing.assert_array_equal(posterior["z"].lower, np.where(signs > 0, 0, -np.inf))
    np.testing.assert_array_equal(posterior["z"].upper, np.where(signs > 0, np.inf, 0))
    assert posterior.log_evidence == pytest.approx(special.log_ndtr(signs * means).sum(), abs=1e-9)


def test_identify_recognises_a_simplex_without_a_transform():
    with pm.Model() as model:
        p = pm.Dirichlet("p", [[1, 2], [2, 1]], default_transform=None)
        pm.Multinomial("y", 3, p, observed=[[3, 0], [1, 2]])
    np.testing.assert_allclose(cc.identify(model)["p"].alpha, [[4, 2], [3, 3]])


def test_identify_is_accurate_beside_a_variable_that_starts_far_from_its_mode():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 1e-2, observed=1e4 + np.array([-1e-2, 1e-2]))
        pm.Gamma("rate", 2, 3)
        pm.Bernoulli("z", 0.3)
    posterior = cc.identify(model)
    assert (posterior["rate"].shape, posterior["z"].p) == pytest.approx((2, 0.3), rel=1e-8)


def test_identify_enumerates_a_change_point():
    years, counts = np.arange(1851, 1861), np.array([4, 5, 4, 1, 0, 1, 2, 0, 1, 0])
    with pm.Model() as model:
        rates = pt.switch(years <= pm.DiscreteUniform("year", 1851, 1860), 3, 1)
        pm.Poisson("y", rates, observed=counts)
    masses = stats.poisson.pmf(counts, np.where(years <= years[:, None], 3, 1)).prod(axis=1)
    posterior = cc.identify(model)["year"]
    np.testing.assert_allclose(np.exp(posterior.logpdf(years)), masses / masses.sum(), rtol=1e-10)


def test_identify_tries_a_deterministic_unless_that_is_excluded():
    with pm.Model() as model:
        rate = pm.Deterministic("rate", pt.exp(pm.Flat("log_rate")))
        pm.Poisson("y", rate, observed=[3, 4])
    backend, rng = convert_model(model), np.random.default_rng(0)
    posterior = find_confirmed_posterior(backend, rng)
    assert posterior.claim.describe_factors() == ("rate ~ Gamma(shape 7, rate 2)",)
    assert posterior.identity.status == "pass"
    assert find_confirmed_posterior(backend, rng, include_deterministics=False) is None


def test_identify_substitutes_a_deterministic_for_each_independent_variable():
    with pm.Model() as model:
        pm.Poisson("y", pm.Deterministic("rate", pt.exp(pm.Flat("u"))), observed=[3, 4])
        pm.Binomial("k", 5, pm.Deterministic("p", pt.sigmoid(pm.Flat("v"))), observed=2)
    posterior = cc.identify(model)
    assert str(posterior["rate"]) == "Gamma(shape 7, rate 2)"
    assert str(posterior["p"]) == "Beta(alpha 2, beta 3)"


def test_logistic_regression_is_rejected_at_fewer_points_than_two_per_parameter():
    rng, calls = np.random.default_rng(0), []
    design = rng.normal(size=(200, 100))

    def compute_log_joint(w):
        calls.append(None)
        return -np.logaddexp(0, design @ w).sum() - w @ w / 2

    backend = convert_model(cc.FunctionModel(compute_log_joint, {"w": np.zeros(100)}))
    backend.density.require_finite_points(rng)
    calls.clear()
    assert find_confirmed_posterior(backend, rng) is None
    assert 0 < len(calls) < 200


@pytest.mark.parametrize(
    ("add_variables", "reason"),
    [
        (lambda: pm.Laplace("x", 0, 1), "'x' is in none of these families: normal, gamma"),
        (lambda: pm.Poisson("x", 3), "beyond the limits of the search: for 'x', its support has"),
        (lambda: pm.Normal("y", pm.Flat("x", shape=2).sum(), observed=1), "no proper member"),
        (lambda: pm.Bernoulli("z", pm.Beta("x", 2, 3)), "No supported family applies"),
    ],
)
def test_empty_result_gives_the_true_reason(add_variables, reason):
    with pm.Model() as model:
        add_variables()
    assert reason in cc.identify(model).message


def test_identify_revises_the_first_fit_of_an_independent_variable():
    with pm.Model() as model:
        pm.Gamma("rate", 2, 3)
        pm.TruncatedNormal("x", 0, 1, lower=-4.5)
    posterior = cc.identify(model)
    assert str(posterior["rate"]) == "Gamma(shape 2, rate 3)"
    assert str(posterior["x"]) == "TruncatedNormal(loc 0, scale 1, lower -4.5)"
