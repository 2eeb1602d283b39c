"""Errors from public bug reports: the incorrect claim fails, and the correct claim passes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from model_factories import (
    RATE_POSTERIOR,
    build_line_model,
    build_line_posterior,
    build_mean_variance_factors,
    build_mean_variance_model,
    build_waiting_time_model,
    compute_line_moments,
    generate_line_data,
)
from pymc.logprob.transforms import LogTransform
from scipy import stats

import conjucheck as cc


def assert_only_incorrect_fails(model, correct, incorrect, **options):
    """Run `check` with the keywords `correct`, then with `incorrect`; return the failed result."""
    pass_result = cc.check(model, **correct, **options, sampler=None, seed=1)
    assert pass_result.verdict == "pass", pass_result.message
    fail_result = cc.check(model, **correct | incorrect, **options, sampler=None, seed=1)
    assert (fail_result.verdict, fail_result.blame) == ("fail", "derivation"), fail_result.message
    return fail_result


def check_posterior_pair(model, correct, incorrect):
    return assert_only_incorrect_fails(model, {"posterior": correct}, {"posterior": incorrect})


def test_rate_used_as_scale_is_diagnosed():
    with pm.Model() as model:
        pm.Normal("y", 0, tau=pm.Gamma("tau", 3, 2), observed=[1, -1, 2, 0])
    result = check_posterior_pair(
        model, {"tau": stats.gamma(5, scale=1 / 5)}, {"tau": stats.gamma(5, scale=5)}
    )
    assert "the model implies Gamma(shape 5, rate 5)" in result.message
    assert "a rate was used as a scale" in result.message


def test_swapped_count_and_sum_are_diagnosed():
    result = check_posterior_pair(
        build_waiting_time_model(), RATE_POSTERIOR, {"rate": stats.gamma(22, scale=1 / 5)}
    )
    expected = "the claim is Gamma(shape 22, rate 5), but the model implies Gamma(shape 6, rate 21)"
    assert expected in result.message
    assert "swapped" in result.message


def test_gamma_claimed_for_inverse_gamma_is_diagnosed():
    with pm.Model() as model:
        pm.InverseGamma("s2", 3, 8)
    correct, incorrect = stats.invgamma(3, scale=8), stats.gamma(3, scale=1 / 8)
    result = check_posterior_pair(model, {"s2": correct}, {"s2": incorrect})
    assert "No member of the claimed family matches" in result.message
    assert "Gamma was written for InverseGamma" in result.message


def test_precision_used_as_variance_is_diagnosed():
    data = generate_line_data(10)
    mean, cov = compute_line_moments(*data)
    np.testing.assert_allclose(mean, [-0.24272, 0.36320], atol=5e-6)
    np.testing.assert_allclose(np.sqrt(np.diag(cov)), [0.06477, 0.11320], atol=5e-6)
    result = check_posterior_pair(
        build_line_model(*data), build_line_posterior(*data), build_line_posterior(*data, alpha=0.5)
    )
    assert "the prior's precision and variance were confused" in result.message


def test_omitted_prior_is_diagnosed_with_a_large_sample():
    data = generate_line_data(1000)
    result = check_posterior_pair(
        build_line_model(*data), build_line_posterior(*data), build_line_posterior(*data, alpha=0)
    )
    assert "the prior was dropped" in result.message
    assert "a mean is in error by 0.011 posterior standard deviations" in result.message


def test_omitted_off_diagonal_entries_are_diagnosed():
    data = generate_line_data(10)
    mean, cov = compute_line_moments(*data)
    incorrect = {"w": stats.multivariate_normal(mean, np.diag(np.diag(cov)))}
    assert (
        "off-diagonal"
        in check_posterior_pair(
            build_line_model(*data), build_line_posterior(*data), incorrect
        ).message
    )


def test_sequential_update_that_restarts_from_the_prior_fails():
    def update_state(state, design, t):
        return np.vstack([state[0], design]), np.append(state[1], t)

    def replace_state(state, design, t):
        return design, t

    options = {"prior": generate_line_data(0), "data": generate_line_data(10)}
    options["posterior"] = lambda state: build_line_posterior(*state)
    assert cc.check_sequential(update_state, **options).verdict == "pass"
    result = cc.check_sequential(replace_state, **options)
    assert (result.verdict, result.blame) == ("fail", "derivation")
    assert "-0.28915" in result.message
    assert "restarts from the prior" in result.message


def test_inverted_wishart_scale_is_corrected():
    prior_scale = np.diag([0.5, 0.25])
    y = np.zeros((10, 2))
    y[:2, 0], y[2:8, 1] = 2, 1
    with pm.Model() as model:
        diagonal = pt.sqrt(pm.ChiSquared("chi2", np.array([4.0, 3.0])))
        lower = pt.set_subtensor(pt.diag(diagonal)[1, 0], pm.Normal("off"))
        root = np.sqrt(prior_scale) @ lower
        precision = pm.Deterministic("precision", root @ root.T)
        pm.MvNormal("y", np.zeros(2), tau=precision, observed=y)
    correct, incorrect = stats.wishart(14, np.eye(2) / 10), stats.wishart(14, np.diag([8.5, 6.25]))
    result = check_posterior_pair(model, {"precision": correct}, {"precision": incorrect})
    assert result.corrections[0].implied.startswith("Wishart(df 14, scale [[0.1, ")


def test_unintended_broadcast_in_a_potential_fails():
    x, t = np.array([-1.0, 0, 1]), np.array([-0.8, -0.3, 0.2])
    claim = build_line_posterior(np.column_stack([np.ones(3), x]), t)
    verdicts = []
    for targets in (t, t[:, None]):
        with pm.Model() as model:
            w = pm.Normal("w", 0, tau=2, shape=2)
            pm.Potential("fit", -25 / 2 * (targets - w[0] - w[1] * x) ** 2)
        result = cc.check(model, claim, sampler=None, seed=1)
        verdicts.append((result.verdict, result.blame))
    assert verdicts == [("pass", None), ("fail", "derivation")]


@pytest.mark.parametrize(("jacobian", "verdict"), [(1, "pass"), (0, "fail")])
def test_manual_transform_fails_without_its_jacobian(jacobian, verdict):
    with pm.Model() as model:
        log_x = pm.Flat("log_x")
        x = pm.Deterministic("x", pt.exp(log_x))
        pm.Potential("density", pm.logp(pm.Gamma.dist(5, 2), x) + jacobian * log_x)
    result = cc.check(model, {"x": stats.gamma(5, scale=1 / 2)}, sampler=None, seed=1)
    assert result.verdict == verdict
    assert ("implies Gamma(shape 4, rate 2)" in result.message) == (verdict == "fail")


def test_transform_without_jacobian_is_blamed_on_the_sampler():
    class MissingJacobian(LogTransform):
        def log_jac_det(self, value, *inputs):
            return 0 * value

    outcomes = []
    for transform in (LogTransform(), MissingJacobian()):
        with pm.Model() as model:
            pm.Gamma("x", 5, 2, default_transform=transform)
        result = cc.check(model, {"x": stats.gamma(5, scale=1 / 2)}, seed=1)
        outcomes.append((result.verdict, result.blame, "MissingJacobian" in result.message))
    assert outcomes == [("pass", None, False), ("fail", "sampler", True)]


@pytest.mark.parametrize("scale", [4, 2.5 * (1 + 1e-6), 2.5 * (1 - 1e-6)])
def test_incorrect_pareto_bound_is_corrected(scale):
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("top", 3, 1.5), observed=[0.4, 2.5])
    correct, incorrect = stats.pareto(5, scale=2.5), stats.pareto(5, scale=scale)
    result = check_posterior_pair(model, {"top": correct}, {"top": incorrect})
    assert "Pareto(shape 5, scale 2.5)" in result.message


def test_predictive_with_squared_scale_fails():
    model = build_mean_variance_model(np.empty(0))
    posterior = build_mean_variance_factors(0.5, 2, 3, 8)
    correct, incorrect = stats.t(6, 0.5, 2), stats.t(6, 0.5, 4)
    assert (correct.var(), incorrect.var()) == (6, 24)
    assert_only_incorrect_fails(
        model, {"posterior": posterior, "predictive": correct}, {"predictive": incorrect}
    )


def test_predictive_with_incorrect_quadratic_form_fails():
    with pm.Model() as model:
        w = pm.MvNormal("w", [0.3, -1], np.diag([0.1, 0.2]))
        pm.Normal("t", pm.Data("phi", np.empty((0, 2))) @ w, 1, observed=np.empty(0))
    posterior = {"w": stats.multivariate_normal([0.3, -1], np.diag([0.1, 0.2]))}
    correct, incorrect = (
        stats.norm([-2.7], np.sqrt(1 + quadratic_form)) for quadratic_form in (1.9, 0.7)
    )
    keywords = {"posterior": posterior, "predictive": {"t": correct}}
    assert_only_incorrect_fails(
        model, keywords, {"predictive": {"t": incorrect}}, new_data={"phi": [[1, 3]]}
    )


def test_predictive_that_resamples_the_parameter_each_period_fails():
    with pm.Model() as model:
        mean = pm.Gamma("rate", 3, 2) * pm.Data("exposure", np.empty(0))
        pm.Poisson("y", mean, observed=np.empty(0, int))
    correct, incorrect = stats.nbinom([3], 2 / 12), stats.nbinom([30], 2 / 3)
    np.testing.assert_allclose([correct.var(), incorrect.var()], [[90], [22.5]])
    keywords = {"posterior": {"rate": stats.gamma(3, scale=1 / 2)}, "predictive": correct}
    assert_only_incorrect_fails(
        model, keywords, {"predictive": incorrect}, new_data={"exposure": [10]}
    )


def test_joint_predictive_without_correlations_fails():
    data, new_design = generate_line_data(2), np.array([[1, 0.9], [1, 1.0]])
    mean, cov = compute_line_moments(*data)
    joint_cov = new_design @ cov @ new_design.T + np.eye(2) / 25
    assert joint_cov[0, 1] / np.sqrt(joint_cov[0, 0] * joint_cov[1, 1]) == pytest.approx(
        0.558, abs=5e-4
    )
    correct, incorrect = (
        stats.multivariate_normal(new_design @ mean, matrix)
        for matrix in (joint_cov, np.diag(np.diag(joint_cov)))
    )
    keywords = {"posterior": build_line_posterior(*data), "predictive": correct}
    assert_only_incorrect_fails(
        build_line_model(*data),
        keywords,
        {"predictive": incorrect},
        new_data={"design": new_design},
    )


@pytest.mark.parametrize("is_log_density", [False, True])
def test_predictive_with_off_by_one_support_fails(is_log_density):
    with pm.Model() as model:
        pm.Geometric("y", pm.Beta("p", 2, 3), observed=np.empty(0, int))
    correct, incorrect = stats.betanbinom(1, 2, 3, loc=1), stats.betanbinom(1, 2, 3)
    if is_log_density:
        correct, incorrect = (
            lambda y, frozen=frozen: frozen.logpmf(y) for frozen in (correct, incorrect)
        )
    keywords = {"posterior": {"p": stats.beta(2, 3)}, "predictive": correct}
    result = assert_only_incorrect_fails(model, keywords, {"predictive": incorrect})
    assert "the model allows is 0.6" in result.message


def test_underdispersed_sampler_fails():
    def create_sampler(sd):
        def draw_samples(model, draws, seed):
            return {"x": 0.7 + sd * np.random.default_rng(seed).standard_normal((4, draws))}

        return draw_samples

    with pm.Model() as model:
        pm.Normal("x", 0.7, 1)
    claim = {"x": stats.norm(0.7, 1)}
    assert cc.check(model, claim, sampler=create_sampler(1), seed=1).verdict == "pass"
    result = cc.check(model, claim, sampler=create_sampler(0.95), seed=1)
    assert (result.verdict, result.blame) == ("fail", "sampler")
    assert "too narrow" in result.message
    assert [attempt.draws for attempt in result.attempts] == [10_000, 40_000]
