"""Tests of the regression closed forms against published values, libraries and dense marginals."""

import numpy as np
import pytest
from scipy import integrate, stats

import conjucheck as cc
from conjucheck.catalogue.regression_cases import generate_bishop_data

RNG = np.random.default_rng(3)
X = np.c_[np.ones(9), RNG.uniform(1, 3, 9), RNG.normal(size=9)]
T = X @ [0.5, -1.0, 0.3] + RNG.normal(size=9)
NEW_X = np.array([[1, 4.0, 0.2], [1, 0.5, -1.0]])
MEAN = np.array([0.3, -0.2, 0.6])
COV = np.array([[1.5, 0.4, -0.3], [0.4, 0.8, 0.2], [-0.3, 0.2, 2.2]])
WEIGHTS = RNG.uniform(0.3, 4, 9)
CORRELATED_NOISE_COV = 1.2 * 0.7 ** np.abs(np.subtract.outer(np.arange(9), np.arange(9)))
NOISE_CASES = {
    "independent": ({}, np.eye(9)),
    "weights": ({"weights": WEIGHTS}, np.diag(1 / WEIGHTS)),
    "correlated": ({"noise_cov": CORRELATED_NOISE_COV}, CORRELATED_NOISE_COV),
}
KNOWN_NOISE_MODEL = cc.KnownNoiseRegression(
    prior=cc.MultivariateNormal(mean=MEAN, cov=COV), noise_precision=2.5
)
UNKNOWN_NOISE_MODEL = cc.UnknownNoiseRegression(
    prior=cc.NormalInverseGamma(mean=MEAN, cov=COV, shape=2.5, scale=1.7)
)


def build_line_model():
    prior = cc.MultivariateNormal(mean=[0, 0], precision=2 * np.eye(2))
    return cc.KnownNoiseRegression(prior=prior, noise_precision=25, basis=cc.IdentityBasis())


@pytest.mark.parametrize(
    ("row_count", "mean", "sd"),
    [(10, [-0.24272, 0.36320], [0.06477, 0.11320]), (1000, [-0.30108, 0.5005], [0.00632, 0.01085])],
)
def test_straight_line_posterior_matches_expected_values(row_count, mean, sd):
    posterior = build_line_model().update(*generate_bishop_data(row_count)).posterior
    np.testing.assert_allclose([posterior.mean, posterior.sd], [mean, sd], atol=5e-6)


def test_generated_data_match_predictive_correlation_and_intervals():
    fitted_model = build_line_model().update(*generate_bishop_data(2))
    joint = fitted_model.predictive([0.9, 1.0], joint=True)
    assert joint.cov[0, 1] / joint.sd.prod() == pytest.approx(0.558, abs=5e-4)
    data_sets = fitted_model.generate([0.9, 1.0], size=20_000, seed=0)
    assert np.corrcoef(data_sets.T)[0, 1] == pytest.approx(0.558, abs=0.02)
    lower, upper = fitted_model.limits([0.9, 1.0], 0.8)
    np.testing.assert_allclose(((lower < data_sets) & (data_sets < upper)).mean(0), 0.8, atol=0.012)


@pytest.mark.parametrize("row_count", [1, 2, 9])
@pytest.mark.parametrize("noise_kind", NOISE_CASES)
def test_known_noise_matches_gaussian_conditioning(noise_kind, row_count):
    options, relative_cov = NOISE_CASES[noise_kind]
    options = {key: value[(slice(row_count),) * value.ndim] for key, value in options.items()}
    x, t = X[:row_count], T[:row_count]
    marginal = x @ COV @ x.T + relative_cov[:row_count, :row_count] / 2.5
    gain = np.linalg.solve(marginal, x @ COV).T
    fitted_model = KNOWN_NOISE_MODEL.update(x, t, **options)
    np.testing.assert_allclose(
        fitted_model.posterior.mean, MEAN + gain @ (t - x @ MEAN), rtol=1e-11
    )
    np.testing.assert_allclose(fitted_model.posterior.cov, COV - gain @ x @ COV, rtol=1e-11)
    assert fitted_model.log_evidence == pytest.approx(
        stats.multivariate_normal(x @ MEAN, marginal).logpdf(t), rel=1e-12
    )
    assert fitted_model.effective_parameters == pytest.approx(np.trace(x @ gain))


