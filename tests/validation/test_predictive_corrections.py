"""An incorrect predictive gets the implied moments, and the inputs that they belong to."""

import re

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import conjucheck as cc

X, Y = np.array([12.0, 14.5, 15.0, 18.0, 20.5]), np.array([-1.9, -0.4, -0.8, 1.1, 2.0])
NEW_X = np.array([17.5, 26.0])


def parse_moment(result, name):
    (correction,) = result.corrections
    text = re.search(rf"{name} ([-\d.e+, \[\]]+?)(, [a-z]|\))", correction.implied)[1]
    return np.array(re.findall(r"[-\d.e+]+", text), dtype=float)


def test_uncentred_predictive_gets_its_sd_at_each_input():
    with pm.Model() as model:
        x = pm.Data("x", X)
        pm.Normal("y", pm.Normal("slope", 0, 2) * (x - X.mean()), 0.7, observed=Y, shape=x.shape)
    grid = np.linspace(-1, 2, 6001)
    weights = stats.norm(0, 2).pdf(grid) * stats.norm(np.outer(grid, X - 16), 0.7).pdf(Y).prod(1)
    mean, var = np.average(grid, weights=weights), np.cov(grid, aweights=weights, ddof=0)
    expected_cov = 0.49 * np.eye(2) + var * np.outer(NEW_X - 16, NEW_X - 16)
    expected_sd, claimed_sd = np.sqrt(np.diag(expected_cov)), np.sqrt(0.49 + var * NEW_X**2)

    def check_predictive(distribution):
        posterior, predictive = {"slope": stats.norm(mean, var**0.5)}, {"y": distribution}
        options = {"new_data": {"x": NEW_X}, "sampler": None, "seed": 1}
        return cc.check(model, posterior, predictive=predictive, **options)

    result = check_predictive(stats.norm(mean * (NEW_X - 16), claimed_sd))
    assert (result.verdict, result.blame) == ("fail", "derivation")
    np.testing.assert_allclose(parse_moment(result, "sd"), expected_sd, rtol=1e-5)
    np.testing.assert_allclose(parse_moment(result, "cov"), expected_cov.ravel(), rtol=1e-5)
    sentence = "has sd {:#.3g} and {:#.3g}, not {:#.3g} and {:#.3g}, at x = 17.5 and 26."
    assert sentence.format(*expected_sd, *claimed_sd) in result.message
    assert "has mean" not in result.message

    result = check_predictive(stats.multivariate_normal(mean * (NEW_X - 16), expected_sd**2))
    assert f"has covariance {expected_cov[0, 1]:#.3g}, not 0.00, at x = 17.5" in result.message
    assert check_predictive(stats.norm(mean * (NEW_X - 16), expected_sd)).verdict == "pass"


def test_regression_with_unknown_noise_gets_the_moments_of_a_student_t():
    design, new_design = (np.vander(x - 16, 3) for x in (X, NEW_X))
    with pm.Model() as model:
        rows, s2 = pm.Data("design", design), pm.InverseGamma("s2", 3, 2)
        w = pm.Normal("w", 0, pm.math.sqrt(s2), shape=3)
        pm.Normal("y", rows @ w, pm.math.sqrt(s2), observed=Y, shape=rows.shape[0])
    # Jointly, the past and the future observations are Student t. Condition on the past ones.
    kernel = np.vstack([design, new_design]) @ np.vstack([design, new_design]).T + np.eye(7)
    gain = np.linalg.solve(kernel[:5, :5], kernel[:5, 5:]).T
    spread = (4 + Y @ np.linalg.solve(kernel[:5, :5], Y)) / (11 - 2)
    expected_cov = spread * (kernel[5:, 5:] - gain @ kernel[:5, 5:])
    result = cc.check(
        model,
        cc.identify(model),
        predictive=stats.norm(gain @ Y, 1),
        new_data={"design": new_design},
        sampler=None,
        seed=1,
    )
    np.testing.assert_allclose(parse_moment(result, "mean"), gain @ Y, rtol=1e-4)
    np.testing.assert_allclose(parse_moment(result, "cov"), expected_cov.ravel(), rtol=1e-4)
    assert "at design = [2.25, 1.5, 1] and [100, 10, 1]" in result.message


@pytest.mark.parametrize(
    ("likelihood", "posterior", "claim", "expected", "tolerance"),
    [
        (pm.Poisson, (22, 5), stats.poisson(4.4), stats.nbinom(22, 5 / 6), 1e-5),
        (pm.Exponential, (6, 21), stats.expon(0, 3.5), stats.lomax(6, scale=21), 1e-3),
        (pm.Poisson, (22, 5), stats.poisson(4.4).logpmf, stats.nbinom(22, 5 / 6), 1e-5),
    ],
)
@pytest.mark.slow
def test_plug_in_predictive_gets_its_moments(likelihood, posterior, claim, expected, tolerance):
    with pm.Model() as model:
        likelihood("y", pm.Gamma("rate", 2, 1), observed=[4, 7, 3, 6])
    posterior = {"rate": cc.Gamma(shape=posterior[0], rate=posterior[1])}
    result = cc.check(model, posterior, predictive=claim, sampler=None, seed=1)
    actual = [*parse_moment(result, "mean"), *parse_moment(result, "sd")]
    np.testing.assert_allclose(actual, [expected.mean(), expected.std()], rtol=tolerance)


@pytest.mark.slow
def test_moments_of_a_multivariate_likelihood_are_simulated():
    with pm.Model() as model:
        pm.Multinomial("y", 6, pm.Dirichlet("p", [1, 2, 3]), observed=[3, 1, 2])
    claim = stats.multinomial(6, np.array([4, 3, 5]) / 12)
    result = cc.check(model, {"p": stats.dirichlet([4, 3, 5])}, predictive=claim, seed=1)
    expected = stats.dirichlet_multinomial([4, 3, 5], 6)
    np.testing.assert_allclose(parse_moment(result, "sd"), expected.var() ** 0.5, rtol=0.01)
    assert result.corrections[0].implied.startswith("approximately")


def test_moments_that_do_not_exist_are_not_reported():
    with pm.Model() as model:
        pm.Exponential("y", pm.Gamma("rate", 0.2, 1), observed=[4])
    posterior = {"rate": cc.Gamma(shape=1.2, rate=5)}
    result = cc.check(model, posterior, predictive=stats.expon(0, 4), sampler=None, seed=1)
    assert (result.verdict, result.corrections) == ("fail", ())
