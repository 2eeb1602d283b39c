"""Corrections of planted errors. Each implied distribution was derived by hand from the model."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from model_factories import build_waiting_time_model
from scipy import special, stats

import conjucheck as cc
from conjucheck.analytic import distributions
from conjucheck.analytic.distributions import get_parameters
from conjucheck.backends.conversion import convert_model
from conjucheck.catalogue import FAMILIES
from conjucheck.validation.claims.claim import get_key_names
from conjucheck.validation.derivations.posterior import check_derivation

Y = np.array([1.2, 3.1, 0.4, 2.6, 1.9])
ROWS = np.array([[0.9, 1.4], [-1.1, -0.3], [0.2, 0.8], [1.7, 1.1]])
PRIOR_SCALE = np.array([[2.0, 0.7], [0.7, 1.3]])


def check_failure(model, claim):
    result = cc.check(model, claim, sampler=None, seed=1)
    assert (result.verdict, result.blame) == ("fail", "derivation"), result.message
    return result


def get_correction(model, claim):
    (correction,) = check_failure(model, claim).corrections
    return correction


def build_model(add_variables):
    with pm.Model() as model:
        add_variables()
    return model


def assert_same_distribution(actual, expected):
    assert type(actual) is type(expected)
    actual_values = get_parameters(actual)
    for name, value in get_parameters(expected).items():
        tolerance = 1e-7 * np.abs(value).max()
        np.testing.assert_allclose(actual_values[name], value, 0, tolerance, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_catalogue_family_is_identified_and_corrected(family):
    problem = family.cases[0].problem()
    model = problem.build_model()
    ((key, expected),) = problem.posterior.items()
    expected = getattr(expected, "flat_distribution", expected)
    # The last parameter is a scale of every family, unless it is an integer offset.
    name = [name for name in get_parameters(expected) if name != "shift"][-1]
    claim = {key: replace(expected, **{name: 1.01 * getattr(expected, name)})}
    (diagnosis,) = check_derivation(convert_model(model), claim, np.random.default_rng(0)).diagnoses
    assert tuple(diagnosis.implied.shapes) == get_key_names(key)
    assert_same_distribution(diagnosis.implied.distribution, expected)
    assert not diagnosis.is_family_excluded

    posterior = cc.identify(model)
    assert posterior, posterior.message
    if key in posterior:  # otherwise the catalogue claims a linear function of the free variables
        assert_same_distribution(posterior[key], expected)
    if problem.log_evidence is not None:
        assert posterior.log_evidence == pytest.approx(problem.log_evidence, abs=1e-8)


def add_lasso_precision():
    """The Bayesian lasso's 1 / tau^2, for lambda = 2 and a coefficient of 0.5."""
    pm.Normal("w", 0, tau=pm.InverseGamma("x", 1, 2), observed=0.5)


def add_normal_wishart():
    precision = pm.Wishart("precision", nu=4, V=np.eye(2))
    pm.MvNormal("y", pm.MvNormal("x", np.zeros(2), tau=2 * precision), tau=precision, observed=ROWS)


IMPLIED_CASES = {
    "inverse Gaussian": (
        add_lasso_precision,
        stats.invgauss(4, scale=4),
        "InverseGaussian(mean 4, shape 4)",
        "mu of SciPy's invgauss",
    ),
    "generalised inverse Gaussian": (
        lambda: pm.Normal("y", 0, pt.sqrt(pm.Gamma("x", 3, 2)), observed=[1, -2]),
        cc.InverseGamma(shape=4, scale=4.5),
        "GeneralisedInverseGaussian(p 2, a 4, b 5)",
        "",
    ),
    "standardised bounds": (
        lambda: pm.Normal("y", pm.HalfFlat("x"), 4, observed=[1, 2, 3, 6]),
        stats.truncnorm(0, np.inf, 3, 2),
        "TruncatedNormal(loc 3, scale 2, lower 0)",
        "(bound - loc) / scale",
    ),
    "omitted truncation": (
        lambda: pm.Poisson("y", pm.Uniform("x", 1, 4), observed=[3, 4, 5]),
        stats.gamma(13, scale=1 / 3),
        "TruncatedGamma(shape 13, rate 3, lower 1, upper 4)",
        "",
    ),
    "log-normal": (
        lambda: pm.LogNormal("x", 1.5, 0.5),
        stats.lognorm(0.5, scale=1.5),
        "LogNormal(mu 1.5, sigma 0.5)",
        "exp(mu)",
    ),
    "Bernoulli": (
        lambda: pm.Bernoulli("y", 0.1 + 0.8 * pm.Bernoulli("x", 0.25), observed=1),
        stats.bernoulli(0.25),
        "Bernoulli(p 0.75)",
        "probability of 0",
    ),
    "categorical": (
        lambda: pm.Bernoulli("y", (1 + pm.Categorical("x", [0.5, 0.25, 0.25])) / 4, observed=0),
        cc.Categorical(p=[1 / 9, 2 / 9, 6 / 9]),
        "Categorical(p [0.666667, 0.222222, 0.111111])",
        "wrong order",
    ),
    "hypergeometric data": (
        lambda: pm.HyperGeometric("y", N=50, k=pm.Binomial("x", 50, 0.3), n=20, observed=7),
        stats.binom(30, 0.3),
        "Binomial(trials 30, p 0.3, shift 7)",
        "",
    ),
}