@pytest.mark.parametrize("noise_kind", NOISE_CASES)
def test_unknown_noise_evidence_matches_student_t_density(noise_kind):
    options, relative_cov = NOISE_CASES[noise_kind]
    marginal = stats.multivariate_t(X @ MEAN, (X @ COV @ X.T + relative_cov) * 1.7 / 2.5, df=5)
    assert UNKNOWN_NOISE_MODEL.update(X, T, **options).log_evidence == pytest.approx(
        marginal.logpdf(T), 1e-12
    )


@pytest.mark.parametrize(
    "unfitted", [KNOWN_NOISE_MODEL, UNKNOWN_NOISE_MODEL], ids=["known", "unknown"]
)
def test_updates_merges_and_predictions_match_batch_fit(unfitted):
    batch, partial_fit = unfitted.update(X, T), unfitted.update(X[:7], T[:7])
    assert unfitted.update(X[:0], T[:0]).posterior is unfitted.prior
    assert unfitted.log_evidence == 0
    for incremental_fit in (
        partial_fit.update(X[7:], T[7:]),
        unfitted.update(X[7:], T[7:]).merge(partial_fit),
    ):
        np.testing.assert_allclose(incremental_fit.posterior.mean, batch.posterior.mean, rtol=1e-14)
        assert incremental_fit.log_evidence == pytest.approx(batch.log_evidence, rel=1e-14)
    log_evidence_increment = batch.log_evidence - partial_fit.log_evidence
    assert partial_fit.predictive(X[7:], joint=True).logpdf(T[7:]) == pytest.approx(
        log_evidence_increment, rel=1e-12
    )
    single_row_increment = (
        partial_fit.update(X[7:8], T[7:8], weights=3).log_evidence - partial_fit.log_evidence
    )
    assert partial_fit.predictive(X[7:8], weights=3).logpdf(T[7:8]) == pytest.approx(
        single_row_increment, rel=1e-12
    )


def test_reference_prior_matches_weighted_least_squares():
    sm = pytest.importorskip("statsmodels.api")
    wls_fit = sm.WLS(T, X, weights=WEIGHTS).fit()
    fitted_model = cc.UnknownNoiseRegression().update(X, T, weights=WEIGHTS)
    [(_, w), _] = fitted_model.posterior.marginals()
    np.testing.assert_allclose(np.c_[w.ppf(0.025), w.ppf(0.975)], wls_fit.conf_int(), rtol=1e-10)
    expected = wls_fit.get_prediction(NEW_X, weights=np.ones(2)).conf_int(obs=True)
    np.testing.assert_allclose(np.transpose(fitted_model.limits(NEW_X)), expected, rtol=1e-10)
    assert fitted_model.log_evidence is None


def test_flat_prior_matches_quadrature():
    t = T[:7]

    def integrate_moment(power):
        def evaluate_integrand(angle, sigma):
            w = t.mean() + sigma * np.tan(angle)
            density = np.exp(-((t - w) ** 2).sum() / (2 * sigma**2)) / sigma**7
            return sigma**power * density * sigma / np.cos(angle) ** 2

        return integrate.dblquad(evaluate_integrand, 0, np.inf, -1.5, 1.5, epsabs=0, epsrel=1e-8)[0]

    posterior = cc.UnknownNoiseRegression(prior="flat").update(np.ones(7), t).posterior
    assert posterior.noise.mean == pytest.approx(
        integrate_moment(2) / integrate_moment(0), rel=1e-6
    )


def test_g_prior_matches_equivalent_normal_inverse_gamma_prior():
    explicit_prior = cc.NormalInverseGamma(
        mean=MEAN, cov=4 * np.linalg.inv(X.T @ X), shape=2, scale=3
    )
    expected = cc.UnknownNoiseRegression(prior=explicit_prior).update(X, T)
    unfitted = cc.UnknownNoiseRegression(prior=cc.GPrior(g=4, mean=MEAN, shape=2, scale=3))
    fitted_model = unfitted.update(X[:4], T[:4]).update(X[4:], T[4:])
    np.testing.assert_allclose(fitted_model.posterior.flat_mean, expected.posterior.flat_mean)
    np.testing.assert_allclose(fitted_model.posterior.flat_cov, expected.posterior.flat_cov)
    assert fitted_model.log_evidence == pytest.approx(expected.log_evidence)


