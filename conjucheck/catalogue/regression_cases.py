"""Example inputs for the regression families.

Except in Bishop's example, the priors have unequal, non-zero means and dense covariance matrices,
and the inputs are not centred, because symmetry would allow two errors to cancel.
"""

import numpy as np

from conjucheck.analytic.regression import (
    FourierBasis,
    GaussianBasis,
    IdentityBasis,
    PolynomialBasis,
    SigmoidBasis,
)
from conjucheck.catalogue import regression_problems as problems
from conjucheck.catalogue.records import Problem

_LINEAR_BASIS = IdentityBasis()
_QUADRATIC_BASIS = PolynomialBasis(degree=2)


def generate_bishop_data(count: int = 1000) -> tuple[np.ndarray, np.ndarray]:
    """Return the first `count` of 1000 points from t = -0.3 + 0.5 x + N(0, 0.2^2), |x| < 1."""
    rng = np.random.RandomState(20)
    x = rng.uniform(-1, 1, 1000)
    t = -0.3 + 0.5 * x + rng.normal(0, 0.2, 1000)
    return x[:count], t[:count]


def build_bishop_case(count: int) -> Problem:
    return problems.build_known_noise_problem(
        *generate_bishop_data(count),
        mean=np.zeros(2),
        cov=np.eye(2) / 2,
        noise_precision=25.0,
        basis=_LINEAR_BASIS,
        new_x=[-1.0, 0.0, 0.9, 1.5],
    )


def build_gaussian_basis_case() -> Problem:
    return problems.build_known_noise_problem(
        *_generate_sine_data(25),
        **_build_prior(9),
        noise_precision=16.0,
        basis=GaussianBasis(centres=np.linspace(0, 1, 9), width=0.1, intercept=False),
        new_x=[0.1, 0.5, 0.55, 1.2],
    )


def build_polynomial_case() -> Problem:
    return problems.build_known_noise_problem(
        *_generate_sine_data(30),
        mean=np.zeros(10),
        cov=1e5 * np.eye(10),
        noise_precision=16.0,
        basis=PolynomialBasis(degree=9),
        new_x=[0.1, 0.5, 0.9, 1.02],
    )


def build_underdetermined_case() -> Problem:
    return problems.build_known_noise_problem(
        *_generate_sine_data(3),
        **_build_prior(7),
        noise_precision=9.0,
        basis=FourierBasis(harmonics=3, period=1.6),
        new_x=[0.2, 0.3, 1.3],
    )


def build_weighted_case(decade_count: float) -> Problem:
    """Return a problem whose weights span `decade_count` powers of ten."""
    weights = np.logspace(-decade_count / 2, decade_count / 2, 8)[[3, 7, 0, 5, 2, 6, 1, 4]]
    return problems.build_known_noise_problem(
        *_generate_line_data(8, noise_factor=np.diag(0.5 / np.sqrt(weights))),
        **_build_prior(2),
        noise_precision=4.0,
        basis=_LINEAR_BASIS,
        weights=weights,
        new_x=[0.7, 2.0, 4.5],
    )


def build_correlated_noise_case(correlation: float) -> Problem:
    """Return a problem with AR(1) noise whose lag-1 autocorrelation is `correlation`."""
    noise_cov = 1.3 * correlation ** np.abs(np.subtract.outer(np.arange(9), np.arange(9)))
    return problems.build_known_noise_problem(
        *_generate_line_data(9, noise_factor=0.5 * np.linalg.cholesky(noise_cov)),
        **_build_prior(2),
        noise_precision=4.0,
        basis=_LINEAR_BASIS,
        noise_cov=noise_cov,
        new_x=[0.7, 2.0, 4.5],
    )


def build_unknown_noise_case() -> Problem:
    return problems.build_unknown_noise_problem(
        *_generate_line_data(12),
        **_build_prior(2),
        shape=3.5,
        scale=1.4,
        basis=_LINEAR_BASIS,
        new_x=[0.7, 2.0, 4.5],
    )


def build_small_sample_case() -> Problem:
    return problems.build_unknown_noise_problem(
        *_generate_line_data(2),
        **_build_prior(4),
        shape=1.7,
        scale=0.6,
        basis=SigmoidBasis(centres=[1.0, 1.8, 2.6], width=0.4),
        new_x=[0.7, 2.0, 4.5],
    )


def build_g_prior_case() -> Problem:
    return problems.build_g_prior_problem(
        *_generate_line_data(14),
        g=14,
        mean=[0.4, -0.2],
        shape=2.5,
        scale=0.8,
        basis=_LINEAR_BASIS,
        new_x=[0.7, 2.0, 4.5],
    )


def build_strong_g_prior_case() -> Problem:
    return problems.build_g_prior_problem(
        *_generate_line_data(9),
        g=0.6,
        mean=[-1.0, 0.3, 0.2],
        basis=_QUADRATIC_BASIS,
        new_x=[0.7, 2.0, 3.5],
    )


def build_improper_prior_case(prior: str, count: int) -> Problem:
    return problems.build_improper_prior_problem(
        *_generate_line_data(count),
        prior="flat" if prior == "flat" else "reference",
        basis=_LINEAR_BASIS,
        new_x=[0.7, 2.0, 4.5],
    )


def build_multi_output_case(count: int, correlation: float) -> Problem:
    """Return a problem with two outputs whose noise has the correlation `correlation`."""
    x, first_output = _generate_line_data(count)
    independent_noise = np.random.RandomState(0).normal(0, 0.5, count)
    second_output = (
        1.5
        - 0.4 * x
        + correlation * (first_output - 0.8 - 0.6 * x)
        + (1 - correlation**2) ** 0.5 * independent_noise
    )
    return problems.build_multi_output_problem(
        x,
        np.column_stack([first_output, second_output]),
        mean=[[0.4, 1.1], [0.3, -0.2]],
        cov=_build_prior(2)["cov"],
        df=5.5,
        scale=[[1.2, correlation], [correlation, 0.9]],
        basis=_LINEAR_BASIS,
        new_x=[0.7, 4.5],
    )


def _build_prior(size: int) -> dict[str, np.ndarray]:
    index = np.arange(size)
    sd = 1.4 - 0.6 * index / size
    correlation = 0.35 ** np.abs(np.subtract.outer(index, index))
    return {"mean": 0.4 * np.cos(2.0 * index + 0.5), "cov": correlation * np.outer(sd, sd)}


def _generate_line_data(
    count: int, noise_factor: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return x and t = 0.8 + 0.6 x + `noise_factor` @ z, where z is standard normal."""
    rng = np.random.RandomState(count)
    x, errors = np.sort(rng.uniform(0.5, 3.0, count)), rng.normal(size=count)
    return x, 0.8 + 0.6 * x + (0.5 * errors if noise_factor is None else noise_factor @ errors)


def _generate_sine_data(count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.RandomState(count)
    x = np.sort(rng.uniform(0, 1, count))
    return x, np.sin(2 * np.pi * x) + rng.normal(0, 0.25, count)