@pytest.mark.parametrize("name", IMPLIED_CASES)
def test_correction_gives_the_implied_distribution(name):
    add_variables, claim, implied, cause = IMPLIED_CASES[name]
    correction = get_correction(build_model(add_variables), {"x": claim})
    assert correction.implied == implied
    assert cause in "; ".join(correction.slips)


def test_factorised_normal_wishart_claim_is_corrected():
    mean = ROWS.sum(axis=0) / 6
    scale = np.linalg.inv(np.eye(2) + ROWS.T @ ROWS - 6 * np.outer(mean, mean))
    claim = {
        "precision": stats.wishart(9, scale),
        "x": lambda precision: cc.MultivariateNormal(mean=mean, precision=6 * precision),
    }
    correction = get_correction(build_model(add_normal_wishart), claim)
    assert correction.implied == str(
        distributions.NormalWishart(mean=mean, kappa=6, df=8, scale=scale)
    )
    assert correction.slips == ("df is too large by one",)


def test_rounding_error_of_a_fit_is_not_printed():
    cov = np.array([[2.0, 0.6, 0.0], [0.6, 1.0, 0.0], [0.0, 0.0, 3.0]])
    model = build_model(lambda: pm.MvNormal("x", [0, 1, 0], cov))
    assert get_correction(model, {"x": stats.multivariate_normal(cov=cov)}).implied == (
        "MultivariateNormal(mean [0, 1, 0], cov [[2, 0.6, 0], [0.6, 1, 0], [0, 0, 3]])"
    )


def test_correction_that_is_a_conditional_names_the_fixed_variables():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0.5, tau=0.8), tau=pm.Gamma("tau", 2.5, 1.5), observed=Y)
        pm.Beta("p", 2, 3)
    claim = {"tau": stats.gamma(5), "mu": stats.norm(3, 0.4), "p": stats.beta(3, 2)}
    labels = [c.variable.partition(" =")[0] for c in check_failure(model, claim).corrections]
    assert sorted(labels) == ["mu given tau", "p", "tau given mu"]


def test_discrete_conditional_is_corrected():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu") * pm.Bernoulli("z", 0.3, shape=5), observed=Y)
    conditional = {"z": lambda mu: stats.bernoulli(special.expit(Y * mu - mu**2 / 2))}  # no prior
    (correction,) = cc.check_conditionals(model, conditional, seed=1).corrections
    claimed, probabilities = (
        np.array(text[len("Bernoulli(p [") : -2].split(", "), float)
        for text in (correction.claimed, correction.implied)
    )
    expected = 0.3 * claimed / (0.3 * claimed + 0.7 * (1 - claimed))
    np.testing.assert_allclose(probabilities, expected, rtol=1e-4)


def test_error_in_one_of_many_entries_is_located():
    shapes = np.full(60, 2.0)
    shapes[41] = 2.5
    model = build_model(lambda: pm.Gamma("x", 2, 3, shape=60))
    message = check_failure(model, {"x": cc.Gamma(shape=shapes, rate=3)}).message
    assert "shape[41], which is 2.5 in the claim and 2 in the model" in message


