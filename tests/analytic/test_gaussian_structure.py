"""Tests of the structured Gaussian models against scikit-learn, statsmodels and SciPy."""

import numpy as np
import pytest
from scipy import stats

import conjucheck as cc

RNG = np.random.default_rng(5)
DYNAMICS = {
    "transition": np.array([[0.8, -0.5], [0.4, 0.9]]),
    "process_cov": np.array([[0.3, 0.1], [0.1, 0.2]]),
    "observation": np.array([[1.1, 0.3], [-0.2, 0.9], [0.5, 0.5]]),
    "noise_cov": np.array([[0.5, 0.2, 0.0], [0.2, 0.7, 0.1], [0.0, 0.1, 0.4]]),
}
START = cc.MultivariateNormal(mean=[0.7, -0.4], cov=[[0.8, -0.2], [-0.2, 1.1]])
KERNEL = cc.Kernel(amplitude=1.3, length_scale=0.8)
HIERARCHICAL_MODEL = cc.HierarchicalNormal(mean=1.5, sd=2.5, between_sd=0.8, groups=4)


@pytest.mark.parametrize(
    ("name", "smoothness"),
    [
        ("matern-1/2", 0.5),
        ("matern-3/2", 1.5),
        ("matern-5/2", 2.5),
        ("squared-exponential", np.inf),
    ],
)
def test_gaussian_process_matches_scikit_learn(name, smoothness):
    reference_library = pytest.importorskip("sklearn.gaussian_process")
    rng = np.random.default_rng(1)
    x, t, new_x = rng.uniform(0, 3, (12, 2)), rng.normal(size=12), rng.uniform(0, 4, (150, 2))
    kernel = 1.3**2 * reference_library.kernels.Matern(0.8, nu=smoothness)
    reference = reference_library.GaussianProcessRegressor(kernel, alpha=0.09, optimizer=None).fit(
        x, t - 0.4
    )
    prior_model = cc.GaussianProcess(
        kernel=cc.Kernel(name=name, amplitude=1.3, length_scale=0.8), noise_sd=0.3, mean=0.4
    )
    fitted_model = prior_model.update(x[:5], t[:5]).merge(prior_model.update(x[5:], t[5:]))
    assert fitted_model.log_evidence == pytest.approx(
        reference.log_marginal_likelihood_value_, rel=1e-11
    )
    np.testing.assert_allclose(
        fitted_model.posterior.cov, reference.predict(x, return_cov=True)[1], atol=1e-12
    )
    mean, cov = reference.predict(new_x, return_cov=True)
    joint, pointwise = fitted_model.predictive(new_x, joint=True), fitted_model.latent(new_x)
    np.testing.assert_allclose([joint.mean, pointwise.mean], [mean + 0.4] * 2, atol=1e-11)
    np.testing.assert_allclose(joint.cov, cov + 0.09 * np.eye(150), atol=1e-12)
    np.testing.assert_allclose(pointwise.var, np.diag(cov), atol=1e-12)
    np.testing.assert_allclose(prior_model.latent(new_x).sd, 1.3)


@pytest.mark.parametrize("offset", [0, 2.0**27])
def test_hierarchical_normal_satisfies_bayes_rule_with_scipy_densities(offset):
    group, noise_sd = np.array([0, 2, 0, 1, 2, 2, 0]), np.linspace(0.5, 1.4, 7)
    y = offset + np.array([2.5, 0.25, 3.0, -1.0, 1.5, 0.75, 2.0])
    prior_model = cc.HierarchicalNormal(mean=offset + 1.5, sd=2.5, between_sd=0.8, groups=4)
    partial_fit = prior_model.update(group[:4], y[:4], noise_sd=noise_sd[:4])
    fitted_model = partial_fit.merge(prior_model.update(group[4:], y[4:], noise_sd=noise_sd[4:]))
    mu, theta = prior_model.posterior.sample(5, seed=0)
    joint = stats.norm(offset + 1.5, 2.5).logpdf(mu)
    joint += stats.norm(mu[:, None], 0.8).logpdf(theta).sum(1)
    joint += stats.norm(theta[:, group], noise_sd).logpdf(y).sum(1)
    # The posterior mean is itself rounded, to the float64 spacing at the offset.
    tolerance = 1e-11 + 100 * np.spacing(offset)
    implied_log_evidence = joint - fitted_model.posterior.logpdf(mu, theta)
    np.testing.assert_allclose(
        implied_log_evidence, fitted_model.log_evidence, atol=tolerance, rtol=0
    )
    predictive = partial_fit.predictive(group[4:], noise_sd=noise_sd[4:], joint=True)
    log_evidence_increment = fitted_model.log_evidence - partial_fit.log_evidence
    assert predictive.logpdf(y[4:]) == pytest.approx(log_evidence_increment, abs=tolerance)
    np.testing.assert_allclose(
        partial_fit.predictive(group[4:], noise_sd=noise_sd[4:]).sd, predictive.sd
    )


