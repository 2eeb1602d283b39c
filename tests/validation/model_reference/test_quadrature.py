"""Quadrature and enumeration against closed forms, mpmath, and draws with planted errors."""

import mpmath
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import conjucheck as cc
from conjucheck.backends.conversion import convert_model
from conjucheck.validation.model_reference import find_model_reference
from conjucheck.validation.model_reference.selection import find_numerical_reference


def integrate_model(model, seed=0):
    return find_numerical_reference(convert_model(model), None, np.random.default_rng(seed))


def split_chains(points):
    return {name: x.reshape(4, -1, *x.shape[1:]) for name, x in points.items()}


def add_log_densities(*terms):
    return special.logsumexp(terms)


def assert_agrees(reference, marginals, log_evidence=0.0, tolerance=1e-8):
    """Compare with SciPy's `marginals`, and require the stated error bounds to hold."""
    assert reference.method == "numerical"
    moments = reference.distribution.compute_moments()
    mean, sd = np.transpose([(marginal.mean(), marginal.std()) for marginal in marginals])
    assert abs(reference.log_evidence - log_evidence) <= min(
        reference.log_evidence_error, tolerance
    )
    assert (np.abs(moments.mean - mean) <= np.minimum(moments.mean_error, tolerance * sd)).all()
    assert np.sqrt(moments.var) == pytest.approx(sd, rel=tolerance)
    for (_, actual), expected in zip(reference.distribution.marginals, marginals, strict=True):
        x = expected.ppf(np.linspace(0.001, 0.999, 50))
        assert np.abs(actual.cdf(x[:, None])[:, 0] - expected.cdf(x)).max() <= reference.cdf_error


def test_funnel_with_heavy_tails():
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 2.6, 3)
        pm.Normal("x", 1e4, pm.math.sqrt(variance))
    marginals = [stats.invgamma(2.6, scale=3), stats.t(5.2, 1e4, np.sqrt(3 / 2.6))]
    assert_agrees(integrate_model(model), marginals)


def test_simplex_of_three_free_parameters():
    alpha = np.array([0.7, 2, 5, 30])
    with pm.Model() as model:
        pm.Dirichlet("p", alpha)
    assert_agrees(integrate_model(model), [stats.beta(a, alpha.sum() - a) for a in alpha])


def test_undeclared_bounds_are_found():
    def log_joint(x, y):
        return -x + 2 * np.log(y - 1) if x > 0 and 1 < y < 2 else -np.inf

    reference = integrate_model(cc.FunctionModel(log_joint, {"x": 1.0, "y": 1.5}))
    assert_agrees(reference, [stats.expon(), stats.beta(3, 1, loc=1)], np.log(1 / 3))


