"""Numerical accuracy on ill-conditioned data, against exact arithmetic and NIST's values."""

import json
from fractions import Fraction
from functools import reduce

import mpmath as mp
import numpy as np
import pytest

import conjucheck as cc
from conjucheck import analytic

BILLION = 10**9


@pytest.fixture(autouse=True)
def _set_mpmath_precision():
    with mp.workdps(50):
        yield


def compute_log_beta(*shapes):
    shapes = [mp.mpf(shape) for shape in shapes]
    return mp.fsum(map(mp.loggamma, shapes)) - mp.loggamma(mp.fsum(shapes))


def compute_log_binomial_coefficient(n, k):
    return mp.loggamma(n + 1) - mp.loggamma(k + 1) - mp.loggamma(n - k + 1)


def is_close(actual, expected, relative_tolerance=0, absolute_tolerance=0):
    return float(actual) == pytest.approx(
        float(expected), rel=relative_tolerance, abs=absolute_tolerance
    )


def update_in_chunks(initial_form, y, chunk_count=7):
    return reduce(
        type(initial_form).merge,
        (initial_form.update(chunk) for chunk in np.array_split(y, chunk_count)),
    )


def test_log_densities_are_accurate_at_shape_1e9():
    a, b, x = 1.5 * BILLION, 3 * BILLION, mp.mpf(0.33334)
    expected = (a - 1) * mp.log(x) + (b - 1) * mp.log(1 - x) - compute_log_beta(a, b)
    assert is_close(cc.Beta(alpha=a, beta=b).logpdf(0.33334), expected, absolute_tolerance=1e-10)
    assert is_close(
        cc.Dirichlet(alpha=[a, b]).logpdf([0.33334, 1 - 0.33334]),
        expected,
        absolute_tolerance=1e-10,
    )

    x = mp.mpf(0.50002)
    expected = a * mp.log(b) + (a - 1) * mp.log(x) - b * x - mp.loggamma(a)
    assert is_close(cc.Gamma(shape=a, rate=b).logpdf(0.50002), expected, absolute_tolerance=1e-10)
    inverse_gamma_log_density = cc.InverseGamma(shape=a, scale=b).logpdf(1 / 0.50002)
    assert is_close(inverse_gamma_log_density, expected + 2 * mp.log(x), absolute_tolerance=1e-10)

    expected = -compute_log_beta(a / 2, 0.5) - mp.log(a) / 2 - (a + 1) / 2 * mp.log1p(4 / mp.mpf(a))
    assert is_close(cc.StudentT(df=a, loc=0, scale=1).logpdf(2), expected, absolute_tolerance=1e-14)


@pytest.mark.parametrize("shape", [2e5, 1e9])
@pytest.mark.parametrize("p", [1e-6, 1e-15])
def test_gamma_lower_tail_is_accurate_at_large_shape(shape, p):
    gamma = cc.Gamma(shape=shape, rate=1)
    x = float(gamma.ppf(p))
    breakpoints = x - np.sqrt(shape) * np.array([12, 4, 1, 0])
    expected = mp.quad(
        lambda t: mp.exp((shape - 1) * mp.log(t) - t - mp.loggamma(shape)), breakpoints
    )
    assert is_close(gamma.cdf(x), expected, relative_tolerance=1e-10)
    assert is_close(p, expected, relative_tolerance=1e-10)


@pytest.mark.parametrize("trials", [1, 300])
def test_beta_binomial_small_tail_probability_is_accurate(trials):
    all_success_probability = mp.exp(
        compute_log_beta(BILLION + trials, 0.5) - compute_log_beta(BILLION, 0.5)
    )
    actual = cc.BetaBinomial(trials=trials, alpha=BILLION, beta=0.5).cdf(trials - 1)
    assert is_close(actual, 1 - all_success_probability, relative_tolerance=1e-12)