def test_multi_output_regression_satisfies_bayes_rule_with_scipy_densities():
    loc, scale, t = np.c_[MEAN, -2 * MEAN], np.array([[1.3, -0.5], [-0.5, 0.7]]), np.c_[T, T**2]
    prior = cc.MatrixNormalInverseWishart(loc=loc, row_cov=COV, df=4.5, scale=scale)
    partial_fit = cc.MultiOutputRegression(prior=prior).update(X[:6], t[:6])
    fitted_model = partial_fit.update(X[6:], t[6:])
    for w, sigma in zip(*prior.sample(4, seed=0), strict=True):
        joint = stats.invwishart(4.5, scale).logpdf(sigma)
        joint += stats.matrix_normal(loc, COV, sigma).logpdf(w)
        joint += stats.multivariate_normal(cov=sigma).logpdf(t - X @ w).sum()
        assert joint - fitted_model.posterior.logpdf(w, sigma) == pytest.approx(
            fitted_model.log_evidence, 1e-10
        )
    predictive = partial_fit.predictive(X[6:], joint=True)
    assert predictive.logpdf(t[6:]) == pytest.approx(
        fitted_model.log_evidence - partial_fit.log_evidence
    )
    np.testing.assert_allclose(partial_fit.predictive(X[6:]).var, predictive.var)


@pytest.mark.parametrize(("row_count", "column_count"), [(60, 5), (6000, 8), (25, 30)])
def test_evidence_maximisation_matches_scikit_learn(row_count, column_count):
    linear_model = pytest.importorskip("sklearn.linear_model")
    rng = np.random.default_rng(row_count)
    x = rng.normal(size=(row_count, column_count)) * 0.7 ** np.arange(column_count)
    t = x @ rng.normal(size=column_count) + 0.3 * rng.normal(size=row_count)
    no_hyperpriors = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    reference = linear_model.BayesianRidge(
        fit_intercept=False, tol=1e-13, compute_score=True, **no_hyperpriors
    ).fit(x, t)
    maximum = cc.maximise_evidence(x, t)
    np.testing.assert_allclose(
        [maximum.alpha, maximum.beta], [reference.lambda_, reference.alpha_], rtol=1e-7
    )
    np.testing.assert_allclose(maximum.model.posterior.mean, reference.coef_, atol=1e-7)
    assert maximum.log_evidence == pytest.approx(reference.scores_[-1])
    assert maximum.effective_parameters == pytest.approx(
        reference.lambda_ * reference.coef_ @ reference.coef_
    )
    fixed_beta_maximum = cc.maximise_evidence(x, t, noise_precision=reference.alpha_)
    assert fixed_beta_maximum.alpha == pytest.approx(reference.lambda_, rel=1e-7)


def test_evidence_penalises_underfitting_and_overfitting():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 60)
    t = 1 - x + 2 * x**3 + 0.05 * rng.normal(size=60)
    fits = {
        str(degree): cc.maximise_evidence(x, t, basis=cc.PolynomialBasis(degree=degree))
        for degree in range(8)
    }
    ranking = cc.compare_models(fits)
    log_evidences = {model.name: model.log_evidence for model in ranking}
    assert log_evidences["2"] + 20 < log_evidences["7"] < log_evidences["3"]
    assert list(log_evidences.values()) == sorted(log_evidences.values(), reverse=True)
    assert sum(model.probability for model in ranking) == pytest.approx(1)
    odds = ranking[1].probability / ranking[0].probability
    assert np.log(odds) == pytest.approx(ranking[1].log_bayes_factor)


@pytest.mark.parametrize(
    ("basis", "x", "expected_row"),
    [
        (cc.IdentityBasis(), [[2, 3]], [1, 2, 3]),
        (cc.PolynomialBasis(degree=2), [[2, 3]], [1, 2, 3, 4, 6, 9]),
        (cc.GaussianBasis(centres=[[0, 0], [3, 4]], width=5), [[3, 4]], [1, 0.6065307, 1]),
        (cc.SigmoidBasis(centres=[1, 3], width=2, intercept=False), [3], [0.7310586, 0.5]),
        (cc.FourierBasis(harmonics=2, period=8), [8e12 + 2], [1, 1, 0, 0, -1]),
    ],
)
def test_basis_returns_expected_design_row(basis, x, expected_row):
    np.testing.assert_allclose(basis(x), [expected_row], atol=1e-7)