def test_angle_with_its_mode_at_the_bound():
    with pm.Model() as model:
        pm.VonMises("angle", 3.1, 40)
    reference = integrate_model(model)
    expected = mpmath.quad(
        lambda x: x * stats.vonmises.pdf(float(x), 40, 3.1), np.linspace(-np.pi, np.pi, 9).tolist()
    )
    assert reference.distribution.compute_moments().mean == pytest.approx([float(expected)], 1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_separated_modes_get_their_weights(seed):
    def log_joint(x):
        return add_log_densities(
            np.log(0.02) - np.sum((x - [30, -12]) ** 2) / 0.02 - np.log(0.02 * np.pi),
            np.log(0.98) - x @ x / 2 - np.log(2 * np.pi),
        )

    reference = integrate_model(cc.FunctionModel(log_joint, {"x": np.zeros(2)}), seed)
    assert reference.log_evidence == pytest.approx(0, abs=1e-8)
    assert reference.distribution.compute_moments().mean == pytest.approx([0.6, -0.24], 1e-8)


def test_moment_that_does_not_exist_is_not_reported():
    reference = integrate_model(cc.FunctionModel(lambda x: -1.5 * np.log(2 + x * x), {"x": 0.0}))
    moments = reference.distribution.compute_moments()
    assert (moments.mean, moments.var) == (pytest.approx([0], abs=1e-8), [np.inf])


def test_change_point_with_two_rates():
    counts = np.array([4, 5, 3, 6, 4, 1, 0, 2, 1, 0, 1, 2])
    with pm.Model() as model:
        change, rates = pm.DiscreteUniform("change", 1, 11), pm.Gamma("rates", 2, 1, shape=2)
        pm.Poisson("y", pm.math.switch(np.arange(12) < change, rates[0], rates[1]), observed=counts)

    def compute_log_evidence(y):
        total = stats.nbinom.logpmf(y.sum(), 2, 1 / (1 + len(y)))
        return total + stats.multinomial.logpmf(y, y.sum(), np.ones(len(y)) / len(y))

    terms = [sum(map(compute_log_evidence, np.split(counts, [k]))) for k in range(1, 12)]
    reference = find_model_reference(convert_model(model), rng := np.random.default_rng(0))
    assert reference.log_evidence == pytest.approx(special.logsumexp(terms) - np.log(11), abs=1e-8)
    mean = reference.distribution.compute_moments().mean[0]
    assert mean == pytest.approx(special.softmax(terms) @ np.arange(1, 12), 1e-8)
    draws = split_chains(reference.sample(4000, rng))
    assert cc.compare(draws, model=model).verdict == "pass"
    draws["change"] = np.maximum(draws["change"] - 1, 1)
    assert cc.compare(draws, model=model).verdict == "fail"


def test_enumeration_of_dependent_and_unbounded_counts():
    with pm.Model() as model:
        pm.Binomial("k", pm.Poisson("n", 40), 0.25)
    reference = integrate_model(model)
    assert reference.kind == "enumeration"
    assert_agrees(reference, [stats.poisson(40), stats.poisson(10)])
    rng = np.random.default_rng(0)
    n = rng.poisson(40, (4, 1000))
    assert cc.compare({"n": n, "k": rng.binomial(n, 0.25)}, model=model).verdict == "pass"
    result = cc.compare({"n": n, "k": rng.poisson(10, n.shape)}, model=model)
    assert (result.verdict, result.reference) == ("fail", "enumeration")


def test_dependence_is_tested_when_the_marginals_are_correct():
    def log_joint(x, y):
        return -2 * np.log1p(x**2 / 3) - (y - x) ** 2 / 2e-4

    model, rng = cc.FunctionModel(log_joint, {"x": 0.0, "y": 0.0}), np.random.default_rng(0)
    x, noise = rng.standard_t(3, (4, 2000)), rng.normal(0, 0.01, (4, 2000))
    for y, expected in ((x + noise, "pass"), (x + 1.1 * noise, "fail"), (x + noise + 1e-3, "fail")):
        result = cc.compare({"x": x, "y": y}, model=model)
        assert (result.verdict, result.reference) == (expected, "quadrature")


class HiddenMixture:
    """A narrow component that no constant, probe or scan of the function reveals."""

    centre = np.array([np.e**2, -np.pi]) * 3

    def __call__(self, x):
        spike = -np.sum((x - self.centre) ** 2) / 2e-6 - np.log(2e-6 * np.pi)
        return np.logaddexp(np.log(0.9 / (2 * np.pi)) - x @ x / 2, np.log(0.1) + spike)


def test_draws_reveal_a_mode_that_the_search_missed():
    log_joint, rng = HiddenMixture(), np.random.default_rng(0)
    model = cc.FunctionModel(log_joint, {"x": np.zeros(2)})
    assert integrate_model(model).log_evidence == pytest.approx(np.log(0.9))
    for weight, expected in ((0.1, "pass"), (0.2, "fail")):
        spikes = rng.normal(log_joint.centre, 1e-3, (4, 500, 2))
        x = rng.normal(size=spikes.shape)
        x = np.where(rng.random((4, 500, 1)) < weight, spikes, x)
        result = cc.compare({"x": x}, model=model)
        assert (result.verdict, result.reference) == (expected, "quadrature")


def test_irregular_or_saturated_density_is_left_to_the_score_identities():
    ordered = cc.FunctionModel(lambda x: -x @ x / 2 if x[0] < x[1] else -np.inf, {"x": [0, 1]})
    saturated = cc.FunctionModel(lambda p: -0.99 * np.log1p(-p), {"p": 0.5}, {"p": "unit_interval"})
    improper = cc.FunctionModel(lambda x: -np.log1p(x * x) / 2, {"x": 0.0})
    for model in (ordered, saturated, improper):
        assert integrate_model(model).kind == "score identities"
