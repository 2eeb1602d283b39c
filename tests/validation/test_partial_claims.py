"""Marginals, moments and estimates of the evidence."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

import conjucheck as cc
from conjucheck.cli import main

Y = np.array([0.7, -0.2, 1.6, 0.9])
TRANSITIONS = np.array([1.0, 0.8, -0.4, 1.1])
OPERATOR = np.eye(4) - np.diag(TRANSITIONS[1:], -1)
PRECISION = OPERATOR.T @ OPERATOR / 0.5
COV = np.linalg.inv(PRECISION + np.eye(4) / 0.3)
MEAN, SD = COV @ Y / 0.3, np.sqrt(np.diag(COV))
# The normal-inverse-gamma model has s2 ~ InverseGamma(5, SCALE) and mu ~ t(10, LOC, T_SCALE).
LOC = Y.sum() / 5
SCALE = 2 + (Y @ Y - 5 * LOC**2) / 2
T_SCALE = np.sqrt(SCALE / 25)

with pm.Model() as STATE_SPACE:
    pm.Normal("y", pm.MvNormal("x", np.zeros(4), tau=PRECISION), 0.3**0.5, observed=Y)
with pm.Model() as UNKNOWN_NOISE:
    sigma = pm.Deterministic("sigma", pm.math.sqrt(pm.InverseGamma("s2", 3, 2)))
    pm.Normal("y", pm.Normal("mu", 0, sigma), sigma, observed=Y)
with pm.Model() as BINOMIAL:
    pm.Binomial("y", 14, pm.Beta("p", 1.5, 3), observed=9)
LOG_EVIDENCE = np.log(
    integrate.quad(lambda p: stats.beta(1.5, 3).pdf(p) * stats.binom.pmf(9, 14, p), 0, 1)[0]
)


def check_marginals(model, marginals, **options):
    return cc.check(model, marginals=marginals, seed=1, **options)


def smooth_states(index_offset):
    """Return the means and sds of a Rauch-Tung-Striebel smoother."""
    means, variances, mean, var = np.zeros(4), np.zeros(4), 0.0, 0.0
    for k, transition in enumerate(TRANSITIONS):
        mean, var = transition * mean, transition**2 * var + 0.5
        gain = var / (var + 0.3)
        means[k], variances[k] = mean, var = mean + gain * (Y[k] - mean), (1 - gain) * var
    for k in (2, 1, 0):
        transition = TRANSITIONS[k + index_offset]
        predicted_var = transition**2 * variances[k] + 0.5
        gain = variances[k] * transition / predicted_var
        means[k] += gain * (means[k + 1] - transition * means[k])
        variances[k] += gain**2 * (variances[k + 1] - predicted_var)
    return means, np.sqrt(variances)


@pytest.mark.parametrize("create", [stats.norm, lambda mean, sd: cc.Moments(mean=mean, sd=sd)])
def test_smoother_marginals_are_checked_and_corrected(create):
    result = check_marginals(STATE_SPACE, {"x": create(*smooth_states(1))})
    assert (result.verdict, result.method) == ("pass", "exact")
    assert result.resolution.mean_sd < 1e-5
    shifted_mean = MEAN + result.resolution.mean_sd * SD * [0, 0, 1, 0]
    assert check_marginals(STATE_SPACE, {"x": create(shifted_mean, SD)}).verdict == "fail"
    scaled_sd = SD * (1 + result.resolution.sd_percent / 100)
    assert check_marginals(STATE_SPACE, {"x": create(MEAN, scaled_sd)}).verdict == "fail"

    result = check_marginals(STATE_SPACE, {"x": create(*smooth_states(0))})
    assert (result.verdict, result.blame) == ("fail", "derivation")
    assert f"mean [{MEAN[0]:.6g}, " in result.corrections[0].implied
    assert any(
        f"x[{k}] has mean {MEAN[k]:.4g} and sd {SD[k]:.4g}" in result.message for k in range(4)
    )


def test_only_the_incorrect_keys_are_corrected():
    marginals = {
        "x[0]": stats.norm(MEAN[0], SD[0]),
        "x[-1]": cc.Moments(var=COV[3, 3]),
        "x[1:3]": stats.multivariate_normal(MEAN[1:3], COV[1:3, 1:3]),
        ("x[3]", "x[0]"): stats.multivariate_normal(MEAN[[3, 0]], COV[np.ix_([3, 0], [3, 0])]),
        "x": cc.Moments(mean=MEAN, cov=COV),
        "x[:2]": stats.multivariate_normal(MEAN[:2], SD[:2] ** 2),
        "x[2:]": cc.Moments(cov=np.diag(SD[2:] ** 2)),
        "x[1]": cc.Moments(sd=COV[1, 1]),
        "x[2]": cc.Moments(mean=round(MEAN[2], 4)),
        "x[3]": stats.logistic(MEAN[3], SD[3] * 3**0.5 / np.pi),
    }
    corrections = {c.variable: c for c in check_marginals(STATE_SPACE, marginals).corrections}
    assert list(corrections) == list(marginals)[5:]
    assert corrections["x[1]"].slips == ("a variance was used as a standard deviation",)
    assert "4 decimals" in corrections["x[2]"].slips[0]


def test_marginal_of_a_joint_family_is_not_its_conditional():
    marginals = {"mu": stats.t(10, LOC, T_SCALE), "s2": stats.invgamma(5, scale=SCALE)}
    assert check_marginals(UNKNOWN_NOISE, marginals).verdict == "pass"
    result = check_marginals(UNKNOWN_NOISE, marginals | {"mu": stats.norm(LOC, T_SCALE)})
    assert [c.implied for c in result.corrections] == [
        f"StudentT(df 10, loc {LOC:.6g}, scale {T_SCALE:.6g})"
    ]


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.05, "fail")])
def test_deterministic_is_tested_on_exact_draws(factor, verdict):
    mean = stats.invgamma(5, scale=SCALE).expect(np.sqrt)
    moments = cc.Moments(mean=factor * mean, var=SCALE / 4 - mean**2)
    for claim in (moments, cc.RootInverseGamma(shape=5, scale=factor**2 * SCALE)):
        result = check_marginals(UNKNOWN_NOISE, {"sigma": claim})
        assert (result.verdict, result.method) == (verdict, "statistical"), result.message


@pytest.mark.slow
def test_functions_of_correlated_states():
    with pm.Model() as model:
        innovations = pm.Normal("innovations", 0, 0.5**0.5, shape=4)
        x = pm.Deterministic("x", np.linalg.inv(OPERATOR) @ innovations)
        pm.Deterministic("growth", pm.math.exp(x))
        pm.Deterministic("clipped", pm.math.maximum(x[0], MEAN[0] - 3 * SD[0]))
        pm.Normal("y", x, 0.3**0.5, observed=Y)
    result = check_marginals(model, {"x": stats.norm(MEAN, SD), "x[:]": cc.Moments(cov=COV)})
    assert (result.verdict, result.method) == ("pass", "exact")
    assert check_marginals(model, {"x": stats.norm(MEAN, SD * 1.00001)}).verdict == "fail"
    result = check_marginals(model, {"growth": stats.lognorm(SD, scale=np.exp(MEAN))})
    assert (result.verdict, result.method) == ("pass", "statistical")
    assert check_marginals(model, {"clipped": cc.Moments(mean=MEAN[0])}).method == "statistical"


def test_fitted_value_with_unknown_noise_is_student_t():
    with UNKNOWN_NOISE.copy() as model:
        pm.Deterministic("fitted", 1 + np.array([2, -3]) * model["mu"])
    claim = stats.t(10, 1 + np.array([2, -3]) * LOC, np.array([2, 3]) * T_SCALE)
    result = check_marginals(model, {"fitted": claim})
    assert (result.verdict, result.method) == ("pass", "exact")


@pytest.mark.slow
def test_marginals_of_constrained_and_discrete_variables():
    with pm.Model() as model:
        pm.Multinomial("y", 6, pm.Dirichlet("p", [1, 2, 3]), observed=[3, 1, 2])
        pm.Wishart("w", 5, np.array([[2, 0.5], [0.5, 1]]))
        pm.Normal("x", pm.Bernoulli("z", 0.3), observed=1.5)
    probability = special.expit(special.logit(0.3) + 1)
    marginals = {
        "p[1]": stats.beta(3, 9),
        "w[0, 1]": cc.Moments(mean=2.5),
        "w[0, 0]": stats.chi2(5, scale=2),
        "z": stats.bernoulli(probability),
        "p": stats.dirichlet([4, 3, 5]),
    }
    result = check_marginals(model, marginals)
    assert (result.verdict, result.method) == ("pass", "exact"), result.message
    result = check_marginals(model, {"z": stats.bernoulli(0.3), "p[1]": stats.beta(3, 12)})
    assert [correction.variable for correction in result.corrections] == ["z", "p[1]"]


def test_moment_that_does_not_exist_fails():
    with pm.Model() as model:
        pm.InverseGamma("s2", 1.5, 2)
    assert check_marginals(model, {"s2": cc.Moments(mean=4)}).verdict == "pass"
    assert check_marginals(model, {"s2": cc.Moments(mean=4, sd=100)}).verdict == "fail"


def test_float32_moments_are_not_an_error_in_the_derivation():
    moments = cc.Moments(mean=MEAN.astype(np.float32) * np.float32(1 + 1e-6))
    assert check_marginals(STATE_SPACE, {"x": moments}).verdict == "inconclusive"


def test_marginals_and_evidence_by_quadrature():
    x, y = np.array([-1.0, 0.2, 0.9, 2.0]), np.array([0, 1, 0, 1])
    with pm.Model() as model:
        w = pm.Normal("w", 0, 1.5, shape=2)
        pm.Bernoulli("y", logit_p=w[0] + w[1] * x, observed=y)
    grid = np.stack(np.meshgrid(*[np.linspace(-12, 12, 241)] * 2)).reshape(2, -1)
    weights = stats.bernoulli(special.expit(grid[0] + np.outer(x, grid[1]))).pmf(y[:, None])
    weights = weights.prod(axis=0) * stats.norm(0, 1.5).pdf(grid).prod(axis=0) * 0.1**2
    mean, cov = grid @ weights / weights.sum(), np.cov(grid, aweights=weights, ddof=0)
    marginals = {"w": cc.Moments(mean=mean, cov=cov)}
    result = check_marginals(model, marginals, log_evidence=np.log(weights.sum()))
    assert (result.verdict, result.method) == ("pass", "numerical"), result.message
    marginals = {
        "w[0]": cc.Moments(mean=mean[0] + result.resolution.mean_sd * cov[0, 0] ** 0.5),
        "w[1]": stats.norm(mean[1], cov[1, 1] ** 0.5),
    }
    result = check_marginals(model, marginals, log_evidence=np.log(weights.sum()) + 1e-3)
    assert (result.verdict, result.method, len(result.corrections)) == ("fail", "numerical", 3)


@pytest.mark.slow
def test_marginal_distribution_by_quadrature():
    with pm.Model() as model:
        pm.Normal("x", pm.Logistic("location", 1, 2), 1)

    def check_scale(scale):
        return cc.check(model, marginals={"location": stats.logistic(1, scale)}, seed=1)

    result = check_scale(2)
    assert (result.verdict, result.method) == ("pass", "numerical"), result.message
    assert check_scale(2 + 2 * result.resolution.sd_percent / 100).verdict == "fail"


def test_unknown_posterior_is_inconclusive():
    with pm.Model() as model:
        x = pm.StudentT("x", 3, shape=8)
        pm.Bernoulli("y", logit_p=x.sum(), observed=1)
    for options in ({"marginals": {"x": cc.Moments(mean=0)}}, {"log_evidence": np.log(0.5)}):
        result = cc.check(model, seed=1, **options)
        assert result.verdict == "inconclusive"
        assert "could not be tested" in result.message


def test_marginals_beside_a_posterior():
    options = {"posterior": {"x": stats.multivariate_normal(MEAN, COV)}, "sampler": None}
    assert check_marginals(STATE_SPACE, {"x": stats.norm(MEAN, SD)}, **options).verdict == "pass"
    result = check_marginals(STATE_SPACE, {"x": stats.norm(MEAN, SD**2)}, **options)
    assert (result.verdict, result.blame) == ("fail", "derivation")
    assert "a variance was used as a standard deviation" in result.message


@pytest.mark.parametrize(
    ("marginals", "message"),
    [
        ({}, "`marginals` must be a dict"),
        ({"z": stats.norm()}, "not among the variables"),
        ({"y": stats.norm()}, "is observed"),
        ({"x[4]": stats.norm()}, r"selects no entry of a variable of shape \(4,\)"),
        ({"x[i]": stats.norm()}, "integers and slices"),
        ({"x": stats.norm()}, "the variable has shape"),
        ({"x": cc.Moments(mean=[0, 1])}, r"must have shape \(4,\)"),
        ({"x[0]": stats.poisson(1)}, "is discrete, but the variable is continuous"),
        ({"x[0]": 0.5}, "must be a distribution"),
    ],
)
def test_invalid_marginals_are_rejected(marginals, message):
    with pytest.raises(cc.InputError, match=message):
        check_marginals(STATE_SPACE, marginals)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (cc.Moments, "at least one"),
        (lambda: cc.Moments(sd=1, var=1), "at most one"),
        (lambda: cc.Moments(sd=-1), "non-negative"),
        (lambda: cc.Estimate(np.nan, standard_error=1), "value"),
        (lambda: cc.Estimate(0, standard_error=0), "standard_error"),
        (lambda: cc.check(BINOMIAL, log_evidence=[-3, -4]), "`log_evidence`"),
        (lambda: cc.check(BINOMIAL, log_evidence=-3, predictive=stats.binom(14, 0.5)), "needs"),
    ],
)
def test_invalid_arguments_are_rejected(create, message):
    with pytest.raises(cc.InputError, match=message):
        create()


def estimate_evidence(seed, prior=(1.5, 3)):
    weights = stats.binom.pmf(9, 14, np.random.default_rng(seed).beta(*prior, 20_000))
    standard_error = weights.std() / weights.mean() / np.sqrt(len(weights))
    return cc.Estimate(np.log(weights.mean()), standard_error=standard_error)


@pytest.mark.parametrize("posterior", [None, {"p": stats.beta(10.5, 8)}])
def test_monte_carlo_evidence(posterior):
    for seed in range(5):
        result = cc.check(BINOMIAL, posterior, log_evidence=estimate_evidence(seed), sampler=None)
        assert (result.verdict, result.method, result.false_alarm) == ("pass", "statistical", 1e-3)
        assert result.log_evidence == pytest.approx(LOG_EVIDENCE, abs=1e-8)
    result = cc.check(BINOMIAL, posterior, log_evidence=estimate_evidence(0, (1.5, 3.3)))
    assert (result.verdict, result.blame, result.method) == ("fail", "sampler", "statistical")
    assert result.corrections[0].implied == f"{LOG_EVIDENCE:.8g}"


@pytest.mark.parametrize(
    ("estimate", "options", "verdict"),
    [
        (cc.Estimate(LOG_EVIDENCE + 0.04, 0.01), {}, "fail"),
        (cc.Estimate(LOG_EVIDENCE + 0.04, 0.01), {"false_alarm": 1e-6}, "pass"),
        (cc.Estimate(LOG_EVIDENCE + 0.04, 0.01, df=4), {}, "pass"),
        (cc.Estimate(LOG_EVIDENCE, 5), {}, "inconclusive"),
        (cc.Estimate(LOG_EVIDENCE + 100, 0.5, df=1), {}, "inconclusive"),
        (LOG_EVIDENCE, {}, "pass"),
        (LOG_EVIDENCE + 1e-5, {}, "fail"),
    ],
)
def test_threshold_for_the_evidence(estimate, options, verdict):
    result = cc.check(BINOMIAL, log_evidence=estimate, seed=1, **options)
    assert result.verdict == verdict
    if verdict == "fail":
        assert result.blame == ("sampler" if isinstance(estimate, cc.Estimate) else "derivation")


def test_incorrect_posterior_is_blamed_before_an_estimate():
    result = cc.check(BINOMIAL, {"p": stats.beta(10, 8)}, log_evidence=cc.Estimate(-6, 0.01))
    assert (result.blame, result.method, len(result.corrections)) == ("derivation", "exact", 2)


@pytest.mark.parametrize(
    ("definition", "exit_code"),
    [
        ("marginals = {'x': cc.Moments(mean=1, sd=2)}", 0),
        ("marginals = {'x': cc.Moments(mean=1, sd=4)}", 1),
        ("log_evidence = cc.Estimate(0.5, 0.01)", 1),
        ("updates = {'x': cc.Normal(mean=1, sd=2)}", 0),
        ("updates = {'x': cc.Normal(mean=1, sd=2)}\nelbo = lambda x: 1.0", 1),
    ],
)
def test_file_with_a_partial_claim(definition, exit_code, tmp_path):
    path = tmp_path / "claim.py"
    path.write_text(
        "import pymc as pm\nimport conjucheck as cc\n"
        f"with pm.Model() as model:\n    pm.Normal('x', 1, 2)\n{definition}\n"
    )
    assert main(["check", str(path)]) == exit_code