def test_log_masses_are_accurate_at_count_1e9():
    k = 400_012_345
    expected = (
        compute_log_binomial_coefficient(BILLION, k)
        + compute_log_beta(2.5 + k, 4 + BILLION - k)
        - compute_log_beta(2.5, 4)
    )
    distribution = cc.BetaBinomial(trials=BILLION, alpha=2.5, beta=4)
    assert is_close(distribution.logpdf(k), expected, absolute_tolerance=1e-12)
    # The CDF of k / trials equals that of the success probability, to within 1 / trials.
    beta_cdf = mp.betainc(2.5, 4, 0, k / BILLION, regularized=True)
    assert is_close(distribution.cdf(k), beta_cdf, absolute_tolerance=1e-8)
    assert distribution.ppf(distribution.cdf(k) - np.exp(distribution.logpdf(k)) / 2) == k

    expected = (
        compute_log_binomial_coefficient(k + BILLION - 1, k)
        + BILLION * mp.log(mp.mpf(5) / 7)
        + k * mp.log(mp.mpf(2) / 7)
    )
    assert is_close(
        cc.NegativeBinomial(mean=4e8, shape=BILLION).logpdf(k), expected, absolute_tolerance=1e-10
    )


def test_binomial_evidence_is_accurate_at_count_1e9():
    y, trials = [400_012_345, 799_975_310, 1_200_031_415], [BILLION, 2 * BILLION, 3 * BILLION]
    expected = compute_log_beta(2.5 + sum(y), 4 + sum(trials) - sum(y)) - compute_log_beta(2.5, 4)
    expected += mp.fsum(map(compute_log_binomial_coefficient, trials, y, strict=False))
    initial_form = analytic.BinomialBeta(prior=cc.Beta(alpha=2.5, beta=4))
    for form in (
        initial_form.update(y, trials),
        initial_form.update(y[0], trials[0]).update(y[1:], trials[1:]),
    ):
        assert form.posterior.alpha == 2.5 + sum(y)
        assert is_close(form.log_evidence, expected, absolute_tolerance=1e-10)


def test_poisson_evidence_is_accurate_at_count_1e9():
    y = [1_000_012_345, 999_975_310, 1_000_031_415]
    expected = mp.loggamma(3 + sum(y)) - mp.loggamma(3) + 3 * mp.log(2e-9)
    expected -= (3 + sum(y)) * mp.log(3 + mp.mpf(2e-9)) + mp.fsum(mp.loggamma(k + 1) for k in y)
    initial_form = analytic.PoissonGamma(prior=cc.Gamma(shape=3, rate=2e-9))
    for form in (initial_form.update(y), update_in_chunks(initial_form, y)):
        assert is_close(form.log_evidence, expected, absolute_tolerance=1e-10)


def compute_mean_and_sum_of_squares(values):
    mean = sum(values) / len(values)
    return mean, sum((value - mean) ** 2 for value in values)


@pytest.mark.parametrize("chunk_count", [1, 7, 200])
def test_normal_posterior_is_accurate_at_offset_1e8(chunk_count):
    y = 1e8 + np.random.default_rng(1).normal(0, 1e-4, 200)
    mean, sum_of_squares = compute_mean_and_sum_of_squares([Fraction(value) for value in y])
    posterior = update_in_chunks(
        analytic.NormalMeanVariance(prior="reference"), y, chunk_count
    ).posterior
    assert posterior.mean == float(mean)
    assert is_close(2 * posterior.scale, sum_of_squares, relative_tolerance=1e-14)

    mean, sum_of_squares = compute_mean_and_sum_of_squares([mp.log(value) for value in y])
    posterior = update_in_chunks(
        analytic.LogNormalMeanVariance(prior="reference"), y, chunk_count
    ).posterior
    assert is_close(posterior.mean, mean, relative_tolerance=2.3e-16)
    assert is_close(2 * posterior.scale, sum_of_squares, relative_tolerance=1e-14)


