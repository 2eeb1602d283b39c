"""Discrete supports, constraints and angle conventions."""

import numpy as np
import pytest
from scipy import stats

import conjucheck as cc
from conjucheck.validation.claims.scipy_adapter import convert_distribution

SIZE = (4, 1000)
FRACTIONAL_DISTRIBUTION = stats.rv_discrete(values=([0.1, 0.5, 0.9], [0.2, 0.3, 0.5]))
DISJOINT_MIXTURE = stats.Mixture([stats.Uniform(a=0, b=1), stats.Uniform(a=2, b=3)])

# The claim, and a function of (generator, error factor) that draws from it when the factor is 1.
CASES = {
    "fractions": (
        FRACTIONAL_DISTRIBUTION,
        lambda rng, k: rng.choice([0.1, 0.5, 0.9], SIZE, p=[0.2 * k, 0.3, 0.7 - 0.2 * k]),
    ),
    "loc": (stats.poisson(3, loc=0.1), lambda rng, k: rng.poisson(3 * k, SIZE) + 0.1),
    "large rate": (
        stats.poisson(4e15),
        lambda rng, k: 4e15 + np.rint(rng.normal(0, k * 4e15**0.5, SIZE)),
    ),
    "poisson_binom": (
        stats.poisson_binom([0.1, 0.5, 0.7]),
        lambda rng, k: (k * rng.random((*SIZE, 3)) < [0.1, 0.5, 0.7]).sum(axis=-1),
    ),
    "heavy tail": (stats.zipf(1.5), lambda rng, k: rng.zipf(1.5 * k, SIZE)),
    "hypergeom": (
        stats.hypergeom(30, 12, 6),
        lambda rng, k: rng.hypergeometric(int(12 * k), 18, 6, SIZE),
    ),
    "new-style binomial": (
        stats.Binomial(n=10, p=0.3),
        lambda rng, k: rng.binomial(10, 0.3 * k, SIZE),
    ),
    "t(inf)": (stats.t(np.inf), lambda rng, k: rng.normal(0, k, SIZE)),
    "matrix_normal": (
        stats.matrix_normal(np.zeros((2, 3))),
        lambda rng, k: rng.normal(0, k, (*SIZE, 2, 3)),
    ),
    "mixture": (
        DISJOINT_MIXTURE,
        lambda rng, k: rng.random(SIZE) + 2 * (k * rng.random(SIZE) < 0.5),
    ),
    "nearly constant": (
        stats.bernoulli([0.5, 1e-6, 1]),
        lambda rng, k: rng.random((*SIZE, 3)) < [0.5 * k, 1e-6, 1],
    ),
    "angles from zero": (
        stats.vonmises(2, loc=3),
        lambda rng, k: rng.vonmises(3 * k, 2, SIZE) % (2 * np.pi),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_correct_draws_pass_and_injected_error_fails(name):
    claim, sample_draws = CASES[name]
    for seed in range(3):
        result = cc.compare({"x": sample_draws(np.random.default_rng(seed), 1)}, {"x": claim})
        assert result.verdict == "pass", result.message
    assert (
        cc.compare({"x": sample_draws(np.random.default_rng(0), 1.4)}, {"x": claim}).verdict
        == "fail"
    )


@pytest.mark.parametrize("seed", [0, 42])
def test_draws_from_the_comparison_seed_pass(seed):
    claim = stats.bernoulli(0.5)
    draws = claim.rvs(SIZE, random_state=np.random.default_rng(seed))
    assert cc.compare(draws, {"x": claim}, seed=seed).verdict == "pass"


def test_constant_discrete_draw_fails_unless_it_is_nearly_certain():
    assert cc.compare(np.zeros(SIZE), {"x": stats.bernoulli(0.3)}).verdict == "fail"
    result = cc.compare(np.zeros(SIZE), {"x": stats.bernoulli(1e-7)})
    assert result.verdict == "pass"
    assert "nearly constant x" in result.advice[0]


@pytest.mark.parametrize("probability", [0.02, 0.3])
def test_discrete_error_at_the_stated_resolution_fails(probability):
    rng, claim = np.random.default_rng(0), {"x": stats.bernoulli(probability)}
    resolution = cc.compare(rng.random(SIZE) < probability, claim).resolution
    shifted_probability = probability + resolution.mean_sd * claim["x"].std()
    assert cc.compare(rng.random(SIZE) < shifted_probability, claim).verdict == "fail"


@pytest.mark.parametrize(
    ("claim", "value"),
    [
        (stats.poisson(3), 2.5),
        (stats.poisson(3, loc=0.5), 3),
        (FRACTIONAL_DISTRIBUTION, 0.3),
        (stats.Binomial(n=10, p=0.3), 2.5),
        (DISJOINT_MIXTURE, 1.5),
        (stats.expon(), -1e-9),
    ],
)
def test_one_draw_outside_the_support_fails(claim, value):
    draws = convert_distribution(claim).sample(4000, 0).reshape(SIZE)
    assert cc.compare(draws, {"x": claim}).verdict == "pass"
    draws[2, 77] = value
    result = cc.compare(draws, {"x": claim})
    assert result.verdict == "fail"
    assert "outside the support" in result.message


def test_parent_outside_its_support_fails_without_calling_the_conditional():
    rng = np.random.default_rng(0)
    draws = {"scale": rng.normal(2, 1, SIZE), "x": rng.normal(size=SIZE)}
    claim = {"scale": stats.gamma(4, scale=0.5), "x": lambda scale: stats.norm(0, scale)}
    assert cc.compare(draws, claim).verdict == "fail"


@pytest.mark.parametrize("decimals", [3, 15])
@pytest.mark.parametrize("family", [stats.wishart, stats.invwishart])
def test_asymmetric_matrix_draws_fail(family, decimals):
    claim = family(6, [[1, 0.5], [0.5, 1]])
    draws = claim.rvs(SIZE, random_state=0).round(decimals)
    assert cc.compare(draws, {"x": claim}).verdict == "pass"
    result = cc.compare(np.tril(draws), {"x": claim})
    assert result.verdict == "fail"
    assert "not symmetric" in result.message
    draws[0, 5, 0, 1] = np.nan
    assert "NaN" in cc.compare(draws, {"x": claim}).message


@pytest.mark.parametrize("decimals", [4, 15])
def test_simplex_that_does_not_sum_to_one_fails(decimals):
    draws = np.random.default_rng(0).dirichlet([20, 30, 40], SIZE)
    result = cc.compare((1.001 * draws).round(decimals), {"x": stats.dirichlet([20, 30, 40])})
    assert result.verdict == "fail"
    assert "do not sum to 1" in result.message


def test_constant_entry_of_a_singular_normal_is_tested():
    claim = stats.multivariate_normal([0, 1.3], np.diag([1, 0]), allow_singular=True)
    draws = claim.rvs(SIZE, random_state=0)
    assert cc.compare(draws, {"x": claim}).verdict == "pass"
    draws[..., 1] = 1.0
    assert cc.compare(draws, {"x": claim}).verdict == "fail"
