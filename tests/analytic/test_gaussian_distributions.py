"""Tests of the Gaussian distributions against SciPy's densities and draws."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import conjucheck as cc
from conjucheck.analytic.distributions.covariance_factor import CovarianceFactor
from conjucheck.analytic.distributions.matrix_normal import MatrixNormal

MEAN = np.array([0.4, -1.2, 2.0])
COV = np.array([[1.5, 0.4, -0.3], [0.4, 0.8, 0.2], [-0.3, 0.2, 2.2]])
LOC = np.array([[0.3, -0.5], [1.1, 0.2], [-0.7, 0.9]])
SCALE = np.array([[1.3, -0.5], [-0.5, 0.7]])
DRAW_COUNT = 4000


def sample_normal(rng):
    x = rng.multivariate_normal(MEAN, COV, DRAW_COUNT)
    return (x,), stats.multivariate_normal(MEAN, COV).logpdf(x[:5])


def sample_student_t(rng):
    oracle = stats.multivariate_t(MEAN, COV, df=9.5)
    x = oracle.rvs(DRAW_COUNT, random_state=rng)
    return (x,), oracle.logpdf(x[:5])


def sample_normal_inverse_gamma(rng, mean=MEAN, cov=COV):
    noise = stats.invgamma(6.5, scale=2.5)
    variance = noise.rvs(DRAW_COUNT, random_state=rng)
    unscaled_draws = stats.multivariate_normal(0 * mean, cov).rvs(DRAW_COUNT, random_state=rng)
    w = mean + (unscaled_draws.T * np.sqrt(variance)).T
    conditional_log_density = [
        stats.multivariate_normal(mean, variance[i] * cov).logpdf(w[i]) for i in range(5)
    ]
    return (w, variance), conditional_log_density + noise.logpdf(variance[:5])


def sample_normal_root_inverse_gamma(rng):
    (w, variance), log_density = sample_normal_inverse_gamma(rng)
    return (w, np.sqrt(variance)), log_density + np.log(2 * np.sqrt(variance[:5]))


def sample_matrix_normal_inverse_wishart(rng):
    noise = stats.invwishart(14.5, SCALE)
    sigma = noise.rvs(DRAW_COUNT, random_state=rng)
    w = (
        LOC
        + np.linalg.cholesky(COV)
        @ rng.normal(size=(DRAW_COUNT, 3, 2))
        @ np.linalg.cholesky(sigma).mT
    )
    log_density = [
        stats.matrix_normal(LOC, COV, sigma[i]).logpdf(w[i]) + noise.logpdf(sigma[i])
        for i in range(5)
    ]
    return (w, sigma), log_density


def sample_matrix_student_t(rng):
    """Return draws of W and the log of p(W) = p(W, Sigma) / p(Sigma | W), valid at any Sigma."""
    (w, sigma), joint_log_density = sample_matrix_normal_inverse_wishart(rng)
    scatter_matrices = [(w[i] - LOC).T @ np.linalg.solve(COV, w[i] - LOC) for i in range(5)]
    conditional_log_density = [
        stats.invwishart(17.5, SCALE + scatter_matrices[i]).logpdf(sigma[i]) for i in range(5)
    ]
    return (w,), np.subtract(joint_log_density, conditional_log_density)


def sample_split_normal(rng):
    (x,), log_density = sample_normal(rng)
    return (x[:, 0], x[:, 1:]), log_density


MATRIX_PARAMETERS = {"loc": LOC, "row_cov": COV, "df": 14.5, "scale": SCALE}
CASES = {
    "cov": (cc.MultivariateNormal(mean=MEAN, cov=COV), sample_normal),
    "precision": (cc.MultivariateNormal(mean=MEAN, precision=np.linalg.inv(COV)), sample_normal),
    "student": (cc.MultivariateStudentT(df=9.5, loc=MEAN, scale=COV), sample_student_t),
    "variance": (
        cc.NormalInverseGamma(mean=MEAN, cov=COV, shape=6.5, scale=2.5),
        sample_normal_inverse_gamma,
    ),
    "scalar": (
        cc.NormalInverseGamma(mean=0.7, cov=0.3, shape=6.5, scale=2.5),
        lambda rng: sample_normal_inverse_gamma(rng, 0.7, 0.3),
    ),
    "sigma": (
        cc.NormalRootInverseGamma(mean=MEAN, cov=COV, shape=6.5, scale=2.5),
        sample_normal_root_inverse_gamma,
    ),
    "matrix": (
        cc.MatrixNormalInverseWishart(**MATRIX_PARAMETERS),
        sample_matrix_normal_inverse_wishart,
    ),
    "matrix-t": (cc.MatrixStudentT(**MATRIX_PARAMETERS), sample_matrix_student_t),
    "split": (
        cc.SplitNormal(
            flat_distribution=cc.MultivariateNormal(mean=MEAN, cov=COV), shapes=((), (2,))
        ),
        sample_split_normal,
    ),
}


@pytest.fixture(name="case", params=CASES, scope="module")
def create_case(request):
    distribution, sample_reference = CASES[request.param]
    return distribution, *sample_reference(np.random.default_rng(1))


def test_log_density_matches_scipy(case):
    distribution, parts, log_density = case
    np.testing.assert_allclose(
        distribution.logpdf(*(part[:5] for part in parts)), log_density, rtol=1e-12
    )


def test_scores_of_independent_draws_are_standard_normal_and_invertible(case):
    distribution, parts, _ = case
    scores = distribution.to_scores(*parts)
    assert scores.shape == (DRAW_COUNT, distribution.dimension)
    assert stats.kstest(scores, "norm").pvalue.min() > 1e-4
    for series in (scores, scores**2):
        correlations = np.corrcoef(series.T) - np.eye(distribution.dimension)
        assert np.abs(correlations).max() < 4.5 / np.sqrt(DRAW_COUNT)
    inverse_values = distribution.from_scores(scores)
    for actual, part in zip(
        inverse_values if isinstance(inverse_values, tuple) else (inverse_values,),
        parts,
        strict=True,
    ):
        np.testing.assert_allclose(actual, part, rtol=1e-9, atol=1e-10)


def test_moments_and_marginals_match_simulation(case):
    distribution, parts, _ = case
    flat_draws = np.hstack([part.reshape(DRAW_COUNT, -1) for part in parts])
    mean, cov = (
        (distribution.flat_mean, distribution.flat_cov)
        if len(parts) > 1
        else (distribution.mean, distribution.cov)
    )
    offsets = flat_draws - mean.ravel()
    for series in (offsets, offsets[:, None] * offsets[..., None] - cov):
        assert np.abs(series.mean(0) / stats.sem(series)).max() < 4.5
    for entries, marginal in distribution.marginals():
        assert stats.kstest(marginal.cdf(flat_draws[:, entries]), "uniform").pvalue.min() > 1e-4


def test_undefined_moments_are_not_finite():
    distribution = cc.NormalInverseGamma(mean=MEAN, cov=COV, shape=0.9, scale=1.0)
    assert np.array_equal(distribution.flat_mean, [*MEAN, np.inf])
    assert not np.isfinite(distribution.flat_cov).any()
    assert distribution.logpdf(MEAN, -1.0) == -np.inf


def test_replace_preserves_factor_of_ill_conditioned_covariance():
    factor = CovarianceFactor(np.array([[1.0, 1.0], [0.0, 1e-10]]), is_precision=True)
    shifted_normal = replace(cc.MultivariateNormal(mean=[0, 0], cov=factor), mean=[1.0, -1.0])
    np.testing.assert_allclose(shifted_normal.to_scores([1.0 + 1e10, -1.0 - 1e10]), [0, -1])
    np.testing.assert_allclose(replace(shifted_normal, precision=4 * np.eye(2)).sd, 0.5)
    np.testing.assert_allclose(replace(shifted_normal, cov=4 * np.eye(2)).sd, 2)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"mean": [0, np.nan], "cov": np.eye(2)}, r"mean\[1\] is nan"),
        ({"mean": [0, 0], "cov": [[1, 2], [2, 1]]}, "positive definite"),
        ({"mean": [0, 0], "precision": np.eye(3)}, "shape"),
        ({"mean": [0, 0]}, "exactly one"),
        ({"mean": [0, 0], "cov": np.eye(2), "precision": np.eye(2)}, "exactly one"),
    ],
)
def test_invalid_parameter_error_states_cause(parameters, cause):
    with pytest.raises(cc.InputError, match=cause):
        cc.MultivariateNormal(**parameters)


def test_matrix_normal_matches_scipy():
    column_cov = np.array([[2.0, -0.7], [-0.7, 1.0]])
    row_cov, mean = (
        0.6 ** np.abs(np.subtract.outer(*[np.arange(3)] * 2)),
        np.arange(6.0).reshape(3, 2),
    )
    distribution = MatrixNormal(mean=mean, row_cov=row_cov, column_cov=column_cov)
    values = distribution.sample(20_000, seed=1)
    expected = stats.matrix_normal(mean, row_cov, column_cov).logpdf(values[:20])
    np.testing.assert_allclose(distribution.logpdf(values[:20]), expected, rtol=1e-11)
    np.testing.assert_allclose(np.cov(values.reshape(-1, 6).T), distribution.cov, atol=0.08)
    np.testing.assert_allclose(
        distribution.from_scores(distribution.to_scores(values)), values, atol=1e-12
    )