def test_normal_evidence_is_accurate_at_offset_1e8():
    y = 1e8 + np.array([1.2e-4, -0.7e-4, 0.3e-4, 2.1e-4])
    # The joint Student-t density of the data is an oracle that uses no sufficient statistic.
    scale = (mp.eye(4) + 0.5 * mp.ones(4)) * mp.mpf(2e-8) / 3
    offsets = mp.matrix([mp.mpf(value) - 10**8 for value in y])
    squared_distance = (offsets.T * scale**-1 * offsets)[0]
    expected = mp.loggamma(5) - mp.loggamma(3) - 2 * mp.log(6 * mp.pi) - mp.log(mp.det(scale)) / 2
    expected -= 5 * mp.log1p(squared_distance / 6)
    prior = cc.NormalInverseGamma(mean=1e8, cov=0.5, shape=3, scale=2e-8)
    form = update_in_chunks(analytic.NormalMeanVariance(prior=prior), y, 3)
    assert is_close(form.log_evidence, expected, relative_tolerance=1e-14)


def test_scatter_matrix_is_accurate_at_offset_1e8():
    y = [1e8, -3e8] + np.random.default_rng(2).normal(0, 1e-4, (60, 2)) @ [[1, 0.5], [0, 1]]
    deviations = np.vectorize(Fraction)(y)
    deviations = deviations - deviations.sum(axis=0) / len(y)
    posterior = update_in_chunks(
        analytic.MultivariateNormalMeanCovariance(prior="reference"), y
    ).posterior
    np.testing.assert_allclose(posterior.scale, (deviations.T @ deviations).astype(float), 1e-14)


def test_pareto_posterior_is_accurate_near_large_minimum():
    y = 1e8 + np.array([1e-4, 3e-4, 0.0])
    posterior = analytic.ParetoGamma(prior="reference", minimum=1e8).update(y).posterior
    assert is_close(
        posterior.rate,
        mp.fsum(mp.log(mp.mpf(value) / 10**8) for value in y),
        relative_tolerance=1e-15,
    )


def test_von_mises_evidence_is_accurate_at_concentration_1e9():
    y, kappa = 2 + np.array([1e-5, -4e-5, 2e-5]), mp.mpf(BILLION)
    resultant_length = abs(3 * mp.expj(1) + kappa * mp.fsum(mp.expj(angle) for angle in y))
    expected = mp.log(
        mp.besseli(0, resultant_length) / mp.besseli(0, 3) / (2 * mp.pi * mp.besseli(0, kappa)) ** 3
    )
    prior = cc.VonMises(direction=1, concentration=3)
    form = analytic.VonMisesDirection(prior=prior, concentration=BILLION).update(y)
    assert is_close(form.log_evidence, expected, absolute_tolerance=1e-12)


@pytest.mark.parametrize("name", ["NumAcc3", "Michelso"])
def test_normal_posterior_matches_nist_certified_values(reference_data, name):
    data_directory = reference_data / "nist"
    certified_values = json.loads((data_directory / "certified.json").read_text())["univariate"][
        name
    ]
    y = np.loadtxt(data_directory / certified_values["file"], skiprows=1)
    posterior = update_in_chunks(analytic.NormalMeanVariance(prior="reference"), y).posterior
    sd, certified_sd = (
        np.sqrt(posterior.scale / posterior.shape),
        Fraction(certified_values["standard_deviation"]),
    )
    assert is_close(posterior.mean, certified_values["mean"], relative_tolerance=1e-15)
    # Rounding the data to float64 limits the attainable agreement with the certified value.
    float64_data_sd = np.sqrt(
        float(compute_mean_and_sum_of_squares(list(map(Fraction, y)))[1] / (len(y) - 1))
    )
    assert is_close(sd, float64_data_sd, relative_tolerance=1e-15)
    assert is_close(sd, certified_sd, absolute_tolerance=np.spacing(y.max()))