@pytest.mark.parametrize("name", ["precision", pytest.param("cov", marks=pytest.mark.slow)])
def test_log_density_on_a_symmetric_matrix(name):
    with pm.Model() as model:
        precision = pm.Wishart("precision", nu=5, V=np.linalg.inv(PRIOR_SCALE))
        pm.Deterministic("cov", pt.linalg.inv(precision))
        pm.MvNormal("y", np.zeros(2), tau=precision, observed=ROWS)
    scale = PRIOR_SCALE + ROWS.T @ ROWS
    family, scale = (
        (stats.wishart, np.linalg.inv(scale)) if name != "cov" else (stats.invwishart, scale)
    )

    def build_claim(scale):
        return cc.LogDensity(
            (lambda cov: family.logpdf(cov, 9, scale))
            if name == "cov"
            else (lambda precision: family.logpdf(precision, 9, scale)),
            normalised=True,
        )

    assert cc.check(model, build_claim(scale), sampler=None, seed=1).verdict == "pass"
    correction = get_correction(model, build_claim(np.diag(np.diag(scale))))
    assert "Wishart(df 9, scale [[" in correction.implied
    assert correction.slips == ("the off-diagonal entries of scale were dropped",)


@pytest.mark.parametrize(
    ("add_variable", "claim", "ordinal", "remedy"),
    [
        (lambda: pm.Gamma("x", 41, 13), stats.gamma(41, 1 / 13), "second", "scale=0.0769231,"),
        (lambda: pm.Gamma("x", 41, 13), stats.gamma(41, 13), "second", "scale=1 / 13,"),
        (lambda: pm.Gamma("x", 41, 13), stats.gamma(40, 13), "second", "pass scale= by keyword"),
        (lambda: pm.InverseGamma("x", 3, 8), stats.invgamma(3, 8), "second", "scale=8,"),
        (lambda: pm.Exponential("x", 4), stats.expon(0.25), "first", "scale=0.25,"),
        (lambda: pm.HalfNormal("x", 3), stats.halfnorm(3), "first", "scale=3,"),
        (lambda: pm.Pareto("x", 3, 2), stats.pareto(3, 2), "second", "scale=2,"),
        (lambda: pm.Pareto("x", 3, 2), stats.pareto(3, loc=1), None, None),
    ],
)
def test_positional_argument_that_is_loc_is_named(add_variable, claim, ordinal, remedy):
    causes = get_correction(build_model(add_variable), {"x": claim}).slips
    if ordinal is None:  # the shift gives the correct support
        assert not causes
        return
    (cause,) = causes
    assert f"the {ordinal} positional argument of SciPy's {claim.dist.name} is `loc`" in cause
    assert remedy in cause


def test_positional_loc_is_named_in_a_conditional():
    conditional = {"rate": lambda: stats.gamma(6, 1 / 21)}
    result = cc.check_conditionals(build_waiting_time_model(), conditional, seed=1)
    assert "`loc`" in result.corrections[0].slips[0]


@pytest.mark.parametrize(
    ("add_variable", "claim", "clause"),
    [
        (lambda: pm.Gamma("x", 6, 21), stats.gamma(6, scale=0.0476), "1 / rate was rounded to 4 d"),
        (lambda: pm.Gamma("x", 6, 12345.6), cc.Gamma(shape=6, rate=12300), "3 significant digits"),
        (
            lambda: pm.Normal("x", 10 / 7, tau=7),
            stats.norm(1.43, np.sqrt(0.1429)),
            "mean was rounded to 2 decimals and sd^2 was rounded to 4 decimals",
        ),
        (
            lambda: pm.MvNormal("x", np.ones(2), tau=PRIOR_SCALE),
            stats.multivariate_normal(np.ones(2), np.linalg.inv(PRIOR_SCALE).round(3)),
            "cov was rounded to 3 decimals",
        ),
        (lambda: pm.Gamma("x", 6, 21), stats.gamma(6, scale=0.0477), None),
        (lambda: pm.Gamma("x", 6, 70), stats.gamma(6, scale=0.01), None),
    ],
)
def test_rounded_answer_agrees_to_the_digits_given(add_variable, claim, clause):
    causes = "".join(get_correction(build_model(add_variable), {"x": claim}).slips)
    assert ("agrees with the model to the digits given" in causes) == (clause is not None)
    assert (clause or "") in causes


def test_symmetric_truncation_is_not_a_swap_of_terms():
    model = cc.FunctionModel(lambda x: -(x**2) / 2, initial_point={"x": 0.0})
    result = cc.check(model, {"x": stats.truncnorm(-3, 3)}, sampler=None, seed=1)
    assert result.verdict == "fail"
    assert "swapped" not in result.message