def update_with_invalid_entry(row_count, value):
    x = np.random.default_rng(0).normal(size=(row_count, 3))
    x[row_count - 2, 1] = value
    return KNOWN_NOISE_MODEL.update(x, np.ones(row_count))


def fit_improper_posterior(x, t, **options):
    return cc.UnknownNoiseRegression(**options).update(x, t).posterior


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: update_with_invalid_entry(9, np.nan), r"x\[7, 1\] is nan"),
        (lambda: update_with_invalid_entry(9000, np.inf), r"x\[8998, 1\] is inf"),
        (lambda: update_with_invalid_entry(9, 1e200), "below 1e140"),
        (lambda: KNOWN_NOISE_MODEL.update(X, T[:-1]), "9 rows, but t has 8"),
        (lambda: KNOWN_NOISE_MODEL.update(X, T[:, None]), r"shape \(9,\)"),
        (lambda: KNOWN_NOISE_MODEL.update(X[:, :2], T), "2 columns, but the model has 3"),
        (lambda: KNOWN_NOISE_MODEL.update(X, T, weights=-WEIGHTS), "weights must be positive"),
        (
            lambda: KNOWN_NOISE_MODEL.update(X, T, noise_cov=-CORRELATED_NOISE_COV),
            "positive definite",
        ),
        (lambda: KNOWN_NOISE_MODEL.merge(build_line_model()), "same basis"),
        (lambda: KNOWN_NOISE_MODEL.limits(X, 95), "between 0 and 1"),
        (lambda: KNOWN_NOISE_MODEL.predictive(np.ones((10_001, 3)), joint=True), "10,000"),
        (
            lambda: cc.KnownNoiseRegression(prior=KNOWN_NOISE_MODEL.prior, noise_precision=0),
            "positive",
        ),
        (lambda: fit_improper_posterior(X[:2], T[:2]), "there are 2 for 3"),
        (lambda: fit_improper_posterior(X[:4], T[:4], prior="flat"), "more than 4"),
        (lambda: fit_improper_posterior(X, X @ MEAN), "exactly"),
        (lambda: fit_improper_posterior(np.c_[X, 0 * T], T), "column 3 is all zeros"),
        (
            lambda: fit_improper_posterior(np.c_[X, 0.1 - 3 * X[:, 2], T**2], T, names="abcde"),
            "column 'd' is collinear with 'a', 'c',",
        ),
        (lambda: cc.maximise_evidence(X, X @ MEAN), "increasing with beta"),
        (lambda: cc.maximise_evidence([1, 1], [1, -1]), "increasing with alpha"),
        (lambda: cc.compare_models({"a": cc.UnknownNoiseRegression().update(X, T)}), "improper"),
        (
            lambda: cc.compare_models(
                {"a": KNOWN_NOISE_MODEL, "b": KNOWN_NOISE_MODEL.update(X, T)}
            ),
            "0 and 9",
        ),
    ],
)
def test_invalid_input_raises_input_error(invalid_call, message):
    with pytest.raises(cc.InputError, match=message):
        invalid_call()


@pytest.mark.parametrize("row_count", [8, 300, 9000])
def test_collinearity_is_detected_despite_rounding_error(row_count):
    rng = np.random.default_rng(row_count)
    for _ in range(15):
        x = rng.normal(size=(row_count, 6)) * 10.0 ** rng.integers(-6, 6, 6)
        x[:, 3] = x[:, 0] * (x[0, 2] / x[0, 0]) + 0.3 * x[:, 2]
        with pytest.raises(cc.InputError, match="column 3 is collinear with 0, 2,"):
            fit_improper_posterior(x, rng.normal(size=row_count))
        start, duration = 1e9 + rng.normal(size=row_count), 1e3 * rng.normal(size=row_count)
        with pytest.raises(cc.InputError, match="column 2 is collinear with 0, 1,"):
            fit_improper_posterior(
                np.c_[start, start + duration, duration], rng.normal(size=row_count)
            )