def test_state_space_matches_statsmodels():
    reference_library = pytest.importorskip("statsmodels.tsa.statespace.kalman_smoother")
    y = RNG.normal(size=(12, 3))
    reference = reference_library.KalmanSmoother(k_endog=3, k_states=2, tolerance=0)
    # Missing observations represent the initial state (one step) and the forecast (two steps).
    reference.bind(np.vstack([np.full(3, np.nan), y, np.full((2, 3), np.nan)]))
    reference["selection"], reference["transition"] = np.eye(2), DYNAMICS["transition"]
    reference["state_cov"], reference["design"] = DYNAMICS["process_cov"], DYNAMICS["observation"]
    reference["obs_cov"] = DYNAMICS["noise_cov"]
    reference.initialize_known(START.mean, START.cov)
    expected = reference.smooth()

    prior_model = cc.StateSpace(start=START, **DYNAMICS)
    partial_fit = prior_model.update(y[:9])
    fitted_model = partial_fit.merge(prior_model.update(y[9:]))
    means, covs = fitted_model.smoothed
    np.testing.assert_allclose(means, expected.smoothed_state.T[:13], atol=1e-12)
    np.testing.assert_allclose(covs, expected.smoothed_state_cov.T[:13], atol=1e-12)
    assert fitted_model.log_evidence == pytest.approx(expected.llf, rel=1e-12)

    states = fitted_model.compute_joint_posterior(ahead=2)
    np.testing.assert_allclose(states.flat_mean, expected.smoothed_state.T.ravel(), atol=1e-12)
    np.testing.assert_allclose(states.flat_cov[8:10, 6:8], expected.smoothed_state_autocov[..., 3])
    forecast = fitted_model.predictive(2)
    np.testing.assert_allclose(forecast.mean, expected.forecasts.T[13:].ravel())
    np.testing.assert_allclose(forecast.var, np.diagonal(expected.forecasts_error_cov)[13:].ravel())
    log_evidence_increment = expected.llf_obs[10:13].sum()
    assert partial_fit.predictive(3, joint=True).logpdf(y[9:].ravel()) == pytest.approx(
        log_evidence_increment
    )
    np.testing.assert_allclose(prior_model.update([]).posterior.flat_cov, START.cov)


def fit_process(x):
    return cc.GaussianProcess(kernel=KERNEL, noise_sd=0.1).update(x, np.zeros(len(x)))


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: fit_process([1.0, 1.0, 1.0]).posterior, "repeated"),
        (lambda: fit_process(np.arange(10_001)), "at most 10,000"),
        (lambda: fit_process([1.0]).latent([[1.0, 2.0]]), "shape"),
        (lambda: cc.Kernel(name="rbf", amplitude=1, length_scale=1), "one of"),
        (lambda: HIERARCHICAL_MODEL.update([4], [1.0], noise_sd=1), r"group\[0\] is 4"),
        (lambda: HIERARCHICAL_MODEL.update([1], [1.0], noise_sd=0), "noise_sd must be positive"),
        (lambda: cc.StateSpace(start=START, **DYNAMICS).update([[1, 2]]), "shape"),
        (lambda: cc.StateSpace(start=START, **DYNAMICS).update([[1, 2, np.nan]]), "nan"),
        (lambda: cc.StateSpace(start=START, **{**DYNAMICS, "transition": 1}), "transition"),
    ],
)
def test_invalid_input_raises_input_error(invalid_call, message):
    with pytest.raises(cc.InputError, match=message):
        invalid_call()
